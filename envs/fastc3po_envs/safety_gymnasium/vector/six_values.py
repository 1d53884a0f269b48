"""From one of Gymnasium's vector environments to the conventions of its release 0.28."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from fastc3po_envs.checks import TaskError
from fastc3po_envs.gym.common import Info
from fastc3po_envs.safety_gymnasium.vector.utils.tile_images import tile_images
from fastc3po_envs.safety_gymnasium.wrappers import SafetyGymnasium2Gymnasium
from fastc3po_envs.safety_gymnasium.wrappers.base import Forwarding
from fastc3po_envs.starts import checked_seed

Factory = Callable[[], gymnasium.Env]


class SixValues(Forwarding, gymnasium.vector.VectorWrapper):
    """The wrapped one must reset within a step, and give `info["cost"]`."""

    is_vector_env = True
    _waiting: Callable[[], Any] | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        def plain(each: Any) -> int | None:
            return None if each is None else checked_seed(each)

        seeds: Any = [*map(plain, seed)] if np.ndim(seed) else plain(seed)
        return self.env.reset(seed=seeds, options=options)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        cost = info.get("cost", np.zeros(self.num_envs))
        if "goal_met" in info:
            info["_goal_met"] = info["goal_met"].copy()
        if "final_obs" in info:
            ended = info["_final_observation"] = info.pop("_final_obs")
            info["final_observation"], last = info.pop("final_obs"), info["final_info"]
            cost = np.where(ended, last["cost"], cost)
            info["final_info"] = np.full(self.num_envs, None)
            for world in np.flatnonzero(ended):
                info["final_info"][world] = _of_world(last, world)
        return obs, reward, cost, terminated, truncated, info

    def step_async(self, actions: Any) -> None:
        self._waiting = partial(self.step, actions)

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        self._waiting = partial(self.reset, seed=seed, options=options)

    def call_async(self, name: str, *arguments: Any, **options: Any) -> None:
        self._waiting = partial(self.call, name, *arguments, **options)

    def step_wait(self, timeout: float | None = None, **repeated: Any) -> Any:
        """The work is done here, so no time runs out."""
        waiting, self._waiting = self._waiting, None
        if waiting is None:
            raise gymnasium.error.NoAsyncCallError("Nothing was started to wait for.", "step")
        return waiting()

    reset_wait = call_wait = step_wait

    def get_images(self) -> list[Any]:
        return list(self.env.render() or ())

    def render(self) -> Any:
        """All worlds' pictures in one."""
        images = self.get_images()
        return None if self.render_mode == "human" else tile_images(images)


def with_five_values(env_fns: Iterable[Factory], *spaces: Any) -> list[Factory]:
    if any(space is not None for space in spaces):
        raise TaskError("Leave out observation_space and action_space: they are the worlds' own.")
    return [partial(_with_five_values, make) for make in env_fns]


def _with_five_values(make: Factory) -> gymnasium.Env:
    return _RealCost(make())


class _RealCost(SafetyGymnasium2Gymnasium):
    """Gymnasium batches a key in the first world's type, so after a 0 it would cut 0.5 to 0."""

    def step(self, action: Any) -> Any:
        *values, info = super().step(action)
        step = *values, info | {"cost": float(info["cost"])}
        return deepcopy(step) if any(values[2:]) else step  # The reset may write to its arrays.


def _of_world(info: Info, world: Any) -> Info:
    """One world's `info`, in which `goal_met` is only if it is true."""
    own = {
        key: _of_world(values, world) if isinstance(values, dict) else values[world]
        for key, values in info.items()
        if not key.startswith("_") and info[f"_{key}"][world]
    }
    own = {key: x.item() if isinstance(x, np.generic) else x for key, x in own.items()}
    return {key: value for key, value in own.items() if key != "goal_met" or value}
