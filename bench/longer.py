"""Measure what more steps buy under a cost limit: on one hard task, and on the Velocity tasks."""

from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from bench.leaderboard import LIMIT, Row, row_of
from bench.published import BEST
from bench.report import DOCS, RESULTS, markdown, save, saved_rows
from bench.sweeps import Grid, device_of, finished_runs

HARD_TASK = "PointButton2"
TASKS = (HARD_TASK, *(task for task in BEST if task.endswith("Velocity")))


def main(
    tasks: tuple[str, ...] = TASKS,
    seeds: tuple[int, ...] = (81, 82, 83),
    ray: str | None = None,
    runs: Path = Path("runs/longer"),
    out: Path = RESULTS / "longer",
    picture: Path = DOCS / "steps.png",
) -> None:
    """Train with the defaults and other `--steps`, and then print and draw all results in `out`.

    Args:
        tasks: short names. With none, it only prints and draws.
        seeds: a Velocity task uses only the first.
        ray: the address of a cluster.
        runs: the folder for the runs, which are resumed or reused.
        out: the folder for the result files.
        picture: the file for the hard task's figure.
    """
    if unknown := set(tasks) - set(TASKS):
        raise SystemExit(f"This benchmark has {', '.join(TASKS)}, and no {unknown.pop()}.")
    for task in tasks:
        found = finished_runs(grids_of(task, seeds), runs, ray)
        rows = [row_of(task, results) for results in found]
        save(task, device_of(found[0][0]), rows, out, ("task", "steps", "return", "minutes"))
    print(table(out))
    if rows := saved_rows(out, [HARD_TASK]):
        draw(rows).savefig(picture, dpi=90)


def grids_of(task: str, seeds: tuple[int, ...]) -> list[Grid]:
    """Make a sweep grid for each length of run."""
    shared = {"task": task, "cost_limit": LIMIT}
    if task != HARD_TASK:
        return [shared | {"steps": "10M", "seed": seeds[0], "episodes": 32}]
    lengths = ("3M", "10M", "30M", "100M")
    return [shared | {"steps": steps, "seed": list(seeds), "engine": "lite"} for steps in lengths]


def table(folder: Path) -> str:
    """Format the result files in `folder` as a Markdown table."""
    cells = [
        [
            row["task"],
            f"{row['steps'] / 1e6:.0f}M",
            ", ".join(f"{each:.1f}" for each in row["return"]),
            f"{sum(row['holds'])} of {len(row['seeds'])}",
            f"{np.mean(row['minutes']):.1f}",
        ]
        for row in saved_rows(folder, TASKS)
    ]
    return markdown(("Task", "Steps", "Return of each seed", "Certified", "Minutes"), cells)


def draw(rows: list[Row]) -> Figure:
    """Draw the return of each seed and their mean, against the steps and the seconds of a run."""
    returns = np.array([row["return"] for row in rows])
    lengths = {
        "Millions of steps": [row["steps"] / 1e6 for row in rows],
        "Seconds, with the certificate": [60 * np.mean(row["minutes"]) for row in rows],
    }
    figure = Figure(figsize=(7.6, 3), layout="constrained")
    for axes, (label, values) in zip(figure.subplots(1, 2), lengths.items(), strict=True):
        axes.plot(values, returns.mean(1), label="mean")
        axes.plot(np.repeat(values, returns.shape[1]), returns.ravel(), "k.", label="one seed")
        axes.axhline(BEST[HARD_TASK].mean_return, color="grey", ls="--", label="best published")
        axes.set(xscale="log", xlabel=label, ylabel="Return", ylim=(0, None))
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small", loc="center right")
    figure.suptitle(f"{HARD_TASK}, with a cost limit of {LIMIT}")
    return figure


if __name__ == "__main__":
    tyro.cli(main)
