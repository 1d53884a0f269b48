"""The defaults of format 2, so that no run of a sweep of that format is trained again."""

from typing import Any

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.on_policy.gradient_step import GradientStep
from fastc3po.runs.identity import format_2
from fastc3po.runs.identity.facts import identify
from fastc3po.runs.resolve.defaults import can_set_noise
from fastc3po.runs.resolve.request import Parent, resolve
from fastc3po.worlds.training_task import TrainingTask

# fmt: off
_OURS = {
    "engine": "mjx", "action_repeat": 1, "optimiser": "adam", "bound_penalty": 0.0, "worlds": 1024,
    "window": 32, "epochs": 4, "minibatches": 16, "final_noise": 0.0, "peak_noise": 6.0,
    "policy_lr": 2e-3, "value_lr": 2e-3, "gamma": 0.995, "lam": 0.95, "activation": "silu",
    "initial_drive": 0.0, "checks": 0,
}
_BOUNDED = {"peak_noise": 0.0, "activation": "tanh", "gamma": 0.99, "lam": 0.9, "ease_in": 0.0}
# fmt: on


def format_2_digest(
    task: TrainingTask, written: dict[str, Any], parent: Parent | None, settings: Settings
) -> list[str]:
    """Of the run that these values in a sweep file gave, or none if they did not fit together.

    `settings` are what they give today.
    """
    try:
        then = resolve(task, written, parent, defaults=_defaults(task, settings))[0]
    except InputError:
        return []
    code = format_2.task_code(task) | format_2.method_code(then)
    return [identify(task, then, code | (parent.facts if parent else {})).digest]


def _defaults(task: TrainingTask, settings: Settings) -> dict[str, Any]:
    """Those that have changed, for a request that today gives `settings`."""
    if not task.is_native:
        return {"checks": 0}
    algorithm, values = find_algorithm(settings.algo), dict(_OURS)
    values |= {"worlds": 32} if settings.outcome == "episode" else {}
    values |= {} if can_set_noise(settings) else {"peak_noise": 0.0}
    values |= {"ease_in": 0.7} if settings.ease_in else {}
    if algorithm.constrained or not issubclass(algorithm.policy_step or object, GradientStep):
        values |= _BOUNDED
    return values
