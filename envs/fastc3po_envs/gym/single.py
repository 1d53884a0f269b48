"""One world as a Gymnasium environment."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np

from fastc3po_envs.catalog import AnyTask, TaskSource
from fastc3po_envs.checks import MAX_STEPS
from fastc3po_envs.gym.common import Info, OnWorlds, checked_actions, no_episode, seed_for
from fastc3po_envs.starts import checked_seed
from fastc3po_envs.task import Task


class SingleEnv(OnWorlds, gymnasium.Env[np.ndarray, np.ndarray]):
    _keeps_time = True

    def __init__(self, task: TaskSource, engine: str = "auto", **rendering: Any) -> None:
        super().__init__(task, engine, 1, **rendering)
        self.observation_space, self.action_space = self._spaces()
        self._steps, self._running = 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=None if seed is None else checked_seed(seed))
        obs = self._start(seed_for(self, seed), options)
        self._steps, self._running = 0, True
        return obs[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if not self._running:
            raise no_episode()
        task = self._task
        ends_on_cost = isinstance(task, Task) and task.terminate_on_cost
        moved = self._worlds.step(checked_actions(action, self.action_space)[None])
        info = {key: x.item() for key, x in self._info(moved, self._worlds.goals_met()).items()}
        self._steps, self._costs = self._steps + 1, moved.cost
        terminated = moved.terminated.item() or (ends_on_cost and info["cost"] > 0)
        truncated = moved.truncated.item() or (
            self._keeps_time and self._steps >= task.episode_steps
        )
        self._running = not (terminated or truncated)
        return np.array(moved.final_obs)[0], moved.reward.item(), terminated, truncated, info

    def render(self) -> Any:
        return self._pictures()[0]

    def _task_of_worlds(self) -> AnyTask:
        """Worlds reset as an episode ends, and its last state must stay to be read and drawn."""
        task = dataclasses.replace(self._task, episode_steps=MAX_STEPS)
        return (
            dataclasses.replace(task, terminate_on_cost=False) if isinstance(task, Task) else task
        )


class UntimedEnv(SingleEnv):
    """For an id with a time limit, which Gymnasium applies and its caller may lengthen."""

    _keeps_time = False
