"""Runs sorted into tasks, and within a task into variants that differ only by seed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastc3po.study.records import Record
from fastc3po.study.scores import Scores
from fastc3po.study.statistics import Estimate, describe, estimate
from fastc3po.study.text import printable


@dataclass(frozen=True, eq=False)
class Variant:
    label: str
    records: list[Record]  # by seed
    statistics: dict[str, dict[str, Estimate]]  # of outcome, return and cost; empty if unevaluated

    @property
    def scores(self) -> list[Scores]:
        return [record.scores for record in self.records if record.scores]

    @property
    def tail(self) -> Estimate:
        """What variants are ranked by."""
        return self.statistics["outcome"]["cvar05"] if self.statistics else Estimate(-np.inf)


@dataclass(frozen=True, eq=False)
class Comparison:
    task: str
    penalty: float  # one for all variants, or their outcomes could not be compared
    variants: list[Variant]  # the best lower tail first

    @property
    def best_run(self) -> Record | None:
        """The best variant's seed with the best lower tail."""
        tails = {
            record: describe(record.scores.outcomes(self.penalty))["cvar05"]
            for record in self.variants[0].records
            if record.scores
        }
        return max(tails, key=tails.__getitem__, default=None)

    @property
    def verdict(self) -> str:
        best, *others = self.variants
        if not best.statistics:
            return "No run is evaluated, so there is no ranking."
        figure = f"{best.label}, whose worst 5% of outcomes average {best.tail.value:.2f}."
        rivals = [other for other in others if other.statistics]
        if not rivals:
            return f"Only one variant is evaluated: {figure}"
        close = [
            rival.label
            for rival in rivals
            if best.tail.low is None or rival.tail.high is None or rival.tail.high >= best.tail.low
        ]
        if any(variant.tail.low is None for variant in (best, *rivals)):
            doubt = "A variant with one seed has no interval, so the order may be chance."
        elif close:
            doubt = f"Its interval overlaps that of {len(close)} of the {len(rivals)} others."
        else:
            doubt = "Its interval lies above those of all others."
        return f"Best in the lower tail: {figure} {doubt}"


def compare(records: Sequence[Record], penalty: float | None = None) -> list[Comparison]:
    """One comparison for each task. Without `penalty`, each takes the largest among its runs."""
    comparisons = []
    names: Counter[str] = Counter()
    for runs in sorted(_split(records, "task"), key=lambda runs: runs[0].task["name"]):
        name = printable(runs[0].task["name"])
        names[name] += 1
        shared = max(run.settings.penalty for run in runs) if penalty is None else penalty
        labelled = differing([run.choices for run in runs]) or ["algo", "risk"]
        variants = [_variant(seeds, labelled, shared) for seeds in _split(runs, "choices")]
        variants.sort(key=lambda variant: (-variant.tail.value, variant.label))
        title = name if names[name] == 1 else f"{name} ({names[name]})"
        comparisons.append(Comparison(title, shared, variants))
    return comparisons


def differing(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all `tables`."""
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if any(table.get(key) != tables[0].get(key) for table in tables)]


def _split(records: Iterable[Record], attribute: str) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[repr(getattr(record, attribute))].append(record)
    return list(groups.values())


def _variant(records: list[Record], labelled: list[str], penalty: float) -> Variant:
    records = sorted(records, key=lambda record: record.settings.seed)
    label = ", ".join(f"{key}={printable(records[0].choices[key])}" for key in labelled)
    scores = [record.scores for record in records if record.scores]
    if not scores:
        return Variant(label, records, {})
    statistics = {
        "outcome": estimate([seed.outcomes(penalty) for seed in scores]),
        "return": estimate([seed.returns for seed in scores]),
        "cost": estimate([seed.costs for seed in scores], high_is_bad=True),
    }
    return Variant(label, records, statistics)
