"""This module says which sweep files make each part of the paper, and reads their results."""

import json
from pathlib import Path
from typing import Any, Literal

from bench.published import TABLE_1_TASKS

Part = Literal["table-1", "figure-2", "figures-3-to-5", "figure-6", "figure-7", "own-settings"]
Row = dict[str, Any]  # one variant of a sweep on one task, over all of its seeds

SWEEPS = Path(__file__).parent / "sweeps"
PARTS: dict[Part, tuple[str, ...]] = {
    "table-1": ("table-1", "table-1-ppo"),
    "figure-2": ("figure-2",),
    "figures-3-to-5": ("risk-averse", "unconstrained"),
    "figure-6": ("risk-averse", "lagrangian"),
    "figure-7": ("figure-7",),
    "own-settings": ("own-settings", "own-settings-ppo"),
}
TABLE_PARTS: tuple[Part, ...] = ("table-1", "own-settings")  # The others are figures.
# The paper's own hyperparameters take about 40 minutes for each run.
DEFAULT_PARTS = tuple(part for part in PARTS if part != "own-settings")


def stored_rows(sweep: str, task: str, folder: Path) -> list[Row]:
    """Read any rows of `sweep` on `task` from `folder`, and prefer results from a GPU."""
    files = sorted(folder.glob(f"{sweep}-{task}-*.json"))
    return json.loads(files[-1].read_text())["rows"] if files else []


def rows_by_task(part: Part, folder: Path) -> dict[str, list[Row]]:
    """Read the rows of `part`, for each task on which all of its sweeps have results."""
    found = {}
    for task in TABLE_1_TASKS:
        sweeps = [stored_rows(sweep, task, folder) for sweep in PARTS[part]]
        if all(sweeps):
            found[task] = [row for rows in sweeps for row in rows]
    return found
