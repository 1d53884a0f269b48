"""Reproduce Table 1 and Figures 1 to 7 of the C3PO paper, with today's defaults."""

from pathlib import Path

import tyro

from bench.paper import figures, tables
from bench.paper.measure import measure
from bench.paper.parts import DEFAULT_PARTS, PARTS, Part
from bench.published import TABLE_1_TASKS
from bench.report import DOCS, RESULTS


def main(
    parts: tuple[Part, ...] = DEFAULT_PARTS,
    tasks: tuple[str, ...] = TABLE_1_TASKS,
    ray: str | None = None,
    runs: Path = Path("runs/paper"),
    out: Path = RESULTS / "paper",
    pictures: Path = DOCS / "paper",
) -> None:
    """Train the sweeps behind `parts`. Then print their tables, and draw each figure with results.

    Args:
        parts: what to train. With none, it prints and draws all that is stored.
        tasks: any of the paper's three. A sweep trains those of them that its file names.
        ray: the address of a cluster.
        runs: the folder for the runs, which are resumed or reused.
        out: the folder for the result files.
        pictures: the folder for the figures.
    """
    if unknown := set(tasks) - set(TABLE_1_TASKS):
        raise SystemExit(f"The paper has {', '.join(TABLE_1_TASKS)}, and no {unknown.pop()}.")
    for sweep in dict.fromkeys(sweep for part in parts for sweep in PARTS[part]):
        measure(sweep, tasks, runs, out, ray)
    for part in parts or PARTS:
        print(f"\n{part}:", *tables.tables_of(part, out), sep="\n\n")
    for file in figures.draw_all(out, pictures):
        print(f"Wrote {file}")


if __name__ == "__main__":
    tyro.cli(main)
