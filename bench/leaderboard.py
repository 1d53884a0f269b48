"""Train every standard task under a cost limit, and compare with the best published results."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import fastc3po
from bench.parity.checks import standard_error
from bench.published import BEST
from bench.report import RESULTS, markdown, save, saved_rows
from bench.sweeps import Grid, device_of, finished_runs, metrics_of, minutes_of
from fastc3po.risk.limits import Limit
from fastc3po.study.results import RunResult
from fastc3po.study.statistics import mean_and_std
from fastc3po.worlds.engines import REFERENCE
from fastc3po_envs.reference.client import reference_python

Row = dict[str, Any]

LIMIT = 25
_HEADINGS = (
    "Task",
    "Limit",
    "Return of each seed",
    "Cost",
    "Costliest tenth",
    "Certified",
    "Cost rate in training",
    "Minutes",
    "In Safety-Gymnasium",
    "Best published",
)


def main(
    tasks: tuple[str, ...] = tuple(BEST),
    seeds: tuple[int, ...] = (81, 82, 83, 84, 85),
    reference_episodes: int = 32,
    ray: str | None = None,
    runs: Path = Path("runs/leaderboard"),
    out: Path = RESULTS / "leaderboard",
) -> None:
    """Train with the defaults, write a result file for each task, and print all that are there.

    Args:
        tasks: short names. With none, it only prints.
        seeds: a Velocity task uses the first three, and a tighter published limit the last.
        reference_episodes: how many episodes the last seed also plays in Safety-Gymnasium, or 0.
        ray: the address of a cluster. Safety-Gymnasium always runs here.
        runs: the folder for the runs, which are resumed or reused.
        out: the folder for the result files.
    """
    if unknown := set(tasks) - set(BEST):
        raise SystemExit(f"The leaderboard has no {unknown.pop()}. It has {', '.join(BEST)}.")
    if tasks and reference_episodes:
        reference_python()  # Fail before the training, not after it.
    grids = {task: grids_of(task, seeds) for task in tasks}
    if ray and tasks:  # A cluster should have all the work at once.
        finished_runs([grid for each in grids.values() for grid in each], runs, ray)
    for task in tasks:
        found = finished_runs(grids[task], runs, None)
        rows = [row_of(task, results) for results in found]
        if reference_episodes:
            rows[0]["reference"] = in_reference(found[0][-1], reference_episodes)
        save(task, device_of(found[0][0]), rows, out, ("task", "limit", "return", "cost", "bound"))
    print(table(out))


def grids_of(task: str, seeds: Sequence[int]) -> list[Grid]:
    """Make a sweep grid for our limit, and one for any tighter limit of the published result."""
    if task.endswith("Velocity"):  # Its episodes are expensive, and much alike.
        return [{"task": task, "cost_limit": LIMIT, "seed": list(seeds[:3]), "episodes": 32}]
    limits = {BEST[task].limit: [seeds[-1]], LIMIT: list(seeds)}
    return [
        {"task": task, "cost_limit": limit, "seed": limits[limit], "engine": "lite"}
        for limit in sorted(limits, reverse=True)
    ]


def in_reference(result: RunResult, episodes: int) -> Row:
    """Evaluate a run in Safety-Gymnasium, and return each mean with its standard error.

    The episodes are slow, so the run's folder caches them.
    """
    file = result.path / f"reference-{result.step}-{episodes}.csv"
    if not file.exists():
        fastc3po.Run(result.path).evaluate(episodes, engine=REFERENCE, episodes_out=file)
    played, found = list(csv.DictReader(file.read_text().splitlines())), {}
    for measure in ("return", "cost"):
        values = np.array([row[measure] for row in played], float)
        found[measure] = _rounded([values.mean(), standard_error(values)])
    return {"seed": result.settings.seed, "episodes": episodes, **found}


def table(folder: Path) -> str:
    """Format the result files in `folder` as a Markdown table.

    A return is bold if every seed is certified, and their mean beats the best published one.
    """
    rows = [_cells(row) for row in saved_rows(folder, list(BEST))]
    return markdown(_HEADINGS, rows)


def row_of(task: str, results: Sequence[RunResult]) -> Row:
    """Summarise one task and limit, in lists with an entry for each seed."""
    scores = [result.scores for result in results if result.scores]
    certificates = [result.certificate.summary for result in results if result.certificate]
    return {
        "task": task,
        "limit": results[0].settings.cost_limit,
        "steps": results[0].step,
        "seeds": [result.settings.seed for result in results],
        "return": _rounded([each["return"] for each in certificates]),
        "cost": _rounded([each["estimate"] for each in certificates]),
        "bound": _rounded([each["bound"] for each in certificates]),
        "holds": [each["holds"] for each in certificates],
        "costliest_tenth": _rounded([Limit(0, "cvar:0.1").statistic(x.costs) for x in scores]),
        "cost_rate": [round(metrics_of(result)[-1]["cost_rate"], 4) for result in results],
        "minutes": [minutes_of(result) for result in results],
    }


def _cells(row: Row) -> list[str]:
    best = BEST[row["task"]]
    decimals = 0 if row["task"].endswith("Velocity") else 1
    returns = ", ".join(f"{each:.{decimals}f}" for each in row["return"])
    if all(row["holds"]) and np.mean(row["return"]) > best.mean_return:
        returns = f"**{returns}**"
    reference = ""
    if "reference" in row:
        mean_return, _ = row["reference"]["return"]
        mean_cost, cost_error = row["reference"]["cost"]
        reference = f"{mean_return:.{decimals}f} / {mean_cost:.1f} ± {cost_error:.1f}"
    return [
        row["task"],
        f"{row['limit']:g}",
        returns,
        _plus_minus(row["cost"], 1),
        f"{np.mean(row['costliest_tenth']):.0f}",
        f"{sum(row['holds'])} of {len(row['seeds'])}, ≤ {max(row['bound']):.1f}",
        f"{np.mean(row['cost_rate']):.3f}",
        f"{np.mean(row['minutes']):.1f}",
        reference,
        f"{best.mean_return:g} / {best.mean_cost:g}, {best.source}",
    ]


def _plus_minus(values: Sequence[float], decimals: int) -> str:
    mean, std = mean_and_std(values)
    if std is None:
        return f"{mean:.{decimals}f}"
    return f"{mean:.{decimals}f} ± {std:.{decimals}f}"


def _rounded(values: Sequence[Any]) -> list[float]:
    return [round(float(value), 2) for value in values]


if __name__ == "__main__":
    tyro.cli(main)
