"""This module trains one sweep file, and stores all that the tables and figures need of it."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.paper.parts import PARTS, SWEEPS, TABLE_PARTS, Row, stored_rows
from bench.published import TABLE_1
from bench.report import save
from bench.sweeps import device_of, finished_runs, minutes_of
from fastc3po.config.settings import Settings
from fastc3po.risk.families import parse
from fastc3po.study.report.curves import mean_curves
from fastc3po.study.results import RunResult
from fastc3po.study.statistics import Floats, describe_seed_costs, describe_seeds

_SHORT_NAMES = {parse(risk): risk for _, risk in TABLE_1}
_CURVE_POINTS = 30
_END_OF_TRAINING = 0.1  # the last share of a run's steps, over which its final level is averaged
# No figure draws these, so their curves are not stored.
_TABLE_SWEEPS = [sweep for part in TABLE_PARTS for sweep in PARTS[part]]


def measure(sweep: str, tasks: Sequence[str], runs: Path, out: Path, ray: str | None) -> None:
    """Train `sweep` on those of `tasks` that its file names, and write a result file for each."""
    grid = tomllib.loads((SWEEPS / f"{sweep}.toml").read_text())
    for task in (task for task in tasks if task in np.atleast_1d(grid["task"])):
        changes: dict[str, object] = {"task": task}
        if "cost_limit" in grid:
            [risk_averse] = stored_rows("risk-averse", task, out)
            changes["cost_limit"] = round(risk_averse["training_cost"][0])
        # All sweeps share a task's folder, so a run that two of them need is trained once.
        [results] = finished_runs([grid | changes], runs / task, ray)
        rows = []
        for seeds in variants(results):
            rows.append(summary(seeds) | ({} if sweep in _TABLE_SWEEPS else drawing(seeds)))
        printed = ("algo", "risk", "seeds", "seed_means")
        save(f"{sweep}-{task}", device_of(results[0]), rows, out, printed)


def variants(results: Sequence[RunResult]) -> list[list[RunResult]]:
    """Group the runs that differ only in their seed."""
    groups = defaultdict(list)
    for result in results:
        groups[repr(result.hyperparameters)].append(result)
    return list(groups.values())


def summary(results: Sequence[RunResult]) -> Row:
    """Summarise one variant's runs. With several seeds, a 95% interval follows each statistic."""
    settings, outcomes = results[0].settings, _test_outcomes(results)
    scores = [result.scores for result in results if result.scores]
    curves = [result.curves for result in results]
    estimates = describe_seeds(outcomes) | {
        "return": describe_seeds([each.returns for each in scores])["mean"],
        "cost": describe_seed_costs([each.costs for each in scores])["mean"],
        "training_return": describe_seeds([_end(x.steps, x.returns) for x in curves])["mean"],
        "training_cost": describe_seed_costs([_end(x.steps, x.costs) for x in curves])["mean"],
    }
    return {
        "algo": settings.algo,
        "risk": _SHORT_NAMES.get(settings.risk, str(settings.risk)),
        "ladder": settings.ladder,
        "cost_limit": settings.cost_limit if results[0].limits else None,
        "seeds": [result.settings.seed for result in results],
        **{key: [round(x, 2) for x in each if x is not None] for key, each in estimates.items()},
        "seed_means": [round(float(each.mean()), 2) for each in outcomes],
        "seed_q05s": [round(float(np.quantile(each, 0.05)), 2) for each in outcomes],
        "minutes": [minutes_of(result) for result in results],
    }


def drawing(results: Sequence[RunResult]) -> Row:
    """Return one variant's learning curves, and a histogram of its test episodes' outcomes."""
    means = mean_curves(results, _penalty_of(results), _CURVE_POINTS)
    curves = {
        name: {key: each.round(2).tolist() for key, each in means[name]._asdict().items()}
        for name in ("return", "cost", "outcome")
    }
    # Each bin is one unit of outcome wide, and is listed by its lower edge.
    edges, counts = np.unique(np.floor(np.concatenate(_test_outcomes(results))), return_counts=True)
    return {"curves": curves, "histogram": {"edges": edges.tolist(), "counts": counts.tolist()}}


def _test_outcomes(results: Sequence[RunResult]) -> list[Floats]:
    return [result.scores.outcomes(_penalty_of(results)) for result in results if result.scores]


def _penalty_of(results: Sequence[RunResult]) -> float:
    """Return the penalty on cost in an outcome. A constrained run takes the default one."""
    return Settings.penalty if results[0].limits else results[0].settings.penalty


def _end(steps: Floats, values: Floats) -> Floats:
    """Return the mean [1] of a learning curve's `values` [I] at the end of training."""
    return np.nanmean(values[steps >= (1 - _END_OF_TRAINING) * steps[-1]], keepdims=True)
