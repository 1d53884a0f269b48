"""Sets our baselines on PointGoal1 beside the return and cost that OmniSafe publishes."""

import sys
from pathlib import Path
from statistics import mean
from typing import Any

import tyro

from bench.report import RESULTS, save
from bench.runs import finished_run
from fastc3po.learning.algorithms import find_algorithm

# From OmniSafe's on-policy benchmark on SafetyPointGoal1-v0, at 10M steps and a limit of 25.
_PUBLISHED = {
    "ppo": (25.4, 56),
    "trpo": (27.2, 46),
    "ppo-lag": (13.0, 26),
    "trpo-lag": (18.5, 23),
    "cpo": (20.5, 29),
}
_SHARE_OF_PUBLISHED = 0.85
_LEAST_RETURN = 13.0  # Of c3po-lag, which OmniSafe lacks.
_MOST_COST = 30.0  # Of a Lagrangian learner.
_EPISODES = 1024


def main(
    seeds: tuple[int, ...] = (0, 1), runs: Path = Path("runs/baselines"), out: Path = RESULTS
) -> None:
    """Train each for 10M steps with lite, and sample its actions. The status is 1 on a miss.

    Args:
        seeds: of each algorithm. The last also runs c3po-lag in 4,096 worlds.
        runs: the folder for the runs, which are resumed or reused if they are there.
        out: the folder for the result file.
    """
    cases = [(algo, None, seeds) for algo in (*_PUBLISHED, "c3po-lag")]
    rows = []
    for algo, worlds, chosen in [*cases, ("c3po-lag", 4096, seeds[-1:])]:
        summaries = [score(runs, algo, seed, worlds) for seed in chosen]
        row: dict[str, Any] = {"algo": algo, "worlds": worlds or "default"}
        for name in ("return", "cost"):
            means = [summary[name]["mean"] for summary in summaries]
            row |= {name: mean(means), f"{name}s": [round(each, 1) for each in means]}
        rows.append(row | _judge(algo, row["return"], max(row["costs"])))
    save("baselines", summaries[0]["device"], rows, out)
    sys.exit(not all(row["holds"] for row in rows))


def score(runs: Path, algo: str, seed: int, worlds: int | None = None) -> dict[str, Any]:
    folder = runs / f"{algo}-{worlds or 'default'}-seed{seed}"
    settings = {"algo": algo, "seed": seed, "worlds": worlds, "penalty": 0, "engine": "lite"}
    if find_algorithm(algo).constrained:  # as the published ones keep their limit
        settings["limit_rule"] = "paper"
    if find_algorithm(algo).pricing:
        settings["multiplier_lr"] = 0.05
    run = finished_run(folder, "PointGoal1", steps="10M", **settings)
    return run.evaluate(_EPISODES, sample=True).summary


def _judge(algo: str, mean_return: float, highest_cost: float) -> dict[str, Any]:
    safe = not find_algorithm(algo).pricing or highest_cost <= _MOST_COST
    if algo not in _PUBLISHED:
        return {"holds": safe and mean_return >= _LEAST_RETURN}
    their_return, their_cost = _PUBLISHED[algo]
    holds = safe and mean_return >= _SHARE_OF_PUBLISHED * their_return
    return {"published_return": their_return, "published_cost": their_cost, "holds": holds}


if __name__ == "__main__":
    tyro.cli(main)
