"""What the single and the vector environment share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.task import Task, TaskError
from fastc3po_envs.transition import Transition
from fastc3po_envs.worlds import Worlds, checked, open_worlds

Info = dict[str, Any]


class OnWorlds:
    def __init__(self, task: TaskSource, engine: str, count: int, render_mode: None) -> None:
        if render_mode is not None:
            raise TaskError("These environments do not render. `fastc3po replay` draws an episode.")
        self.task, self._engine = checked(task, engine)
        self._count = count

    @property
    def device(self) -> Any:
        """JAX's name for the device that the worlds run on."""
        gpu = self._worlds.gpu
        import jax

        return jax.devices("cpu")[0] if gpu is None else jax.devices()[0]

    @cached_property
    def _worlds(self) -> Worlds:
        """Opened late: Gymnasium makes an environment to see its spaces, and then forks."""
        return open_worlds(self.task, self._engine, self._count)

    def _spaces(self) -> tuple[Box, Box]:
        """One world's observations and actions."""
        observations = Box(-np.inf, np.inf, (self.task.observation_size,))
        return observations, Box(-1.0, 1.0, (self.task.action_size,))

    def _layouts(self, options: dict[str, Any] | None) -> list[Any] | None:
        """`options["layout"]` is one layout for every world, or a list of one for each."""
        if unknown := (options or {}).keys() - {"layout"}:
            raise TaskError(f"Unknown option {unknown.pop()!r}. The only one is 'layout'.")
        layouts = (options or {}).get("layout")
        if isinstance(layouts, Mapping):
            return [layouts] * self._count
        if layouts is not None and np.shape(layouts) != (self._count,):
            raise TaskError(f"The layout must be a dict, or a list of {self._count} dicts.")
        return layouts


def info_of(task: Task, moved: Transition, goal_met: np.ndarray) -> Info:
    """Each entry is [N]."""
    return {
        "cost": moved.cost,
        **dict(zip(task.cost_sources, np.asarray(moved.costs).T, strict=True)),
        "goal_met": goal_met,
        "diverged": moved.diverged,
        "dropped_contacts": moved.dropped_contacts,
    }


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
