"""Safety-Gymnasium's `vector.make`, with the conventions of Gymnasium 0.28 that it follows."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.gym.registration import ANY_TASK

__all__ = ["make"]


def make(
    env_id: TaskSource, num_envs: int = 1, asynchronous: bool = True, **options: Any
) -> gymnasium.vector.VectorEnv:
    """`num_envs` worlds of a task. They step as one batch, whatever `asynchronous` says."""
    mode = AutoresetMode.SAME_STEP
    worlds = gymnasium.make_vec(ANY_TASK, num_envs, task=env_id, autoreset_mode=mode, **options)
    return _SixValues(worlds)


def as_reference(info: dict[str, Any]) -> dict[str, Any]:
    """One world's `info` as Safety-Gymnasium has it, where `goal_met` is there only if true."""
    kept = {key: value for key, value in info.items() if key != "goal_met" or value}
    return kept | {"cost_sum": info["cost"]}


class _SixValues(gymnasium.vector.VectorWrapper):
    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        info |= {"cost_sum": info["cost"], "_cost_sum": info["_cost"]}
        if "final_obs" in info:
            ended = info["_final_observation"] = info.pop("_final_obs")
            info["final_observation"] = info.pop("final_obs")
            columns = {key: x for key, x in info["final_info"].items() if not key.startswith("_")}
            info["final_info"] = np.full(self.num_envs, None)
            for world in np.flatnonzero(ended):
                own = {key: values[world].item() for key, values in columns.items()}
                info["final_info"][world] = as_reference(own)
        return obs, reward, info["cost"], terminated, truncated, info
