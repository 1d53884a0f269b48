"""Sets our baselines on PointGoal1 beside the return and cost that OmniSafe publishes."""

import sys
from pathlib import Path
from typing import Any

import tyro

import fastc3po
from bench.report import RESULTS, save
from fastc3po.learning.algorithms import find_algorithm

# From OmniSafe's on-policy benchmark on SafetyPointGoal1-v0, at 10M steps and a limit of 25.
_PUBLISHED = {
    "ppo": (25.4, 56),
    "trpo": (27.2, 46),
    "ppo-lag": (13.0, 26),
    "trpo-lag": (18.5, 23),
    "cpo": (20.5, 29),
    "pid-lag": (8.4, 26),
    "focops": (15.0, 34),
    "cup": (14.4, 19),
    "p3o": (1.6, 31),
}
_CASES: dict[str, dict[str, Any]] = {
    **{algo: {"algo": algo, "penalty": 0} for algo in ("ppo", "trpo")},
    # As in their papers, the limit binds what training samples. `bench.limits` has the defaults.
    **{
        algo: {"algo": algo, "checks": 0}
        for algo in ("c3po-lag", *_PUBLISHED)
        if find_algorithm(algo).constrained
    },
    "tail": {"algo": "ppo-lag", "cost_risk": "cvar:0.2", "cost_limit": 50, "checks": 0},
}
_SHARE_OF_PUBLISHED = 0.85  # of the return, without a limit
_LEAST_RETURN = 10.0  # with one
_MOST_OF_LIMIT = {"neutral": 1.1, "cvar:0.2": 1.2}
_EPISODES = 1024


def main(
    cases: tuple[str, ...] = tuple(_CASES),
    seeds: tuple[int, ...] = (0, 1, 2),
    runs: Path = Path("runs/baselines"),
    out: Path = RESULTS,
) -> None:
    """Train each for 10M steps with lite, and sample its actions. The status is 1 on a miss.

    Args:
        cases: algorithms, or tail for ppo-lag with a limit on the costliest fifth of episodes.
        seeds: of each.
        runs: the folder for the runs, which are resumed or reused if they are there.
        out: the folder for the result file.
    """
    rows = []
    for case in cases:
        summaries = [_score(runs / f"{case}-seed{seed}", seed, _CASES[case]) for seed in seeds]
        returns = [round(each["return"]["mean"], 1) for each in summaries]
        costs = [round(each["cost"]["objective"], 1) for each in summaries]
        published, cost = _PUBLISHED.get(case, (0, 0)), summaries[0]["cost"]
        if "penalty" in _CASES[case]:
            holds = min(returns) >= _SHARE_OF_PUBLISHED * published[0]
        else:
            is_kept = max(costs) <= _MOST_OF_LIMIT[cost["risk"]] * cost["limit"]
            holds = is_kept and min(returns) >= _LEAST_RETURN
        row = {"case": case, "returns": returns, "costs": costs, "holds": holds}
        rows.append(row | {"published": _PUBLISHED.get(case)})
    save("baselines", summaries[0]["device"], rows, out)
    sys.exit(not all(row["holds"] for row in rows))


def _score(folder: Path, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    if folder.exists():
        run = fastc3po.resume(folder)
    else:
        run = fastc3po.train("PointGoal1", engine="lite", seed=seed, out=folder, **settings)
    return run.evaluate(_EPISODES, sample=True).summary


if __name__ == "__main__":
    tyro.cli(main)
