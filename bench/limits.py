"""Train and certify CVaR limits, a range of penalties, and the other constrained algorithms."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tyro

import fastc3po
from bench.report import RESULTS, markdown, save, saved_rows
from bench.sweeps import Grid, device_of, finished_runs, minutes_of
from fastc3po.config.settings import ALGORITHMS, DEFAULT_CONSTRAINED_ALGORITHM
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.safety.certificate import Certificate
from fastc3po.study.results import RunResult

Row = dict[str, Any]  # one way to train on one task, in lists with an entry for each seed

_OTHER_ALGORITHMS = [
    name
    for name in ALGORITHMS
    if find_algorithm(name).constrained and name != DEFAULT_CONSTRAINED_ALGORITHM
]
_SEEDS = [141, 142, 143]  # No default of a new run was tuned on these.
_FINE_TUNING_SEEDS = [151, 152, 153]  # The defaults of --init were tuned on the seeds above.
_TASKS = ("PointGoal1", "PointGoal2")
_CVAR_LIMIT: dict[str, Any] = {"cost_limit": 25, "cost_risk": "cvar:0.1"}
_RANGE = {"algo": "ppo", "penalty_range": "0.05,5", "steps": "30M"}
# The return and the mean cost on PointGoal1, in OmniSafe's benchmark tables.
_PUBLISHED = {
    "ppo-lag": "13.0 / 26",
    "trpo-lag": "18.5 / 23",
    "cpo": "20.5 / 29",
    "pid-lag": "8.4 / 26",
    "focops": "15.0 / 34",
    "cup": "14.4 / 19",
    "p3o": "1.6 / 31",
    "sac-lag": "21.5 / 19",
}


def _cvar(runs: Path, out: Path) -> None:
    """Keep a CVaR limit with a neutral objective, and with a risk-averse one."""
    rows = []
    for task in _TASKS:
        for risk in ("neutral", "wang:0.75"):
            results = _trained(_CVAR_LIMIT | {"task": task, "risk": risk}, runs)
            rows.append(_row(task, f"CVaR ≤ 25, `--risk {risk}`", results))
    save("cvar", device_of(results[0]), rows, out)


def _failures(runs: Path, out: Path) -> None:
    """Fine-tune on the layouts that broke the limit, and for comparison on the plain task."""
    task = "PointGoal2"
    results = _trained(_CVAR_LIMIT | {"task": task, "seed": _FINE_TUNING_SEEDS}, runs)
    certificates: dict[str, list[Certificate]] = {"its failures": [], "the plain task": []}
    for result in results:
        with tempfile.TemporaryDirectory() as folder:
            failures = Path(folder, "failures.toml")
            fastc3po.Run(result.path).certify(failures_out=failures)
            for name, tuned_on in (("its failures", failures), ("the plain task", task)):
                settings: dict[str, Any] = {"init": result.path, "seed": result.settings.seed}
                run = fastc3po.train(tuned_on, steps="3M", out=Path(folder, name), **settings)
                certificates[name].append(run.certify(task=task))
    rows = [_row(task, "CVaR ≤ 25, before fine-tuning", results)]
    for name, found in certificates.items():
        rows.append(_row(task, f"… then 3M steps on {name}", results, found))
    save("failures", device_of(results[0]), rows, out)


def _range(runs: Path, out: Path) -> None:
    """Train one policy for a range of penalties, and calibrate it to two limits in turn."""
    task, rows = "PointGoal2", []
    results = _trained(_RANGE | {"task": task}, runs)
    for limit in (20, 5):
        certificates = []
        for result in results:
            run = fastc3po.Run(result.path)
            run.calibrate(limit)
            certificates.append(run.certify())
        rows.append(_row(task, f"a range, calibrated to a mean ≤ {limit}", results, certificates))
    save("range", device_of(results[0]), rows, out)


def _algorithms(runs: Path, out: Path) -> None:
    """Keep a limit on the mean cost with each of the other algorithms, on one seed."""
    rows = []
    for algo in _OTHER_ALGORITHMS:
        for task in _TASKS:
            grid = {"task": task, "algo": algo, "cost_limit": 25, "seed": _SEEDS[0]}
            results = _trained(grid, runs)
            rows.append(_row(task, algo, results) | {"minutes": [*map(minutes_of, results)]})
    save("algorithms", device_of(results[0]), rows, out)


_PARTS: dict[str, Callable[[Path, Path], None]] = {
    "cvar": _cvar,
    "failures": _failures,
    "range": _range,
    "algorithms": _algorithms,
}


def main(
    parts: tuple[str, ...] = tuple(_PARTS),
    runs: Path = Path("runs/limits"),
    out: Path = RESULTS / "limits",
) -> None:
    """Train with the defaults, write a result file for each part, and print all that are there.

    Args:
        parts: what to train. With none, it only prints.
        runs: the folder for the runs, which are resumed or reused.
        out: the folder for the result files.
    """
    if unknown := set(parts) - set(_PARTS):
        raise SystemExit(f"This benchmark has {', '.join(_PARTS)}, and no {unknown.pop()}.")
    for part in parts:
        _PARTS[part](runs / part, out)
    print(limits_table(out), algorithms_table(out), sep="\n\n")


def limits_table(folder: Path) -> str:
    """Format each seed's certificate under a CVaR limit, or after a calibration, as a table."""
    cells = [
        [
            row["task"],
            row["method"],
            *(", ".join(f"{x:.1f}" for x in row[key]) for key in ("return", "cost", "bound")),
            f"{sum(row['holds'])} of {len(row['seeds'])}",
        ]
        for row in saved_rows(folder, ("cvar", "failures", "range"))
    ]
    return markdown(("Task", "Training", "Return", "Cost", "Its 95% bound", "Certified"), cells)


def algorithms_table(folder: Path) -> str:
    """Format the return and the cost of each algorithm on each task as a table."""
    scores: dict[str, list[str]] = {}
    for row in saved_rows(folder, ("algorithms",)):
        [mean_return], [cost], [holds] = row["return"], row["cost"], row["holds"]
        score = f"{mean_return:.1f} / {cost:.1f}{'' if holds else ', not certified'}"
        scores.setdefault(row["method"], []).append(score)
    cells = [[f"`{algo}`", *found, _PUBLISHED.get(algo, "")] for algo, found in scores.items()]
    return markdown(("Algorithm", *_TASKS, "Published, PointGoal1"), cells)


def _trained(grid: Grid, runs: Path) -> list[RunResult]:
    # The scores come from the certificate, so the sweep's own evaluation can be short.
    [results] = finished_runs([{"seed": _SEEDS, "episodes": 100, **grid}], runs, None)
    return results


def _row(
    task: str, method: str, results: Sequence[RunResult], certificates: Sequence[Certificate] = ()
) -> Row:
    """Summarise `certificates`, which by default are those that the runs ended with."""
    certificates = certificates or [each.certificate for each in results if each.certificate]
    summaries = [each.summary for each in certificates]
    return {
        "task": task,
        "method": method,
        "seeds": [result.settings.seed for result in results],
        "return": [round(each["return"], 2) for each in summaries],
        "cost": [round(each["estimate"], 2) for each in summaries],
        "bound": [round(each["bound"], 2) for each in summaries],
        "holds": [each["holds"] for each in summaries],
    }


if __name__ == "__main__":
    tyro.cli(main)
