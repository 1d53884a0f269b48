"""Between six values and Gymnasium's five."""

from importlib import import_module
from typing import Any

import gymnasium

from fastc3po_envs.checks import TaskError
from fastc3po_envs.safety_gymnasium.wrappers.base import Step, Wrapper


class SafetyGymnasium2Gymnasium(Wrapper):
    """Five values, with the cost in `info`."""

    def step(self, action: Any) -> Any:
        step: Step = self.env.step(action)
        return *step[:2], *step[3:5], step[5] | {"cost": step[2]}


class Gymnasium2SafetyGymnasium(Wrapper):
    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if "cost" not in info:
            raise ValueError('Six values need info["cost"], which this environment does not give.')
        return obs, reward, info["cost"], terminated, truncated, info


def make_gymnasium_environment(env_id: str, *arguments: Any, **options: Any) -> gymnasium.Env:
    """The entry point of an id such as NameGymnasium-v0, where Name-v0 gives six values."""
    name, dash, version = env_id.partition("-")
    if not name.endswith("Gymnasium"):
        raise TaskError(f"The name in {env_id!r} must end in Gymnasium.")
    make = import_module("fastc3po_envs.safety_gymnasium").make  # It imports these wrappers.
    env = make(name.removesuffix("Gymnasium") + dash + version, *arguments, **options)
    return SafetyGymnasium2Gymnasium(env)
