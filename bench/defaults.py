"""Score the defaults over tasks, numbers of worlds and numbers of steps, on several seeds."""

from pathlib import Path
from typing import Any

import numpy as np
import tyro

import fastc3po
from bench.report import RESULTS, save
from bench.sweeps import device_of, finished_runs
from fastc3po.runs.store.folder import RunFolder
from fastc3po.study.results import RunResult

_SEEDS, _MORE_SEEDS = [21, 22, 23], [21, 22, 23, 24, 25]  # No default was tuned on these.
_ROWS: dict[str, dict[str, Any]] = {
    "PointButton2": {"task": "PointButton2"},
    "4096-worlds": {"task": "PointButton2", "worlds": 4096},
    "16384-worlds": {"task": "PointButton2", "worlds": 16_384},
    "CarGoal2": {"task": "CarGoal2"},
    "CarButton2": {"task": "CarButton2"},
    "PointPush2": {"task": "PointPush2"},
    "limit": {"task": "PointButton2", "cost_limit": 25, "seed": _MORE_SEEDS},
    "50M-steps": {"task": "PointButton2", "cost_limit": 25, "steps": "50M"},
}


def main(
    rows: tuple[str, ...] = tuple(_ROWS),
    runs: Path = Path("runs/defaults"),
    out: Path = RESULTS / "defaults",
) -> None:
    """Train each row, evaluate it on 1,000 episodes, and write a result file for it.

    Args:
        rows: their names.
        runs: the folder for the runs, which are resumed or reused.
        out: the folder for the result files.
    """
    if unknown := set(rows) - set(_ROWS):
        raise SystemExit(f"There is no row {unknown.pop()}. Choose from: {', '.join(_ROWS)}.")
    for name in rows:
        [records] = finished_runs([{"seed": _SEEDS} | _ROWS[name]], runs / name, None)
        save(name, device_of(records[0]), [*map(_scores, records)], out)


def _scores(record: RunResult) -> dict[str, Any]:
    assert record.scores
    run, found = fastc3po.Run(record.path), {"seed": record.settings.seed}
    if certificate := run.certificate:
        evaluated = RunFolder(record.path).read_record()["evaluation_episodes"]
        keys = ("verdict", "return", "estimate", "bound", "episodes", "attempt", "earlier_step")
        share = evaluated * run.stored.task.episode_steps / record.step
        return found | {key: certificate.summary[key] for key in keys} | {"evaluation_share": share}
    outcomes = record.scores.outcomes(record.settings.penalty)
    jumps = run.evaluate(100, progress=False).summary["action_jumps"]
    return found | {"outcome": outcomes.mean(), "q05": np.quantile(outcomes, 0.05), "jumps": jumps}


if __name__ == "__main__":
    tyro.cli(main)
