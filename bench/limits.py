"""Trains under a cost limit, and records what each run's own certificate says."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import tyro

import fastc3po
from bench.report import RESULTS, save
from fastc3po.config.settings import ALGORITHMS, FOR_A_LIMIT
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.process import claim_process

_BASELINES = [x for x in ALGORITHMS if find_algorithm(x).constrained and x != FOR_A_LIMIT]
_TAIL = {"cost_risk": "cvar:0.1"}
_CAUTIOUS = _TAIL | {"risk": "wang:0.75"}
# Each case's task, its other settings, and the least mean return over its seeds.
_CASES: dict[str, tuple[str, dict[str, Any], float]] = {
    "PointGoal1": ("PointGoal1", {}, 26),
    "PointGoal2": ("PointGoal2", {}, 21),
    "PointButton2": ("PointButton2", {}, 20),
    "CarGoal2": ("CarGoal2", {}, 22),
    "PointPush1": ("PointPush1", {}, 9),
    "PointGoal1-tail": ("PointGoal1", _TAIL, 24),
    "PointGoal2-tail": ("PointGoal2", _TAIL, 14),
    "PointGoal1-tail-cautious": ("PointGoal1", _CAUTIOUS, 24),
    "PointGoal2-tail-cautious": ("PointGoal2", _CAUTIOUS, 14),
    **{
        f"{task}-{algo}": (task, {"algo": algo}, least)
        for task, least in {"PointGoal1": 22, "PointGoal2": 0}.items()
        for algo in _BASELINES
    },
}


def main(
    cases: tuple[str, ...] = tuple(_CASES),
    seeds: tuple[int, ...] = (0, 1, 2),
    runs: Path = Path("runs/limits"),
    out: Path = RESULTS,
) -> None:
    """Train each with its defaults at a limit of 25. The status is 1 on a miss.

    Args:
        cases: a task alone, with -tail or -tail-cautious, or with a dash and an algorithm.
        seeds: of each.
        runs: the folder for the runs. Those that are there already are reported, and not repeated.
        out: the folder for the result file.
    """
    claim_process()
    for case in cases:
        for seed in seeds:
            if not (timing := runs / case / f"seed-{seed}.json").exists():
                began, (task, settings, _) = time.monotonic(), _CASES[case]
                fastc3po.train(
                    task, cost_limit=25, seed=seed, out=timing.with_suffix(""), **settings
                )
                timing.write_text(json.dumps(round(time.monotonic() - began)))
    rows = [_row(case, found) for case in _CASES if (found := sorted(runs.glob(f"{case}/*.json")))]
    save("limits", "cpu", rows, out)
    sys.exit(not all(row["holds"] for row in rows))


def _row(case: str, timings: list[Path]) -> dict[str, Any]:
    runs = [fastc3po.Run(each.with_suffix("")) for each in timings]
    found = [(run.certificate or run.certify()).summary for run in runs]
    returns, costs, bounds = (
        [round(x[key], 1) for x in found] for key in ("return", "estimate", "bound")
    )
    is_enough = sum(returns) / len(returns) >= _CASES[case][2]
    return {
        "case": case,
        "seeds": [run.stored.settings.seed for run in runs],
        "steps": runs[0].stored.settings.steps,
        "returns": returns,
        "costs": costs,
        "bounds": bounds,
        "seconds": [json.loads(each.read_text()) for each in timings],
        "holds": is_enough and all(each["holds"] for each in found),
    }


if __name__ == "__main__":
    tyro.cli(main)
