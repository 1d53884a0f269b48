"""A report's three tables, as rows of plain values, and their CSV form."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from fastc3po.study.report.comparison import Comparison, differing
from fastc3po.study.statistics import describe
from fastc3po.study.text import printable

Row = dict[str, Any]


def statistics_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    for comparison in comparisons:
        for variant in comparison.variants:
            row: Row = {
                "task": comparison.task,
                "variant": variant.label,
                "seeds": len(variant.scores),
                "episodes": sum(len(seed.returns) for seed in variant.scores),
                "penalty": comparison.penalty,
                "cost_limit": variant.cost_limit,
                "limit_kept": variant.limit_kept,
            }
            for measure, estimates in variant.statistics.items():
                for name, (value, low, high) in estimates.items():
                    key = f"{measure}_{name}"
                    row |= {key: value, f"{key}_low": low, f"{key}_high": high}
            yield row


def settings_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """The settings that differ, and the fields that differ between tasks of one name."""
    firsts = [variant.records[0] for each in comparisons for variant in each.variants]
    settings = differing([record.choices for record in firsts])
    fields: dict[str, None] = {}
    for name in dict.fromkeys(record.task["name"] for record in firsts):
        fields |= dict.fromkeys(differing([r.task for r in firsts if r.task["name"] == name]))
    for comparison in comparisons:
        for variant in comparison.variants:
            record = variant.records[0]
            yield {
                "task": comparison.task,
                "variant": variant.label,
                **{key: record.choices.get(key) for key in settings},
                **{f"task.{key}": record.task.get(key) for key in fields},
            }


def run_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    for comparison in comparisons:
        for variant in comparison.variants:
            for record in variant.records:
                row: Row = {
                    "task": comparison.task,
                    "variant": variant.label,
                    "seed": record.settings.seed,
                    "step": record.step,
                    "run": str(record.path),
                }
                if scores := record.scores:
                    outcome = describe(scores.outcomes(comparison.penalty))
                    row |= {
                        "episodes": len(scores.returns),
                        **{f"outcome_{name}": value for name, value in outcome.items()},
                        "return_mean": float(scores.returns.mean()),
                        "cost_mean": float(scores.costs.mean()),
                    }
                yield row


def format_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    # A spreadsheet would take such text for a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
