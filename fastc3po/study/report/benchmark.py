"""The table that papers print: tasks by methods, with each one's return and cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastc3po.study.report.comparison import Comparison, Sample, labels
from fastc3po.study.report.methods import methods_of
from fastc3po.study.text import printable


class Spread(NamedTuple):
    """Of the seeds' own means."""

    mean: float
    std: float | None  # with Bessel's correction, and so None for one seed


class Cell(NamedTuple):
    seeds: int
    returns: Spread
    costs: Spread
    limit_kept: bool | None  # by all seeds together
    seeds_over_limit: int | None
    is_best: bool = False  # the highest return on its task, of those that kept a limit


class Benchmark(NamedTuple):
    methods: list[str]
    rows: dict[str, dict[str, Cell]]  # by task, and then by each method that was evaluated on it


def benchmark_of(comparisons: Sequence[Comparison]) -> Benchmark:
    methods = methods_of(comparisons)
    # Algorithms differ in their defaults too, which would crowd the headings.
    names = [printable(each.choices.get("label") or each.choices["algo"]) for each in methods]
    if len(set(names)) < len(names):
        names = labels([each.choices for each in methods])
    named = dict(zip(names, methods, strict=True))
    rows: dict[str, dict[str, Cell]] = {}
    for task in (each.task for each in comparisons):
        cells = {
            name: _cell(named[name].variants[task].sample)
            for name in sorted(named)
            if task in named[name].variants
        }
        kept = [name for name in cells if cells[name].limit_kept]
        limits = {named[name].variants[task].sample.limit_name for name in cells} - {""}
        if kept and len(cells) > 1 and len(limits) == 1:  # Returns under two limits are no race.
            best = max(kept, key=lambda name: cells[name].returns.mean)
            cells[best] = cells[best]._replace(is_best=True)
        rows |= {task: cells} if cells else {}
    return Benchmark(sorted(named), rows)


def _cell(sample: Sample) -> Cell:
    over = sum(replace(sample, scores=[seed]).limit_kept is False for seed in sample.scores)
    return Cell(
        len(sample.scores),
        _spread([seed.returns.mean() for seed in sample.scores]),
        _spread([seed.costs.mean() for seed in sample.scores]),
        sample.limit_kept,
        None if sample.cost_limit is None else over,
    )


def _spread(means: Sequence[float]) -> Spread:
    return Spread(float(np.mean(means)), float(np.std(means, ddof=1)) if len(means) > 1 else None)
