"""Carries out sweeps, and keeps a small result file for each of their tasks."""

from pathlib import Path

import tyro

from bench.paper.runs import PAPER_RESULTS, RUNS, finished_sweeps
from bench.paper.summary import PRINTED, summarise
from bench.report import save
from fastc3po.runs.store.folder import RunFolder


def main(
    files: tuple[Path, ...],
    /,
    tasks: tuple[str, ...] = (),
    runs: Path = RUNS,
    out: Path = PAPER_RESULTS,
) -> None:
    """Train and evaluate each sweep's runs, and write the statistics of its variants.

    Args:
        files: sweep files, such as those in bench/paper.
        tasks: short names. By default, all that the files name.
        runs: holds a folder for each sweep, whose runs are resumed or reused.
        out: the folder for the result files.
    """
    for part, variants in finished_sweeps(files, tasks, runs):
        device = RunFolder(variants[0].records[0].path).read_record()["device"]
        save(part, device, [summarise(variant) for variant in variants], out, PRINTED)


if __name__ == "__main__":
    tyro.cli(main)
