"""This module matches variants across tasks into methods, and builds the table of their results."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from fastc3po.config.presets import settings_changed_by
from fastc3po.state import digest_of
from fastc3po.study.report.comparison import Comparison, Variant, variant_labels
from fastc3po.study.statistics import MeanAndStd, mean_and_std
from fastc3po.study.text import printable
from fastc3po.worlds.locomotion import ROBOT_TRAITS

# A task may need a longer or wider run than another, and these defaults follow that. The order
# matters: variants that differ in their steps or worlds should be named by those alone.
_BY_SIZE = ("window", "minibatches", "hidden", "least_batch", "steps", "worlds")
_BY_NAVIGATION_TASK = settings_changed_by("point", "car", "push", "asymmetric", "hard exploration")
_BY_FAMILY = ("engine", "physics", "precision")
_TASK_DEFAULT = "by task"  # shown in a label in place of each task's own default


class Method(NamedTuple):
    """Holds one variant per task, all with equal settings except those that depend on the task."""

    hyperparameters: dict[str, Any]
    variants: dict[str, Variant]  # by the title of each task on which it was evaluated


class BenchmarkCell(NamedTuple):
    """Holds one method's result on one task, as the mean and std of its seeds' means."""

    variant: Variant
    returns: MeanAndStd
    costs: MeanAndStd
    is_best: bool  # whether it has the highest return of those within the task's limit


class BenchmarkTable(NamedTuple):
    """Holds the table that papers print, with a row per task and a column per method."""

    methods: list[str]
    rows: dict[str, dict[str, BenchmarkCell]]  # by task, then by each method evaluated on it


def find_methods(comparisons: Sequence[Comparison]) -> list[Method]:
    """Group the evaluated variants of all tasks into methods."""
    evaluated = [each for each in comparisons if each.is_evaluated]
    hyperparameters = {
        variant: dict(variant.runs[0].hyperparameters)
        for comparison in evaluated
        for variant in comparison.variants
    }
    by_task = [[hyperparameters[variant] for variant in each.variants] for each in evaluated]
    for name in _task_dependent_settings(evaluated):
        _ignore_task_default(name, by_task)

    methods: dict[str, Method] = {}
    for comparison in evaluated:
        for variant in comparison.variants:
            if variant.scores:
                own = hyperparameters[variant]
                method = methods.setdefault(digest_of(own), Method(own, {}))
                method.variants[comparison.task] = variant
    return list(methods.values())


def benchmark_table(comparisons: Sequence[Comparison]) -> BenchmarkTable:
    """Tabulate the return and cost of every method on every task where it was evaluated."""
    methods = find_methods(comparisons)
    hyperparameters = [method.hyperparameters for method in methods]
    # Short names come first: algorithms also differ in defaults, which would crowd the headings.
    names = [printable(each.get("label") or each["algo"]) for each in hyperparameters]
    if len(set(names)) < len(names):
        names = variant_labels(hyperparameters)
    by_name = dict(zip(names, methods, strict=True))

    rows: dict[str, dict[str, BenchmarkCell]] = {}
    for comparison in comparisons:
        best = _best_variant(comparison)
        for name in sorted(by_name):
            if variant := by_name[name].variants.get(comparison.task):
                means = variant.episodes.seed_means
                returns, costs = mean_and_std(means["return"]), mean_and_std(means["cost"])
                cell = BenchmarkCell(variant, returns, costs, is_best=variant is best)
                rows.setdefault(comparison.task, {})[name] = cell
    return BenchmarkTable(sorted(by_name), rows)


def _best_variant(comparison: Comparison) -> Variant | None:
    """Pick the variant to print in bold, if there are several and they share their limits."""
    evaluated = [variant for variant in comparison.variants if variant.scores]
    limits = {variant.limits for variant in evaluated if variant.limits}
    if len(evaluated) > 1 and len(limits) == 1 and evaluated[0].can_win:
        return evaluated[0]
    return None


def _task_dependent_settings(comparisons: Sequence[Comparison]) -> list[str]:
    """List the settings in which one method may differ between these tasks."""
    is_locomotion = {"model" in each.first_run.task for each in comparisons}
    is_external = {each.first_run.settings.is_external for each in comparisons}
    names = [*_BY_SIZE, *_BY_NAVIGATION_TASK, "final_noise", "max_cost"]
    names += settings_changed_by("tight limit")  # Whether it is tight follows an episode's length.
    if len(is_locomotion) > 1 or len(is_external) > 1:
        names += _BY_FAMILY
    if any(is_locomotion):
        names += settings_changed_by("locomotion", *ROBOT_TRAITS)
    if len(is_external) > 1:
        names += settings_changed_by("external")
    return list(dict.fromkeys(names))


def _ignore_task_default(name: str, by_task: Sequence[Sequence[dict[str, Any]]]) -> None:
    """Stop a setting from splitting a method, by editing each variant's hyperparameters in place.

    The setting is removed, unless it is all that tells some variants of one task apart.
    """
    is_ablated = any(
        len({digest_of(each | {name: None}) for each in variants}) < len(variants)
        for variants in by_task
    )
    if not is_ablated:
        for hyperparameters in chain(*by_task):
            hyperparameters.pop(name, None)
        return
    # In an ablation, every task has the values that the user chose, and one default of its own.
    values = [{repr(each[name]) for each in variants if name in each} for variants in by_task]
    shared = set.intersection(*values)
    if shared and all(len(each - shared) == 1 for each in values):
        for hyperparameters in chain(*by_task):
            if name in hyperparameters and repr(hyperparameters[name]) not in shared:
                hyperparameters[name] = _TASK_DEFAULT
