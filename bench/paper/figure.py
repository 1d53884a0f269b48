"""Draws the training curves that result files keep."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bench.paper.summary import Row

_PANELS = {"outcome_curves": "Outcome, sampled actions", "entropy_curves": "Entropy, nats"}


def main(results: tuple[Path, ...], /, out: Path) -> None:
    """Give each task a column, and each variant its mean over seeds, shaded by their range.

    Args:
        results: files from `python -m bench.paper`.
        out: the image.
    """
    tasks: dict[str, dict[str, Row]] = defaultdict(dict)
    for file in results:
        for row in json.loads(file.read_text())["rows"]:
            sweep = file.stem.rpartition(f"-{row['task']}")[0]
            tasks[row["task"]][f"{sweep}: {row['variant']}"] = row
    labels = list(dict.fromkeys(label for rows in tasks.values() for label in rows))

    figure = Figure(figsize=(1 + 3.5 * len(tasks), 5.5), layout="constrained")
    grid = figure.subplots(len(_PANELS), len(tasks), sharex="col", squeeze=False)
    lines = {}
    for column, (task, rows) in zip(grid.T, tasks.items(), strict=True):
        for axes, (key, title) in zip(column, _PANELS.items(), strict=True):
            for label, row in rows.items():
                curves, colour = np.array(row[key]), f"C{labels.index(label)}"  # [seeds, P]
                steps = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1] * row["steps"]
                [lines[label]] = axes.plot(steps, curves.mean(0), color=colour)
                axes.fill_between(steps, curves.min(0), curves.max(0), fc=colour, alpha=0.2)
            axes.set_ylabel(title)
        column[0].set_title(task)
        column[-1].set_xlabel("Steps")
        column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(tasks), fontsize=9)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
