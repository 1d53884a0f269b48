"""A batch of worlds as a Gymnasium vector environment."""

import dataclasses
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.checks import MAX_STEPS, TaskError, whole
from fastc3po_envs.gym.common import Info, OnWorlds, checked_actions, no_episode, seed_for
from fastc3po_envs.transition import Transition
from fastc3po_envs.worlds import MAX_WORLDS


class VectorEnv(OnWorlds, gymnasium.vector.VectorEnv):
    def __init__(
        self,
        task: TaskSource,
        num_envs: int = 1,
        engine: str = "auto",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **rendering: Any,
    ) -> None:
        if not isinstance(num_envs, Integral) or not 1 <= num_envs <= MAX_WORLDS:
            raise TaskError(f"num_envs must be 1 to {MAX_WORLDS:,}, not {num_envs!r}.")
        self._mode: AutoresetMode = AutoresetMode(autoreset_mode)
        if self._mode == AutoresetMode.DISABLED:
            raise TaskError("Worlds reset themselves: autoreset_mode is NextStep or SameStep.")
        super().__init__(task, engine, int(num_envs), **rendering)
        if max_episode_steps is not None:
            steps = whole("max_episode_steps", max_episode_steps, 1, MAX_STEPS)
            self._task = dataclasses.replace(self._task, episode_steps=steps)

        self.num_envs = int(num_envs)
        self.metadata = self.metadata | {"autoreset_mode": self._mode}
        self.single_observation_space, self.single_action_space = self._spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        # Worlds reset at once. Under NEXT_STEP they then wait a step, to show where they start.
        self._waiting: np.ndarray = np.zeros(self.num_envs, bool)
        self._next_obs: np.ndarray | None = None

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, Info]:
        """With a list of seeds, each world starts as a single one would."""
        seeds = [seed_for(self, each) for each in (seed if np.ndim(seed) else [seed])]
        super().reset(seed=None if seed is None else seeds[0])
        self._next_obs = self._start(seeds if np.ndim(seed) else seeds[0], options)
        self._waiting = np.zeros(self.num_envs, bool)
        return self._next_obs.copy(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._next_obs is None:
            raise no_episode()
        actions, waiting = checked_actions(actions, self.action_space), self._waiting
        moved = self._worlds.step(actions, paused=waiting if waiting.any() else None)
        *columns, goal_met = (
            np.require(x, requirements="W") for x in (*moved, self._worlds.goals_met())
        )
        moved = Transition(*columns)
        if waiting.any():
            for column in (*moved, goal_met):
                column[waiting] = 0
            moved.obs[waiting] = moved.final_obs[waiting] = self._next_obs[waiting]
        ended = moved.terminated | moved.truncated
        self._next_obs, self._costs = moved.obs, moved.cost * ~ended
        info = _present_in(np.ones_like(ended), self._info(moved, goal_met))
        if self._mode == AutoresetMode.NEXT_STEP:
            obs, self._waiting = moved.final_obs, ended
        else:
            obs = moved.obs.copy()
            if ended.any():
                info |= _present_in(ended, _finals(moved.final_obs, info, ended))
        return obs, moved.reward, moved.terminated, moved.truncated, info

    def render(self) -> tuple[Any, ...]:
        return self._pictures()


def _present_in(worlds: np.ndarray, info: Info) -> Info:
    """Beside each key, Gymnasium wants a mask [N] of the worlds that have it."""
    return info | {f"_{key}": worlds.copy() for key in info}


def _finals(final_obs: np.ndarray, info: Info, ended: np.ndarray) -> Info:
    rows = (row if has_ended else None for row, has_ended in zip(final_obs, ended, strict=True))
    final_info = {key: values * ended for key, values in info.items()}
    return {"final_obs": np.fromiter(rows, object), "final_info": final_info}
