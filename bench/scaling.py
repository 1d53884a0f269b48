"""Time and memory against the number of worlds and of steps, as a table and a plot."""

import os
from pathlib import Path
from typing import Any, Literal

import tyro
from matplotlib.figure import Figure

from bench.report import RESULTS, in_new_process, peak_memory_mb, save
from bench.simulator import speed, start
from fastc3po_envs import Task, load_task

_WORLDS = {"cpu": (64, 640, 6400, 64_000), "cuda": (1024, 10_240, 102_400)}
_STEPS = 100
_LONGER = (1000, 10_000)  # Whole episodes, since the first steps of one have the fewest contacts.


def main(
    device: Literal["cpu", "cuda"] = "cpu",
    engines: tuple[str, ...] = ("lite", "mjx"),
    task: str = "PointGoal1",
    out: Path = RESULTS,
) -> None:
    """Time 100 random steps at each size, then one episode and ten at the smallest.

    Args:
        device: where the worlds run.
        engines: the physics.
        task: a short name.
        out: the folder for the result file and the plot.
    """
    os.environ["JAX_PLATFORMS"] = device
    rows = []
    for engine in engines:
        for count in _WORLDS[device][: None if engine == "lite" else 3]:
            print(engine, count, flush=True)
            lengths = (_STEPS, *_LONGER) if count == _WORLDS[device][0] else (_STEPS,)
            rows += in_new_process(_measure, load_task(task), engine, count, lengths)
    save("scaling", device, rows, out)

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    for engine in engines:
        own = [row for row in rows if (row["engine"], row["steps"]) == (engine, _STEPS)]
        axes.loglog(*([row[key] for row in own] for key in ("worlds", "per_s")), "o-", label=engine)
    axes.set(xlabel="Worlds", ylabel="Steps per second", title=f"{task} on {device}")
    axes.legend()
    figure.savefig(out / f"scaling-{device}.png", dpi=110)


def _measure(task: Task, engine: str, count: int, lengths: tuple[int, ...]) -> list[dict[str, Any]]:
    worlds, _ = start(task, engine, count)
    facts = {"task": task.name, "engine": engine, "worlds": count}
    return [
        facts | {"steps": steps, "per_s": speed(worlds, steps), "peak_mb": peak_memory_mb()}
        for steps in lengths
    ]


if __name__ == "__main__":
    tyro.cli(main)
