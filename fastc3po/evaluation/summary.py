"""This module summarises the return, cost and outcome of whole episodes."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from fastc3po.config.settings import Settings
from fastc3po.evaluation.evaluator import Columns, named_costs
from fastc3po.evaluation.play import JUMPS, OBSERVED
from fastc3po.risk import CVaR
from fastc3po.risk.custom import Unstored
from fastc3po.risk.limits import Limit
from fastc3po.risk.profile import Floats
from fastc3po.worlds.training_task import TrainingTask


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Holds what `Run.evaluate` measured. It prints as a table."""

    summary: dict[str, Any]  # the object that `fastc3po eval --json` prints
    episodes: Columns  # the columns of `--episodes-out`, each [episodes]

    def __repr__(self) -> str:
        summary, cost = self.summary, self.summary["cost"]
        table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in ("mean", "std", "median", "worst 5%: quantile", "worst 5%: mean"):
            table.add_column(heading, justify="right")
        for name, tail in (("return", "05"), ("cost", "95"), ("outcome", "05")):
            keys = ("mean", "std", "median", f"q{tail}", f"cvar{tail}")
            table.add_row(name, *(f"{summary[name][key]:.2f}" for key in keys))
        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(table)
        sources = "".join(f"; {name} {mean:.2f}" for name, mean in cost["by_source"].items())
        for entry in cost["limits"]:
            limit = Limit(entry["limit"], entry["risk"], entry["name"])
            if limit != Limit(limit.level):
                sources += (
                    f".\nThe limit of {limit.level:g} applies to the {limit.subject}, which is "
                    f"{entry['objective']:.2f}"
                )
        over = "a limit" if cost["limit"] is None else f"the limit of {cost['limit']:g}"
        objective = "not stored" if summary["objective"] is None else f"{summary['objective']:.2f}"
        jumps, at = "", ""
        if summary.get("acting_penalty") is not None:
            at = f" at a penalty of {summary['acting_penalty']:.3g}"
        if (share := summary["action_jumps"]) is not None:
            jumps = f"Some action jumps by over half its range in {share:.1%} of steps.\n"
        return (
            f"{summary['task']} after {summary['step']:,} training steps: "
            f"{summary['episodes']:,} episodes, "
            f"{'sampled' if summary['sampled'] else 'deterministic'} actions{at}, engine "
            f"{summary['engine']}, device {summary['device']}, seed {summary['seed']}\n"
            f"{text.getvalue()}"
            f"Outcome is return - {summary['penalty']:g} × cost. "
            f"Its value under the risk profile {summary['risk']} is {objective}.\n"
            f"Cost: {cost['share_free']:.1%} of episodes free of it, "
            f"{cost['share_over_limit']:.1%} over {over}{sources}\n"
            f"{jumps}Diverged episodes: {summary['diverged']:,}. "
            f"Dropped contacts: {summary['dropped_contacts']:,}."
        )


def summarise(
    sums: Columns,
    task: TrainingTask,
    settings: Settings,
    limits: Sequence[Limit],
    context: dict[str, Any],
) -> Evaluation:
    """Summarise the episodes' `sums`. The `context` says what was played, and joins the summary."""
    sums = {name: column for name, column in sums.items() if name != OBSERVED}
    reward, cost, jumps = sums["return"], sums["cost"], sums.pop(JUMPS)
    changes = max(1, (sums["length"] - 1).sum())  # An episode's first action follows none.
    outcome = reward - settings.penalty * cost
    objective = None if isinstance(settings.risk, Unstored) else settings.risk.statistic(outcome)
    summary = {
        "task": task.name,
        **context,
        "episodes": len(outcome),
        "penalty": settings.penalty,
        "risk": str(settings.risk),
        "objective": objective,
        "return": describe(reward),
        "cost": {
            **describe(cost, high_is_bad=True),
            "by_source": {name: float(sums[name].mean()) for name in task.cost_sources},
            "share_free": float(np.mean(cost == 0)),
            **_against_limits(sums, task, limits),
        },
        "outcome": describe(outcome),
        "action_jumps": None if task.spaces.choices else float(jumps.sum() / changes),
        "diverged": int(sums["diverged"].sum()),
        "dropped_contacts": int(sums["dropped_contacts"].sum()),
    }
    leading = {"episode": np.arange(len(outcome)), "return": reward, "cost": cost}
    return Evaluation(summary, {**leading, "outcome": outcome, **sums})


def _against_limits(sums: Columns, task: TrainingTask, limits: Sequence[Limit]) -> dict[str, Any]:
    """Compare the episodes' costs with each limit."""
    entries: list[dict[str, Any]] = []
    is_over_any = np.zeros(len(sums["cost"]), bool)
    for limit in limits:
        costs = named_costs(sums, task, limit.name)
        is_over_any |= costs > limit.level
        entries.append(
            {"name": limit.name, "limit": limit.level, "risk": limit.risk}
            | {"mean": float(costs.mean()), "objective": limit.statistic(costs)}
            | {"share_over_limit": float(np.mean(costs > limit.level))}
        )
    only = entries[0] if len(entries) == 1 else {}
    figures = {key: only.get(key) for key in ("limit", "risk", "objective")}
    return {"share_over_limit": float(is_over_any.mean()), **figures, "limits": entries}


def episodes_as_csv(evaluation: Evaluation) -> str:
    """Return a CSV table with a row for each episode."""
    text = io.StringIO()
    rows = zip(*(column.tolist() for column in evaluation.episodes.values()), strict=True)
    csv.writer(text).writerows([list(evaluation.episodes), *rows])
    return text.getvalue()


def describe(values: Floats, *, high_is_bad: bool = False) -> dict[str, float]:
    """Compute the mean, std, median and worst 5% of `values` [E]."""
    statistics = {"mean": values.mean(), "std": values.std(), "median": np.median(values)}
    if high_is_bad:
        statistics["q95"] = np.quantile(values, 0.95)
        statistics["cvar95"] = 0.0 - CVaR(0.05).statistic(-values)  # A bare minus gives -0.0.
    else:
        statistics["q05"] = np.quantile(values, 0.05)
        statistics["cvar05"] = CVaR(0.05).statistic(values)
    return {name: float(value) for name, value in statistics.items()}
