"""One world as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.gym.common import OnWorlds, checked_actions, info_of, seed_for


class SingleEnv(OnWorlds, gymnasium.Env[np.ndarray, np.ndarray]):
    def __init__(self, task: TaskSource, engine: str = "mjx", render_mode: None = None) -> None:
        super().__init__(task, engine, 1, render_mode)
        self.observation_space, self.action_space = self._spaces()
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        layouts = self._layouts(options)
        super().reset(seed=seed)
        obs = self._worlds.reset(seed_for(self, seed), layouts=layouts)
        self._running = True
        return np.array(obs)[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        moved = self._worlds.step(checked_actions(action, self.action_space)[None])
        terminated, truncated = moved.terminated.item(), moved.truncated.item()
        self._running = not (terminated or truncated)
        info = info_of(self.task, moved, self._worlds.goals_met())
        info = {key: values.item() for key, values in info.items()}
        return np.array(moved.final_obs)[0], moved.reward.item(), terminated, truncated, info
