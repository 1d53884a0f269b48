"""This module averages learning curves over seeds, and bins them for a figure."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastc3po.learning.context import metric_name
from fastc3po.study.results import RunResult
from fastc3po.study.statistics import Floats

_POINTS = 150  # at most, on a curve


class MeanCurve(NamedTuple):
    """Holds the mean and standard deviation of several runs' curves, as arrays [P] by step."""

    steps: Floats
    mean: Floats
    std: Floats


def mean_curves(
    results: Sequence[RunResult], penalty: float, points: int = _POINTS
) -> dict[str, MeanCurve]:
    """Average return, cost, outcome and entropy, and what was logged of each limit.

    The outcome has that `penalty` on cost. The measures of a named limit end in its name, as
    "cost.hazards" does.
    """
    curves = [result.curves for result in results]
    measures = {
        "return": [each.returns for each in curves],
        "cost": [each.costs for each in curves],
        "outcome": [each.returns - penalty * each.costs for each in curves],
        "entropy": [each.entropy for each in curves],
    }
    steps = [each.steps for each in curves]
    runs = {name: list(zip(steps, values, strict=True)) for name, values in measures.items()}
    of_limits = defaultdict(list)
    for each in curves:
        for limit, logged in each.by_limit.items():
            for measure, values in logged.items():
                of_limits[metric_name(measure, limit)].append((each.steps, values))
    return {name: mean_curve(each, points) for name, each in (runs | of_limits).items()}


def mean_curve(runs: Sequence[tuple[Floats, Floats]], points: int = _POINTS) -> MeanCurve:
    """Bin each run's steps and values [I], then average the runs that have values in each bin."""
    width = max(steps[-1] for steps, _ in runs) / points
    counts, step_sums, value_sums = np.zeros((3, len(runs), points))
    for row, (steps, values) in enumerate(runs):
        known = np.isfinite(values)
        bins = np.minimum(np.ceil(steps[known] / width).astype(int), points) - 1
        counts[row] = np.bincount(bins, minlength=points)
        step_sums[row] = np.bincount(bins, steps[known], minlength=points)
        value_sums[row] = np.bincount(bins, values[known], minlength=points)
    used = counts.any(axis=0)
    counts, step_sums, value_sums = counts[:, used], step_sums[:, used], value_sums[:, used]
    means = value_sums / np.maximum(counts, 1)
    return MeanCurve(
        step_sums.sum(axis=0) / counts.sum(axis=0),
        means.mean(axis=0, where=counts > 0),
        means.std(axis=0, where=counts > 0),
    )
