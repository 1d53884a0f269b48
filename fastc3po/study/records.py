"""Finds run folders, and reads what a report needs from each."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.runs.config_file import read_config
from fastc3po.runs.folder import RunFolder
from fastc3po.study.scores import Scores, read_scores
from fastc3po.study.statistics import Floats

MAX_RUNS = 10_000

# Runs that differ only by these are repeats of one experiment.
_INCIDENTAL = ("seed", "device", "compile", "eval_every", "eval_episodes", "tensorboard")


class Curves(NamedTuple):
    """Each is [I], by iteration, and NaN where nothing was logged."""

    steps: Floats
    returns: Floats
    costs: Floats
    entropy: Floats


@dataclass(frozen=True, eq=False)
class Record:
    path: Path
    task: dict[str, Any]  # flat, with keys such as "name" and "hazards.count"
    settings: Settings
    physics_revision: int
    curves: Curves
    scores: Scores | None

    @property
    def step(self) -> int:
        return int(self.curves.steps[-1])

    @property
    def finished(self) -> bool:
        return self.step >= self.settings.steps

    def evaluated_on(self, episodes: int) -> bool:
        return self.scores is not None and len(self.scores.returns) == episodes

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that make a variant."""
        return {key: value for key, value in vars(self.settings).items() if key not in _INCIDENTAL}


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """The run folders among and below `paths`, each once."""
    if not paths:
        raise InputError("Name a run or a folder of runs, as in: fastc3po report runs")
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give a run, or a folder that holds runs.")
        if not (runs := _runs_below(path)):
            raise InputError(f"There is no run in {path} or below it.")
        found = {run.resolve(): run for run in runs} | found
    if len(found) > MAX_RUNS:
        raise InputError(f"A report takes at most {MAX_RUNS:,} runs, and these are {len(found):,}.")
    return sorted(found.values())


def read_record(path: Path) -> Record:
    folder = RunFolder(path)
    revision = int(folder.read_record()["physics_revision"])
    config = read_config(folder.config)
    task = _flatten((config.task or config.complete_task()).to_dict())
    task["python_functions"] = config.python_functions
    curves = _read_curves(folder.metrics)
    settings, step = Settings(**config.settings), int(curves.steps[-1])
    # A policy from part of the way would drag down its variant's statistics.
    scores = read_scores(path, step) if step >= settings.steps else None
    return Record(path, task, settings, revision, curves, scores)


def _runs_below(root: Path) -> list[Path]:
    runs, visited = [], set()
    for name, subfolders, _ in os.walk(root, followlinks=True):
        path = Path(name)
        if path.resolve() in visited:  # a link may lead back up
            subfolders.clear()
        elif RunFolder(path).record.exists():
            runs.append(path)
            subfolders.clear()
        subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
        visited.add(path.resolve())
    return runs


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _read_curves(path: Path) -> Curves:
    rows: list[list[float]] = []
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    for number, line in enumerate(lines, 1):
        try:
            rows += [_read_row(json.loads(line))] if line.strip() else []
        except (ValueError, KeyError, TypeError):
            if line.endswith(b"\n"):  # or else training was still writing it
                raise InputError(f"{path} is damaged at line {number}.") from None
    if not rows:
        raise InputError(f"{path} holds no iteration yet.")
    return Curves(*np.array(rows).T)


def _read_row(metrics: dict[str, Any]) -> list[float]:
    if not 0 < (step := float(metrics["step"])) < np.inf:
        raise ValueError("Steps are positive.")
    names = ("return_estimate", "cost_estimate", "entropy")
    return [step, *(float(metrics.get(name, np.nan)) for name in names)]
