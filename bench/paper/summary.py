"""What a result file keeps of a variant: enough for the tables and figures, without the runs."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bench.paper.runs import PENALTY, short_name
from fastc3po.runs.store.folder import RunFolder
from fastc3po.study.records import Record
from fastc3po.study.report.comparison import Variant
from fastc3po.study.statistics import Floats, estimate

Row = dict[str, Any]

PRINTED = ("task", "variant", "mean", "q05", "return", "cost")
_CURVE_POINTS = 20


def summarise(variant: Variant) -> Row:
    records, scores = variant.records, variant.scores
    curves = [record.curves for record in records]
    return {
        **name(variant),
        **scored(variant, [each.returns for each in scores], [each.costs for each in scores]),
        "seed_jumps": [_jumps(record) for record in records],
        "seed_minutes": _rounded(map(_minutes, records)),
        "outcome_curves": [_coarse(each.returns - PENALTY * each.costs) for each in curves],
        "entropy_curves": [_coarse(each.entropy) for each in curves],
    }


def name(variant: Variant) -> Row:
    first = variant.records[0]
    return {
        "task": short_name(first.task["name"]),
        "variant": variant.label,
        "steps": first.step,
        "seeds": [record.settings.seed for record in variant.records],
    }


def scored(variant: Variant, returns: Sequence[Floats], costs: Sequence[Floats]) -> Row:
    """From an array [E] for each seed. Several seeds add a 95% interval's ends to each value."""
    outcomes = [gain - PENALTY * cost for gain, cost in zip(returns, costs, strict=True)]
    outcome = estimate(outcomes)
    estimates = {
        "mean": outcome["mean"],
        "q05": outcome["q05"],
        "return": estimate(returns)["mean"],
        "cost": estimate(costs)["mean"],
    }
    return {
        "episodes": sum(map(len, outcomes)),
        **{key: _rounded(x for x in each if x is not None) for key, each in estimates.items()},
        "seed_means": _rounded(map(np.mean, outcomes)),
        "seed_objectives": _rounded(map(variant.records[0].settings.risk.statistic, outcomes)),
    }


def _coarse(values: Floats) -> list[float]:
    """Means of `values` [I] over equal parts of the run."""
    return _rounded(map(np.mean, np.array_split(values, min(_CURVE_POINTS, len(values)))))


def _jumps(record: Record) -> float | None:
    kept = json.loads(RunFolder(record.path).evaluation.read_text())
    share = kept["summary"].get("action_jumps")  # which earlier formats did not keep
    return share and round(share, 3)


def _minutes(record: Record) -> float:
    rows = map(json.loads, RunFolder(record.path).metrics.read_text().splitlines())
    return sum(row["rollout_seconds"] + row["update_seconds"] for row in rows) / 60


def _rounded(values: Iterable[Any]) -> list[float]:
    return [round(float(value), 2) for value in values]
