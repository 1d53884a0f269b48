"""Plays a sweep's policies in Safety-Gymnasium."""

import csv
import math
from pathlib import Path

import numpy as np
import tyro

import fastc3po
from bench.paper.runs import PAPER_RESULTS, PENALTY, RUNS, finished_sweeps
from bench.paper.summary import PRINTED, Row, name, scored
from bench.parity.checks import Z_95, standard_error
from bench.report import save
from fastc3po.study.records import Record
from fastc3po.study.report.comparison import Variant
from fastc3po.study.statistics import Floats
from fastc3po.worlds.engines import REFERENCE
from fastc3po_envs.reference.client import reference_python


def main(
    files: tuple[Path, ...],
    /,
    tasks: tuple[str, ...] = (),
    episodes: int = 200,
    runs: Path = RUNS,
    out: Path = PAPER_RESULTS,
) -> None:
    """Finish each sweep, and set its scores in the reference beside its own.

    Args:
        files: sweep files, such as those in bench/paper.
        tasks: short names. By default, all that the files name.
        episodes: of each variant. Its seeds share them, and each plays other layouts.
        runs: holds a folder for each sweep, whose runs and episodes are reused.
        out: the folder for the result files.
    """
    reference_python()  # Fail before the training, not after it.
    for part, variants in finished_sweeps(files, tasks, runs):
        rows = [_compare(variant, episodes) for variant in variants]
        save(f"{part}-reference", "cpu", rows, out, (*PRINTED, "fall", "margin"))


def play(record: Record, episodes: int) -> tuple[Floats, Floats]:
    """Returns and costs, each [episodes]. They are slow to get, so the run's folder keeps them."""
    table = record.path / f"reference-{record.step}-{episodes}.csv"
    if not table.exists():
        run = fastc3po.Run(record.path)
        run.evaluate(episodes, engine=REFERENCE, seed=record.settings.seed, episodes_out=table)
    rows = csv.DictReader(table.read_text().splitlines())
    returns, costs = np.array([(row["return"], row["cost"]) for row in rows], np.float64).T
    return returns, costs


def _compare(variant: Variant, episodes: int) -> Row:
    """`margin` is the 95% sampling error of the mean outcome's `fall`, for these policies."""
    each = math.ceil(episodes / len(variant.records))
    returns, costs = zip(*(play(record, each) for record in variant.records), strict=True)
    theirs = np.concatenate(returns) - PENALTY * np.concatenate(costs)
    # Our seeds share their layouts, so they are averaged before the error is taken.
    ours = np.mean([scores.outcomes(PENALTY) for scores in variant.scores], axis=0)
    return {
        **name(variant),
        **scored(variant, returns, costs),
        "fall": ours.mean() - theirs.mean(),
        "margin": Z_95 * np.hypot(standard_error(ours), standard_error(theirs)),
    }


if __name__ == "__main__":
    tyro.cli(main)
