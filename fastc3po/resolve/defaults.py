"""This module completes the settings that a user gave, and records where each value came from.

There is one order of precedence, from the weakest source to the strongest:

1. the default in `config/settings.py`;
2. the rows of `config/presets.py` that apply;
3. `defaults()` of a user's own task, and then of their algorithm;
4. the run that `--init` names;
5. `--preset paper`;
6. the config file;
7. flags, or arguments in Python.

A few settings then follow from others, as the rollout length does from the number of worlds.
"""

import math
from collections.abc import Mapping
from typing import Any

from fastc3po.config.presets import PAPER, presets_for
from fastc3po.config.scaling import scale_for_builtin_task, scale_for_external_task
from fastc3po.config.settings import (
    DEFAULT_CONSTRAINED_ALGORITHM,
    LIMIT_SETTINGS,
    READERS,
    Settings,
    read_settings,
)
from fastc3po.learning.advantages.ranking import outcomes_needed
from fastc3po.learning.advantages.shaping import is_shaped
from fastc3po.learning.algorithm import POLICY_SETTINGS, Algorithm
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.resolve.checks import require_consistent, require_shareable
from fastc3po.risk.custom import Unstored
from fastc3po.risk.limits import limits_of
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.worlds import AUTO

_EVALUATIONS = 20  # among which `--keep best` chooses


class Resolved:
    """Holds a run's settings as they are built up, with the source of each value."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._own_settings = algorithm.own_settings
        self._values: dict[str, Any] = {}
        self.sources: dict[str, str] = {}  # of all that are not plain defaults

    @property
    def settings(self) -> Settings:
        """Return the settings so far."""
        shared = {name: value for name, value in self._values.items() if name in READERS}
        own = {
            name: setting.read(self._values.get(name, setting.default))
            for name, setting in self._own_settings.items()
        }
        return Settings(**shared, own=own)

    def override(self, source: str, values: Mapping[str, Any]) -> None:
        """Take `values` in place of any earlier ones."""
        self._values |= values
        self.sources |= dict.fromkeys(values, source)

    def derive(self, reason: str, **values: Any) -> None:
        """Take `values` that follow from other settings. Only a change gets a new source."""
        before = self.settings
        self.override(reason, {k: x for k, x in values.items() if x != getattr(before, k)})


def complete_settings(
    task: TrainingTask,
    given: dict[str, Any],
    processes: int = 1,
    inherited: dict[str, Any] | None = None,
) -> Settings:
    """Complete the `given` settings, over any that are `inherited` from a parent run."""
    return resolve_with_sources(task, given, processes, inherited or {}).settings


def resolve_with_sources(
    task: TrainingTask, given: dict[str, Any], processes: int, inherited: dict[str, Any]
) -> Resolved:
    """Complete the settings as `complete_settings` does, and keep the source of each value.

    Neither the engine nor the device changes a setting, so that they can be compared.
    """
    paper = PAPER if given.get("preset") == "paper" else {}
    if inherited:  # A parent's layers cannot change.
        paper = {name: value for name, value in paper.items() if name not in POLICY_SETTINGS}
    chosen = inherited | paper | given
    has_limit = not chosen.keys().isdisjoint(LIMIT_SETTINGS)
    algo = chosen.get("algo", DEFAULT_CONSTRAINED_ALGORITHM if has_limit else Settings.algo)
    algorithm = find_algorithm(algo)
    resolved = Resolved(algorithm)
    tags = _tags(task, algorithm, chosen, inherited)

    resolved.derive("a cost limit is given", algo=algo)
    for name, row in presets_for(tags):
        values = {key: x(task) if callable(x) else x for key, x in row.items()}
        resolved.override(f"preset for {name}", values)
    of_task = read_settings(task.defaults(), algorithm.own_settings)
    of_algorithm = read_settings(algorithm.defaults(task), algorithm.own_settings)
    resolved.override("the task", of_task)
    resolved.override("the algorithm", of_algorithm)
    resolved.override("the run of --init", inherited)
    resolved.override("--preset paper", paper)
    resolved.override("given", given)

    _derive_from_other_settings(resolved, task, algorithm, chosen)
    require_consistent(task, resolved.settings)
    if "worlds" not in given:
        _derive_worlds(resolved, task, processes, may_add_steps="steps" not in given)
    require_shareable(resolved.settings, processes)

    fixed = {*chosen, *of_algorithm}
    if "off-policy" in tags:  # It learns from its replay buffer, whatever the number of iterations.
        fixed.add("window")
    if "careful parent" in tags:  # It needs accurate advantages more than it needs many iterations.
        fixed.add("window")
    scale = scale_for_builtin_task if task.is_builtin else scale_for_external_task
    scaled = scale(resolved.settings, algorithm.least_iterations, fixed)
    resolved.derive("follows --worlds and --steps", **scaled)
    return resolved


def _tags(
    task: TrainingTask, algorithm: Algorithm, chosen: dict[str, Any], inherited: dict[str, Any]
) -> set[str]:
    """Return the tags that select the run's rows of `config/presets.py`."""
    tags = task.tags | algorithm.tags
    if chosen.get("outcome") == "episode":
        tags.add("whole episodes")
    if chosen.get("init"):
        tags.add("fine-tuning")
    if {"navigation", "ppo-front"} <= tags and _has_tail_limit(inherited):
        tags.add("careful parent")
    limits = limits_of(chosen.get("cost_limit", Settings.cost_limit), "neutral")
    if algorithm.constrained and any(limit.is_tight(task.episode_steps) for limit in limits):
        tags.add("tight limit")
    if len(limits) > 1:
        tags.add("several limits")
    risk = chosen.get("risk", algorithm.risk)
    if not isinstance(risk, Unstored) and risk.weights(100)[-1] == 0:  # The best count for nothing.
        tags.add("cvar")
    return tags


def _has_tail_limit(settings: dict[str, Any]) -> bool:
    """Tell whether `settings` limit a CVaR or a chance, and not only mean costs."""
    levels, risks = (settings.get(x, getattr(Settings, x)) for x in ("cost_limit", "cost_risk"))
    return any(limit.kind != "neutral" for limit in limits_of(levels, risks))


def _derive_from_other_settings(
    resolved: Resolved, task: TrainingTask, algorithm: Algorithm, chosen: dict[str, Any]
) -> None:
    """Change the defaults that would clash with what was chosen."""
    settings = resolved.settings
    if not task.is_builtin and settings.engine == AUTO:
        resolved.derive("the task", engine=task.engines[0])
    if settings.ladder == "base" and "estimator" not in chosen:
        resolved.derive("follows --ladder base", estimator="paper")
    has_range = settings.penalty_range or settings.algo == DEFAULT_CONSTRAINED_ALGORITHM
    if has_range and "penalty_range" in algorithm.setting_names:
        resolved.derive("the policy has a range of penalties", penalty=0.0)
    if not settings.can_schedule_noise and "peak_noise" not in chosen:
        resolved.derive("follows --entropy and --fade", peak_noise=0.0)
    if settings.keep == "best" and not settings.eval_every:
        resolved.derive("follows --keep best", eval_every=math.ceil(settings.steps / _EVALUATIONS))


def _derive_worlds(
    resolved: Resolved, task: TrainingTask, processes: int, may_add_steps: bool
) -> None:
    """Choose as many worlds as the task fixes, or as the risk profile needs to rank."""
    settings = resolved.settings
    if task.fixed_worlds:
        resolved.derive("the task", worlds=task.fixed_worlds * processes)
    elif not is_shaped(settings):  # Shaping ranks remembered episodes, and not the batch.
        worlds = outcomes_needed(settings, settings.worlds)
        resolved.derive("follows --risk", worlds=worlds)
        if may_add_steps and not task.is_builtin:  # so that it keeps its number of updates
            resolved.derive("follows --risk", steps=settings.steps * (worlds // settings.worlds))
