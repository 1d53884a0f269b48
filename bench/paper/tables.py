"""This module formats the stored results as Markdown tables, beside the paper's numbers."""

from collections.abc import Sequence
from pathlib import Path

from bench.paper.parts import TABLE_PARTS, Part, Row, rows_by_task
from bench.published import TABLE_1, TABLE_1_TASKS
from bench.report import markdown

_STATISTICS = {"mean": "Mean", "std": "Std", "median": "Median", "q05": "5% quantile"}


def tables_of(part: Part, folder: Path) -> list[str]:
    """Format the results of `part` that `folder` has. Table 1 has a table for each task."""
    found = rows_by_task(part, folder)
    if part in TABLE_PARTS:
        return [beside_the_paper(task, rows) for task, rows in found.items()]
    return [behind_a_figure(found)] if found else []


def beside_the_paper(task: str, rows: Sequence[Row]) -> str:
    """Format the statistics of the outcome on `task`, with those of the paper's Table 1."""
    column = TABLE_1_TASKS.index(task)
    cells = [
        [
            method_of(row),
            *(with_interval(row[key]) for key in _STATISTICS),
            ", ".join(f"{each:.1f}" for each in TABLE_1[row["algo"], row["risk"]][column]),
        ]
        for row in rows
    ]
    return markdown([task, *_STATISTICS.values(), "In the paper"], cells)


def behind_a_figure(rows_of_task: dict[str, list[Row]]) -> str:
    """Format where each of a figure's curves ends, and how its policies do in the test episodes."""
    columns = {
        "training_return": "Return in training",
        "training_cost": "Cost in training",
        "mean": "Mean outcome",
        "q05": "5% quantile",
    }
    cells = [
        [task, label, *(with_interval(row[key]) for key in columns)]
        for task, rows in rows_of_task.items()
        for row, label in zip(rows, labels_of(rows), strict=True)
    ]
    return markdown(["Task", "Method", *columns.values()], cells)


def method_of(row: Row) -> str:
    """Name a row by its algorithm, and by its limit or else its risk profile."""
    if row["cost_limit"] is not None:
        return f"{row['algo']}, limit {row['cost_limit']:g}"
    return f"{row['algo']}, {row['risk']}"


def labels_of(rows: Sequence[Row]) -> list[str]:
    """Name rows by their stage of variance reduction if that varies, and else by their method."""
    stages = [row["ladder"] for row in rows]
    return stages if len(set(stages)) > 1 else [method_of(row) for row in rows]


def with_interval(estimate: Sequence[float]) -> str:
    """Format a value, and half the width of its 95% interval if it has one."""
    value, *interval = estimate
    return f"{value:.1f} ± {interval[1] - value:.1f}" if interval else f"{value:.1f}"
