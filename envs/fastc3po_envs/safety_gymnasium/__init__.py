"""Safety-Gymnasium's six-value `step`. In a script written for it, change the import to

from fastc3po_envs import safety_gymnasium
"""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from fastc3po_envs.catalog import TaskSource, load_task
from fastc3po_envs.gym.registration import ANY_TASK
from fastc3po_envs.safety_gymnasium import vector

__all__ = ["make", "vector"]


def make(id: TaskSource, **options: Any) -> gymnasium.Env:
    """One world of a task. `options` go to `gymnasium.make`."""
    task = load_task(id)
    options.setdefault("max_episode_steps", task.episode_steps)
    return _SixValues(gymnasium.make(ANY_TASK, task=task, **options))


class _SixValues(gymnasium.Wrapper):
    def step(  # type: ignore[override]
        self, action: np.ndarray
    ) -> tuple[np.ndarray, SupportsFloat, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, info["cost"], terminated, truncated, vector.as_reference(info)
