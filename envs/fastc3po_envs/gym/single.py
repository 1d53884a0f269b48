"""One world as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.gym.vector import VectorEnv, checked_actions, seed_for


class SingleEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    def __init__(self, task: TaskSource, engine: str = "mjx", render_mode: None = None) -> None:
        self._batch = VectorEnv(task, 1, engine, AutoresetMode.SAME_STEP, render_mode=render_mode)
        self.task, self.device = self._batch.task, self._batch.device
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        obs, _ = self._batch.reset(seed=seed_for(self, seed), options=options)
        self._running = True
        return obs[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        actions = checked_actions(action, self.action_space)[None]
        obs, reward, terminated, truncated, info = self._batch.step(actions)
        self._running = not (terminated[0] or truncated[0])
        if not self._running:
            obs, info = info["final_obs"], info["final_info"]
        info = {key: values.item() for key, values in info.items() if not key.startswith("_")}
        return obs[0], reward.item(), terminated.item(), truncated.item(), info
