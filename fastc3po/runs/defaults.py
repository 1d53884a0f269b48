"""From the settings that were given to a complete set that fits together."""

import dataclasses
from typing import Any

from fastc3po.config.settings import OUTSIDE_ENGINE, READERS, Settings
from fastc3po.errors import InputError
from fastc3po.imports import names_code
from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.ranking import outcomes_needed
from fastc3po.learning.shaping import LEAST_EPISODES, is_shaped
from fastc3po.learning.trust_region import TrustRegion
from fastc3po.risk.custom import Unstored
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.tasks import AnyTask
from fastc3po_envs import Task
from fastc3po_envs.symmetry import symmetry_of
from fastc3po_envs.worlds import AUTO

# The settings whose default differs among our tasks.
BY_TASK = ("mirror", "ease_in", "final_noise", "peak_noise")

# Thousands of whole episodes would make a run a handful of updates.
_EPISODE_WORLDS = 32
_PUSH_EASE_IN = 0.7
_EVALUATIONS = 20  # among which the best policy is chosen

_OUTSIDE = {
    "engine": OUTSIDE_ENGINE,
    "outcome": "episode",
    "steps": 300_000,
    "worlds": 8,
    "window": 256,
    "bound_penalty": 0.0,
    "initial_drive": 0.0,
    "action_repeat": 1,
    "optimiser": "adam",
    "policy_lr": 1e-3,
    "value_lr": 1e-3,
    "activation": "tanh",
    "lidar_power": 1,
    "fade": 0.0,
    "peak_noise": 0.0,
    "epochs": 10,
    "minibatches": 8,
    "gamma": 0.98,
    "lam": 0.9,
    "scale_values": True,
}

_PAPER = {
    "outcome": "episode",
    "estimator": "paper",
    "worlds": 30,
    "window": 32,
    "bound_penalty": 0.0,
    "initial_drive": 0.0,
    "action_repeat": 1,
    "optimiser": "adam",
    "hidden": (256, 256),
    "activation": "tanh",
    "mirror": False,
    "lidar_power": 1,
    "peak_noise": 0.0,
    "policy_lr": 3e-4,
    "value_lr": 1e-3,
    "anneal": False,
    "ease_in": 0.0,
    "epochs": 80,
    "minibatches": 1,
    "kl_stop": 0.012,
    "max_grad_norm": 1e9,
    "gamma": 0.99,
    "lam": 0.97,
    "bootstrap": False,
    "scale_values": False,
    "clipped_actions": True,
    "limit_rule": "paper",
    "multiplier_lr": 0.05,
    "multiplier_gain": 0.0,
}


def complete_settings(
    task: AnyTask,
    given: dict[str, Any],
    processes: int = 1,
    inherited: dict[str, Any] | None = None,
) -> Settings:
    """`given`, which is checked, over the preset, over what is `inherited`, over the defaults.

    Neither the engine nor the device changes a setting, so that they can be compared.
    """
    chosen: dict[str, Any] = (
        (inherited or {}) | (_PAPER if given.get("preset") == "paper" else {}) | given
    )
    algorithm = find_algorithm(chosen.get("algo", Settings.algo))
    values: dict[str, Any] = {"risk": algorithm.risk, "mirror": _is_symmetric(task)}
    if algorithm.constrained:
        # A limit binds what training measures, and a policy that kept it with held actions spent
        # an eighth more once it acted at every step.
        values |= {"penalty": 0.0, "action_repeat": 1}
    if chosen.get("outcome") == "episode":
        values["worlds"] = _EPISODE_WORLDS
    if isinstance(task, GymTask):
        values |= _OUTSIDE
    values |= {name: value for name, value in chosen.items() if name in READERS}
    if isinstance(task, GymTask) and values["engine"] == AUTO:
        values["engine"] = OUTSIDE_ENGINE
    for name, setting in algorithm.own_settings.items():
        values[name] = setting.read(chosen.get(name, setting.default))
    settings = Settings.of(_dependent(task, algorithm, Settings.of(values)) | values)
    require_consistent(task, settings)
    if settings.keep == "best" and not settings.eval_every:
        settings = dataclasses.replace(settings, eval_every=-(-settings.steps // _EVALUATIONS))

    if "worlds" not in given:
        if isinstance(task, GymTask) and task.fixed_worlds:
            settings = dataclasses.replace(settings, worlds=task.fixed_worlds * processes)
        else:
            settings = _grown_for_profile(
                settings, "steps" not in given and isinstance(task, GymTask)
            )
    require_shareable(settings, processes)
    return settings


def _dependent(task: AnyTask, algorithm: Algorithm, settings: Settings) -> dict[str, Any]:
    """The defaults that follow from the task and from other settings."""
    values: dict[str, Any] = {"estimator": "paper"} if settings.ladder == "base" else {}
    # These steps plan the policy's change or its cost, which a set noise would overrule. A user's
    # function may price actions, and under wide noise the clip then makes a limit the best one.
    plans = issubclass(algorithm.policy_step, TrustRegion) or algorithm.policy_step.keeps_limit
    if plans or (isinstance(task, Task) and task.has_functions) or not can_set_noise(settings):
        values["peak_noise"] = 0.0
    # A policy keeps the habits that it learnt while eased, so only Push is worth it. A fixed layout
    # may offer one choice of route, a parent's care would be unlearnt, and a limit has no penalty.
    if _is_random_push(task) and not settings.init and not algorithm.constrained:
        values["ease_in"] = _PUSH_EASE_IN
    return values


def _is_random_push(task: AnyTask) -> bool:
    return (
        isinstance(task, Task) and task.goal == "push" and not (task.layout or task.has_functions)
    )


def _is_symmetric(task: AnyTask) -> bool:
    return not isinstance(task, GymTask) and symmetry_of(task) is not None


def can_set_noise(settings: Settings) -> bool:
    return not settings.entropy and 0 < settings.fade < 1


def require_enough_outcomes(task: AnyTask, settings: Settings, for_batch: bool) -> None:
    """Refuse so few that the profile's weights are those of a whole range of others.

    `for_batch` says whether the size of a ranked batch is in doubt.
    """
    risk = settings.risk
    if is_shaped(settings):
        episodes = settings.steps // task.episode_steps
        if _is_too_few(max(LEAST_EPISODES, episodes), settings):
            raise InputError(
                f"A run of about {episodes:,} episodes is too short "
                f"for the profile {risk} to act. Use more --steps, or a milder --risk."
            )
    elif for_batch and _is_too_few(settings.worlds, settings):
        raise InputError(
            f"A batch of {settings.worlds:,} outcomes is too small for the profile {risk} to act. "
            "Use more --worlds, or a milder --risk."
        )


def _is_too_few(count: int, settings: Settings) -> bool:
    risk = settings.risk
    if count == 1:
        return bool(risk.weights(2).std())
    return bool(
        risk.distortion([0.999 / count])[0] >= 1
        and risk.weights(count, settings.tail)[0] > 0.999 * count
    )


def _grown_for_profile(settings: Settings, with_steps: bool) -> Settings:
    """`with_steps` keeps the number of updates."""
    if is_shaped(settings):  # It ranks remembered episodes, and not the batch.
        return settings
    worlds = outcomes_needed(settings, settings.worlds)
    steps = settings.steps * (worlds // settings.worlds if with_steps else 1)
    return dataclasses.replace(settings, worlds=worlds, steps=steps)


def require_consistent(task: AnyTask, settings: Settings) -> None:
    if isinstance(task, GymTask) != (settings.engine == OUTSIDE_ENGINE):
        raise InputError(f"{task.name} does not run on the engine {settings.engine}. Leave it out.")
    if isinstance(settings.risk, Unstored):
        way_out = "Give it in Python: risk=fastc3po.risk.Custom(w, u)."
        if names_code(settings.risk.name):
            way_out = f"If you trust that code, pass --risk {settings.risk}."
        raise InputError(f"A custom risk profile is Python code, which no run holds. {way_out}")
    if isinstance(task, GymTask) and settings.compile == "on":
        raise InputError(
            f"{task.name} is an outside environment, which trains eagerly. Leave out --compile on."
        )
    if isinstance(task, GymTask) and settings.action_repeat > 1 and task.fixed_worlds:
        raise InputError(
            f"{task.name} is a vector environment, whose worlds cannot wait out a held action. "
            "Return a single environment, or pass --action-repeat 1."
        )
    if settings.mirror and not _is_symmetric(task):
        raise InputError(
            f"Left and right may differ in {task.name}, as in Circle, an outside environment, and "
            "any task with a layout or functions of its own. Pass --mirror false."
        )
    if isinstance(task, GymTask) and settings.lidar_power > 1 and not settings.init:
        raise InputError(f"{task.name} has no lidars that fastc3po knows. Pass --lidar-power 1.")
    if settings.peak_noise and not can_set_noise(settings):
        raise InputError("--peak-noise needs a --fade between 0 and 1, and no --entropy.")
    find_algorithm(settings.algo).check(settings)


def require_shareable(settings: Settings, processes: int) -> None:
    if settings.worlds % processes:
        raise InputError(
            f"{processes} processes cannot share {settings.worlds} worlds equally. "
            f"Make --worlds a multiple of {processes}."
        )
