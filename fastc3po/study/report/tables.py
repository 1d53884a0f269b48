"""This module builds a report's tables as rows of plain values, and formats them as CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastc3po.evaluation.summary import describe
from fastc3po.learning.context import metric_name
from fastc3po.risk.limits import TOTAL, Limit
from fastc3po.study.report.across import CrossTaskSummary
from fastc3po.study.report.comparison import (
    Comparison,
    PooledEpisodes,
    Variant,
    Verdicts,
    differing_keys,
)
from fastc3po.study.report.curves import mean_curves
from fastc3po.study.report.methods import BenchmarkTable
from fastc3po.study.report.transfer import TransferResult
from fastc3po.study.results import RunResult
from fastc3po.study.statistics import IntervalEstimate
from fastc3po.study.text import printable

Row = dict[str, Any]

# Every row has these, which are of a limit on the total cost. A named limit's end in ".NAME".
_SHARE_COLUMNS = ("share_over_limit", "share_over_limit_low", "share_over_limit_high")
_LIMIT_COLUMNS = ("cost_limit", "cost_risk", "limited_share", "limited_cost", *_SHARE_COLUMNS)


def statistics_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """Yield a row per variant, with every statistic of its episodes and their intervals."""
    for comparison in comparisons:
        for variant in comparison.variants:
            row = {"task": comparison.task, "variant": variant.label}
            yield row | _episode_columns(variant.episodes) | _training_columns(variant)


def benchmark_rows(table: BenchmarkTable) -> Iterator[Row]:
    """Yield a row per task and method, with return and cost as a mean and a std over seeds."""
    for task, cells in table.rows.items():
        for method, cell in cells.items():
            yield {
                "task": task,
                "variant": method,
                "seeds": len(cell.variant.scores),
                "return": cell.returns.mean,
                "return_std": cell.returns.std,
                "cost": cell.costs.mean,
                "cost_std": cell.costs.std,
                **_training_columns(cell.variant),
                **dict.fromkeys(_SHARE_COLUMNS),
                **_limit_columns(cell.variant.episodes, _SHARE_COLUMNS),
            }


def transfer_rows(transfers: Sequence[TransferResult]) -> Iterator[Row]:
    """Yield a row for each variant and each task that it was tested on."""
    for comparison, variant, tested_on in transfers:
        for title, episodes in tested_on.items():
            row = {"task": comparison.task, "variant": variant.label, "tested_on": title}
            # A certificate says nothing about another task.
            verdicts = variant.verdicts if episodes is variant.episodes else Verdicts([])
            yield row | _episode_columns(episodes) | _verdict_columns(verdicts)


def settings_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """Yield a row per variant, with the settings that differ anywhere in the report.

    Where different tasks share a name, the rows also have the task fields that differ.
    """
    runs = [variant.runs[0] for each in comparisons for variant in each.variants]
    settings = differing_keys([run.hyperparameters for run in runs])
    fields = []
    for name in dict.fromkeys(run.task["name"] for run in runs):
        fields += differing_keys([run.task for run in runs if run.task["name"] == name])
    for comparison in comparisons:
        for variant in comparison.variants:
            run = variant.runs[0]
            yield {
                "task": comparison.task,
                "variant": variant.label,
                **{key: run.hyperparameters.get(key) for key in settings},
                **{f"task.{key}": run.task.get(key) for key in fields},
            }


def run_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """Yield a row per run, with its certificate and its evaluation where it has them."""
    for comparison in comparisons:
        for variant in comparison.variants:
            for run in variant.runs:
                row: Row = {
                    "task": comparison.task,
                    "variant": variant.label,
                    "seed": run.settings.seed,
                    "step": run.step,
                    "run": run.display_path,
                    "finished": run.finished,
                    "verdict": run.verdict,
                    "training_cost": run.training_cost,
                }
                row |= _certificate_columns(run)
                if scores := run.scores:
                    outcome = describe(scores.outcomes(comparison.penalty))
                    row |= {
                        "episodes": len(scores.returns),
                        **{f"outcome_{name}": value for name, value in outcome.items()},
                        "return_mean": float(scores.returns.mean()),
                        "cost_mean": float(scores.costs.mean()),
                    }
                    for limit in run.limits:
                        if (costs := scores.named_costs.get(limit.name)) is not None:
                            row[metric_name("cost_mean", limit)] = float(costs.mean())
                yield row


def curve_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """Yield a row for each variant and each point of its mean learning curves."""
    for comparison in comparisons:
        for variant in comparison.variants:
            by_step: dict[int, Row] = defaultdict(dict)
            for name, curve in mean_curves(variant.runs, variant.episodes.penalty).items():
                measure, dot, cost = name.partition(".")
                for step, mean, std in np.column_stack(curve).tolist():
                    by_step[round(step)] |= {name: mean, f"{measure}_std{dot}{cost}": std}
            for step, row in sorted(by_step.items()):
                yield {"task": comparison.task, "variant": variant.label, "step": step, **row}


def across_rows(across: CrossTaskSummary | None) -> Iterator[Row]:
    """Yield a row with each method's interquartile means, and then one for each pair of methods."""
    if across is None:
        return
    task = f"all {len(across.tasks)}"
    for label, iqm, verdicts in across.methods:
        row: Row = {"task": task, "variant": label, "limits_kept": verdicts.certified}
        row |= {"verdict": verdicts.weakest} | _failure_column(verdicts)
        for measure, estimate in iqm.items():
            row |= _interval_columns(f"{measure}_iqm", estimate)
        yield row
    for (ours, theirs), estimate in across.improvements.items():
        row = {"task": task, "variant": ours, "against": theirs}
        yield row | _interval_columns("probability_of_improvement", estimate)


def format_csv(rows: Sequence[Row]) -> bytes:
    """Format `rows` as CSV, with a column for every key that any row has."""
    text = io.StringIO()
    columns = dict.fromkeys(["task", "variant", *(key for row in rows for key in row)])
    writer = csv.DictWriter(text, list(columns))
    writer.writerow({key: _csv_cell(key) for key in columns})
    writer.writerows({key: _csv_cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _episode_columns(episodes: PooledEpisodes) -> Row:
    row: Row = {
        "seeds": len(episodes.scores),
        "episodes": sum(len(seed.returns) for seed in episodes.scores),
        "penalty": episodes.penalty,
        **dict.fromkeys(_LIMIT_COLUMNS),
        **_limit_columns(episodes, _LIMIT_COLUMNS),
    }
    for measure, estimates in episodes.statistics.items():
        for name, estimate in estimates.items():
            row |= _interval_columns(f"{measure}_{name}", estimate)
    for limit in episodes.limits:
        if limit.name != TOTAL:
            row |= _named(_interval_columns("cost_mean", episodes.mean_cost(limit.name)), limit)
    return row


def _limit_columns(episodes: PooledEpisodes, keys: Sequence[str]) -> Row:
    """Make the columns `keys` for each limit."""
    row: Row = {}
    for limit in episodes.limits:
        found = episodes.by_limit.get(limit)
        columns = {
            "cost_limit": limit.level,
            "cost_risk": limit.risk,
            "limited_share": limit.share,
            "limited_cost": found.limited_cost if found else None,
            **_interval_columns("share_over_limit", found.share_over if found else None),
        }
        row |= _named({key: columns[key] for key in keys}, limit)
    return row


def _certificate_columns(run: RunResult) -> Row:
    if not run.certificate:
        return {}
    row: Row = dict.fromkeys(("certificate_estimate", "certificate_bound"))
    row["certificate_episodes"] = run.certificate.summary["episodes"]
    row["certificate_statement"] = run.statement
    for limit, entry in run.findings.items():
        row |= _named({f"certificate_{x}": entry.get(x) for x in ("estimate", "bound")}, limit)
    if len(run.limits) > 1:
        row["failed_limits"] = [limit.name for limit in run.failed_limits]
    return row


def _named(columns: Row, limit: Limit) -> Row:
    return {metric_name(key, limit): value for key, value in columns.items()}


def _failure_column(verdicts: Verdicts) -> Row:
    return {} if verdicts.failed is None else {"failed_limits": verdicts.failed}


def _verdict_columns(verdicts: Verdicts) -> Row:
    row = {"verdict": verdicts.weakest, "limit_kept": verdicts.limit_kept}
    return row | _failure_column(verdicts)


def _training_columns(variant: Variant) -> Row:
    """Make the columns that need no evaluation."""
    return _verdict_columns(variant.verdicts) | {
        "seeds_over_limit": variant.seeds_over_limit,
        "seeds_certified": variant.verdicts.certified,
        "training_cost": variant.training_cost,
    }


def _interval_columns(key: str, estimate: IntervalEstimate | None) -> Row:
    if estimate is None:
        return {key: None, f"{key}_low": None, f"{key}_high": None}
    return {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    # A spreadsheet would take such text for a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
