"""This module refuses settings that do not fit the task or each other, before training starts."""

import warnings

from fastc3po.config.settings import Settings, require_limited
from fastc3po.errors import InputError
from fastc3po.imports import names_code
from fastc3po.learning.advantages.shaping import LEAST_EPISODES, is_shaped
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.resolve.relevance import unused_settings
from fastc3po.resolve.request import Request
from fastc3po.risk.custom import Unstored
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.worlds import AUTO


def require_consistent(task: TrainingTask, settings: Settings) -> None:
    """Refuse settings that the task or the algorithm cannot follow."""
    if settings.engine not in (AUTO, *task.engines):
        others = f", or use {' or '.join(task.engines)}" if task.is_builtin else ""
        raise InputError(
            f"{task.name} does not run on the engine {settings.engine}. Leave it out{others}."
        )
    if isinstance(settings.risk, Unstored):
        way_out = "Give it in Python: risk=fastc3po.risk.Custom(w, u)."
        if names_code(settings.risk.name):
            way_out = f"If you trust that code, pass --risk {settings.risk}."
        raise InputError(f"A custom risk profile is Python code, which no run holds. {way_out}")
    if not task.is_builtin and settings.compile == "on":
        raise InputError(
            f"{task.name} is an external environment, which trains eagerly. Leave out --compile on."
        )
    if settings.action_repeat > 1 and task.fixed_worlds:
        raise InputError(
            f"{task.name} is a vector environment, whose worlds cannot pause until a repeated "
            "action ends. Return a single environment, or pass --action-repeat 1."
        )
    if settings.mirror and "asymmetric" in task.tags:
        raise InputError(
            f"Left and right may differ in {task.name}, as in Circle, locomotion, an external "
            "environment, and any task with a layout or functions of its own. "
            "Pass --mirror false."
        )
    drives = task.is_builtin and bool(task.spaces.ahead)  # as Point and Car do
    if task.is_builtin and not drives and settings.initial_drive:
        raise InputError(f"No one action drives {task.name} ahead. Pass --initial-drive 0.")
    has_lidars = drives or (task.is_builtin and bool(task.spaces.obstacle_channels))
    if not has_lidars and settings.lidar_power > 1 and not settings.init:
        raise InputError(f"{task.name} has no lidars that fastc3po knows. Pass --lidar-power 1.")
    if settings.peak_noise and not settings.can_schedule_noise:
        raise InputError("--peak-noise needs a --fade between 0 and 1, and no --entropy.")
    find_algorithm(settings.algo).check(task, settings)
    if find_algorithm(settings.algo).constrained:
        for name in ("cost_risk", "max_cost"):
            require_limited(name, getattr(settings, name), settings.limits)
        task.require_costs_named([limit.name for limit in settings.limits])


def require_shareable(settings: Settings, processes: int) -> None:
    """Refuse a number of worlds that the `processes` cannot divide."""
    if settings.worlds % processes:
        raise InputError(
            f"{processes} processes cannot share {settings.worlds} worlds equally. "
            f"Make --worlds a multiple of {processes}."
        )


def require_effect(request: Request, settings: Settings) -> None:
    """Refuse what was asked for and would change nothing."""
    task = request.task
    unused = unused_settings(settings, discrete=bool(task.spaces.choices))
    if ignored := sorted(request.chosen & unused.keys()):
        flag = ignored[0].replace("_", "-")
        other = ", or leave out --algo" if flag.startswith("cost-") else ""
        raise InputError(f"--{flag} has no effect {unused[ignored[0]]}. Leave it out{other}.")
    _require_enough_outcomes(request, settings)
    penalised = settings.penalty_range or (settings.penalty and "penalty" in request.chosen)
    if penalised or find_algorithm(settings.algo).constrained:
        task.require_cost()
    elif settings.penalty and task.has_inferred_cost:  # Such a key may be a mere statistic.
        warnings.warn(
            f'{task.name} gives no info["cost"], so the default penalty of {settings.penalty:g} '
            f"charges for the sum of {', '.join(task.cost_sources)}. Pass --penalty 0 to train on "
            "the reward alone.",
            stacklevel=2,
        )


def _require_enough_outcomes(request: Request, settings: Settings) -> None:
    """Refuse so few outcomes that the risk profile weighs them as many other profiles would."""
    risk = settings.risk
    if is_shaped(settings):
        episodes = settings.steps // request.task.episode_steps
        if _is_too_few(max(LEAST_EPISODES, episodes), settings):
            raise InputError(
                f"A run of about {episodes:,} episodes is too short "
                f"for the profile {risk} to act. Use more --steps, or a milder --risk."
            )
        return
    repeats_a_run = "worlds" in request.given and not request.chosen & {"worlds", "risk"}
    if not repeats_a_run and _is_too_few(settings.worlds, settings):
        raise InputError(
            f"A batch of {settings.worlds:,} outcomes is too small for the profile {risk} to act. "
            "Use more --worlds, or a milder --risk."
        )


def _is_too_few(count: int, settings: Settings) -> bool:
    """Tell whether the worst of `count` outcomes would take all of the weight."""
    risk = settings.risk
    if count == 1:
        return bool(risk.weights(2).std())
    return bool(
        risk.distortion([0.999 / count])[0] >= 1
        and risk.weights(count, settings.tail)[0] > 0.999 * count
    )
