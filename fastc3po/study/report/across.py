"""The variants that were evaluated on every task, compared over all of those together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from fastc3po.runs.identity.facts import digest_of
from fastc3po.runs.resolve.defaults import BY_TASK
from fastc3po.study.aggregates import interquartile_mean, probability_of_improvement
from fastc3po.study.report.comparison import Comparison, Variant, labels
from fastc3po.study.statistics import Estimate, Floats
from fastc3po.worlds.locomotion import LOCOMOTION_DEFAULTS

_MOST_PAIRED = 12


class Overall(NamedTuple):
    label: str
    iqm: dict[str, Estimate]  # of normalised_outcome, outcome, return and cost
    limits_kept: int | None  # on how many tasks


class Across(NamedTuple):
    tasks: list[str]
    variants: list[Overall]  # those that kept all limits first, each by its normalised outcome
    improvements: dict[tuple[str, str], Estimate]  # of the first label over the second
    left_out: int  # variants that lack a task


def across_tasks(comparisons: Sequence[Comparison]) -> Across | None:
    """None unless some variant was evaluated on each of two tasks or more."""
    evaluated = [each for each in comparisons if any(variant.scores for variant in each.variants)]
    groups, ignored = defaultdict(list), _left_to_the_task(evaluated)
    for comparison in evaluated:
        for variant in comparison.variants:
            if variant.scores:
                groups[digest_of(_choices(variant, ignored))].append(variant)
    whole = [group for group in groups.values() if len(group) == len(evaluated)]
    if len(evaluated) < 2 or not whole:
        return None

    names = labels([_choices(group[0], ignored) for group in whole])
    means = {name: _seed_means(group) for name, group in zip(names, whole, strict=True)}
    scales = np.abs([[x.mean() for x in each["outcome"]] for each in means.values()]).max(axis=0)
    variants = []
    for (name, measures), group in zip(means.items(), whole, strict=True):
        normalised = [
            x / (scale or 1) for x, scale in zip(measures["outcome"], scales, strict=True)
        ]
        measures = {"normalised_outcome": normalised, **measures}
        kept = [variant.sample.limit_kept for variant in group]
        iqm = {measure: interquartile_mean(scores) for measure, scores in measures.items()}
        variants.append(Overall(name, iqm, None if kept[0] is None else kept.count(True)))
    variants.sort(
        key=lambda x: (x.limits_kept not in (None, len(scales)), -x.iqm["normalised_outcome"].value)
    )
    improvements = {
        (ours, theirs): probability_of_improvement(means[ours]["outcome"], means[theirs]["outcome"])
        for ours, theirs in permutations([each.label for each in variants[:_MOST_PAIRED]], 2)
    }
    tasks = [each.task for each in evaluated]
    return Across(tasks, variants, improvements, len(groups) - len(whole))


def _left_to_the_task(comparisons: Sequence[Comparison]) -> Sequence[str]:
    """Settings whose default depends on the task, but for those that part some task's variants."""
    ignored: list[str] = []
    families = {"model" in each.variants[0].records[0].task for each in comparisons}
    by_family = ("engine", "physics", *LOCOMOTION_DEFAULTS) * (len(families) > 1)
    for name in (*BY_TASK, *by_family):
        if all(
            len({digest_of(_choices(variant, [*ignored, name])) for variant in each.variants})
            == len(each.variants)
            for each in comparisons
        ):
            ignored.append(name)
    return ignored


def _choices(variant: Variant, ignored: Sequence[str]) -> dict[str, Any]:
    return {name: x for name, x in variant.records[0].choices.items() if name not in ignored}


def _seed_means(group: Sequence[Variant]) -> dict[str, list[Floats]]:
    """For each measure and task, [S]."""
    returns = [np.array([seed.returns.mean() for seed in each.scores]) for each in group]
    costs = [np.array([seed.costs.mean() for seed in each.scores]) for each in group]
    outcomes = [r - x.sample.penalty * c for r, c, x in zip(returns, costs, group, strict=True)]
    return {"outcome": outcomes, "return": returns, "cost": costs}
