"""The variants that were evaluated on every task, compared over all of those together."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fastc3po.study.aggregates import interquartile_mean, probability_of_improvement
from fastc3po.study.report.comparison import Comparison, Variant, labels
from fastc3po.study.report.methods import methods_of
from fastc3po.study.statistics import Estimate, Floats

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
    methods = methods_of(comparisons)
    whole = [each for each in methods if len(each.variants) == len(evaluated)]
    if len(evaluated) < 2 or not whole:
        return None

    groups, names = [[*x.variants.values()] for x in whole], labels([x.choices for x in whole])
    means = {name: _seed_means(group) for name, group in zip(names, groups, strict=True)}
    scales = np.abs([[x.mean() for x in each["outcome"]] for each in means.values()]).max(axis=0)
    variants = []
    for (name, measures), group in zip(means.items(), groups, strict=True):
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
    return Across(tasks, variants, improvements, len(methods) - len(whole))


def _seed_means(group: Sequence[Variant]) -> dict[str, list[Floats]]:
    """For each measure and task, [S]."""
    returns = [np.array([seed.returns.mean() for seed in each.scores]) for each in group]
    costs = [np.array([seed.costs.mean() for seed in each.scores]) for each in group]
    outcomes = [r - x.sample.penalty * c for r, c, x in zip(returns, costs, group, strict=True)]
    return {"outcome": outcomes, "return": returns, "cost": costs}
