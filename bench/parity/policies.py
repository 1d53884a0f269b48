"""Trains a policy here, and runs it in both simulators."""

import sys
from pathlib import Path

import numpy as np
import tyro

import fastc3po
from bench.parity.checks import Z_95, Row, standard_error
from bench.report import RESULTS, save
from fastc3po_envs.reference.client import reference_python

_STEPS = 3_000_000
_EPISODES = {"mjx": 256, "safety-gymnasium": 128}


def main(
    tasks: tuple[str, ...] = ("PointButton2", "CarGoal2"),
    runs: Path = Path("runs/parity"),
    out: Path = RESULTS,
) -> None:
    """Measure the trained-policy row of the parity table. The status is 1 if it does not hold.

    Args:
        tasks: short names.
        runs: the folder for the runs, which are resumed or reused if they are there.
        out: the folder for the result file.
    """
    reference_python()  # Fail before the training, not after it.
    rows = []
    for task in tasks:
        folder = runs / task
        if not folder.exists():
            fastc3po.train(task, steps=_STEPS, out=folder)
        run = fastc3po.Run(folder)
        run = run if run.finished else fastc3po.resume(folder)
        ours, theirs = (run.evaluate(count, engine=name) for name, count in _EPISODES.items())
        print(ours, theirs, sep="\n\n")
        rows.append({"task": task, **compare(ours, theirs)})
    save("parity-policies", ours.summary["device"], rows, out)
    sys.exit(not all(row["holds"] for row in rows))


def compare(ours: fastc3po.Evaluation, theirs: fastc3po.Evaluation) -> Row:
    """`margin` is the 95% sampling error of the fall in the mean outcome."""
    row: Row = {}
    for side, evaluation in (("ours", ours), ("reference", theirs)):
        for measure in ("return", "cost", "outcome"):
            row[f"{side}_{measure}"] = evaluation.summary[measure]["mean"]
        row[f"{side}_q05"] = evaluation.summary["outcome"]["q05"]
    margin = Z_95 * np.hypot(*(standard_error(e.episodes["outcome"]) for e in (ours, theirs)))
    fall = row["ours_outcome"] - row["reference_outcome"]
    allowed = max(0.1 * abs(row["ours_outcome"]), 1.0)
    return row | {"margin": margin, "holds": fall <= allowed + margin}


if __name__ == "__main__":
    tyro.cli(main)
