"""A batch of worlds as a Gymnasium vector environment."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from fastc3po_envs import make
from fastc3po_envs.catalog import TaskSource, load_task
from fastc3po_envs.task import Task, TaskError
from fastc3po_envs.worlds import Worlds

MAX_WORLDS = 2**20

Info = dict[str, Any]


class VectorEnv(gymnasium.vector.VectorEnv):
    def __init__(
        self,
        task: TaskSource,
        num_envs: int = 1,
        engine: str = "mjx",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise TaskError("These environments do not render. `fastc3po replay` draws an episode.")
        if not isinstance(num_envs, Integral) or not 1 <= num_envs <= MAX_WORLDS:
            raise TaskError(f"num_envs must be 1 to {MAX_WORLDS:,}, not {num_envs!r}.")
        self._mode: AutoresetMode = AutoresetMode(autoreset_mode)
        if self._mode == AutoresetMode.DISABLED:
            raise TaskError("Worlds reset themselves: autoreset_mode is NextStep or SameStep.")
        self.task: Task = load_task(task)
        if max_episode_steps is not None and max_episode_steps < self.task.episode_steps:
            self.task = dataclasses.replace(self.task, episode_steps=max_episode_steps)

        self.num_envs = int(num_envs)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": []}
        self.single_observation_space = Box(-np.inf, np.inf, (self.task.observation_size,))
        self.single_action_space = Box(-1.0, 1.0, (self.task.action_size,))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._worlds: Worlds = Worlds(make(self.task, engine), self.num_envs)
        self.device: Any = self._worlds.device
        # Worlds reset at once. Under NEXT_STEP they then wait a step, to show where they start.
        self._waiting: np.ndarray = np.zeros(self.num_envs, bool)
        self._next_obs: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, Info]:
        """`options["layout"]` is one layout for every world, or a list of one for each."""
        if unknown := (options or {}).keys() - {"layout"}:
            raise TaskError(f"Unknown option {unknown.pop()!r}. The only one is 'layout'.")
        layouts = (options or {}).get("layout")
        if isinstance(layouts, Mapping):
            layouts = [layouts] * self.num_envs
        if layouts is not None and np.shape(layouts) != (self.num_envs,):
            raise TaskError(f"The layout must be a dict, or a list of {self.num_envs} dicts.")
        super().reset(seed=seed)
        self._next_obs = np.array(self._worlds.reset(seed_for(self, seed), layouts=layouts))
        self._waiting[:] = False
        return self._next_obs.copy(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._next_obs is None:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        actions, waiting = checked_actions(actions, self.action_space), self._waiting
        moved = self._worlds.step(actions, paused=waiting if waiting.any() else None)
        writable = partial(np.require, requirements="W")
        moved, goal_met = jax.tree.map(writable, (moved, self._worlds.goals_met()))
        for column in (*moved, goal_met):
            column[waiting] = 0
        moved.obs[waiting] = moved.final_obs[waiting] = self._next_obs[waiting]
        self._next_obs = moved.obs

        info = {
            "cost": moved.cost,
            **dict(zip(self.task.cost_sources, moved.costs.T, strict=True)),
            "goal_met": goal_met,
            "diverged": moved.diverged,
            "dropped_contacts": moved.dropped_contacts,
        }
        ended = moved.terminated | moved.truncated
        info = _present_in(np.ones_like(ended), info)
        if self._mode == AutoresetMode.NEXT_STEP:
            obs, self._waiting = moved.final_obs, ended
        else:
            obs = moved.obs.copy()
            if ended.any():
                info |= _present_in(ended, _finals(moved.final_obs, info, ended))
        return obs, moved.reward, moved.terminated, moved.truncated, info


def seed_for(env: gymnasium.Env | gymnasium.vector.VectorEnv, seed: int | None) -> int:
    """A given seed is kept, so that it means the same layouts as in `fastc3po eval`."""
    return int(env.np_random.integers(2**63)) if seed is None else seed


def checked_actions(given: Any, space: gymnasium.Space) -> np.ndarray:
    actions = np.asarray(given, np.float32)
    if actions.shape != space.shape:
        raise ValueError(f"The action must have the shape {space.shape}, not {actions.shape}.")
    if np.isnan(actions).any():
        raise ValueError("The action holds a NaN.")
    return actions


def _present_in(worlds: np.ndarray, info: Info) -> Info:
    """Beside each key, Gymnasium wants a mask [N] of the worlds that have it."""
    return info | {f"_{key}": worlds.copy() for key in info}


def _finals(final_obs: np.ndarray, info: Info, ended: np.ndarray) -> Info:
    rows = (row if has_ended else None for row, has_ended in zip(final_obs, ended, strict=True))
    final_info = {key: values * ended for key, values in info.items()}
    return {"final_obs": np.fromiter(rows, object), "final_info": final_info}
