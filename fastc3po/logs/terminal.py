"""This module formats what training prints: its opening lines, and its progress."""

from collections import Counter, deque
from pathlib import Path
from statistics import fmean
from typing import Any

from fastc3po.config.readers import as_flag
from fastc3po.config.settings import Settings
from fastc3po.learning.agent import Agent
from fastc3po.learning.context import LogRow, metric_name
from fastc3po.resolve.relevance import unused_settings
from fastc3po.risk.limits import TOTAL
from fastc3po.safety.candidates import penalty_range_of
from fastc3po.worlds.training_task import TrainingTask


def announcement(task: TrainingTask, agent: Agent, facts: dict[str, Any], folder: Path) -> str:
    """Say what will be trained, and with which device, engine and kernels."""
    settings = agent.context.settings
    if settings.outcome == "window":
        batch = f"{settings.worlds:,} windows of {settings.window_steps:,} steps"
    elif settings.may_join_episodes and settings.least_batch:
        batch = f"at least {settings.worlds:,} whole episodes and {settings.least_batch:,} steps"
    else:
        batch = f"{settings.worlds:,} whole episodes"
    if settings.action_repeat > 1:
        batch += f", with an action repeat of {settings.action_repeat}"
    penalty = f"{settings.penalty:g}"
    if penalty_range_of(agent.policy):
        penalty = settings.penalty_range.replace(",", " to ") or "in a range that follows the limit"
    limit = ""
    if agent.context.algorithm.constrained:
        limit = f", cost limit {as_flag(settings.cost_limit)}"
        if settings.cost_risk != "neutral":
            limit += f" on its {as_flag(settings.cost_risk)}"
    processes = f" in {facts['processes']} processes" if facts["processes"] > 1 else ""
    lines = [
        f"Training {task.name} with {settings.algo}, risk {settings.risk}, penalty "
        f"{penalty}{limit}: {settings.total_steps:,} steps, in batches of {batch}",
        f"Device {facts['device']}{processes}, engine {settings.engine}, "
        f"kernels {facts['kernels']}, folder {folder}",
        f"Path: {facts['path']}",
    ]
    if settings.ease_in and "ease_in" not in unused_settings(settings):
        lines.append(
            f"The penalty and the risk profile warm up from {settings.ease_in / 2:.0%} to "
            f"{settings.ease_in:.0%} of the run."
        )
    if task.is_builtin:
        lines.append("Compiling what is not yet in the cache; later runs reuse the result.")
    return "\n".join(lines)


class StatusLine:
    """Shows return and cost over the last few iterations, and the simulator's faults so far."""

    def __init__(self, settings: Settings) -> None:
        self._limits = settings.limits
        self._recent: deque[LogRow] = deque(maxlen=5)
        self._faults: Counter[str] = Counter()

    def after(self, metrics: LogRow) -> str:
        """Take in an iteration's `metrics`, and return the line's text."""
        self._recent.append(metrics)
        for fault in ("diverged", "dropped_contacts"):
            self._faults[fault.replace("_", " ")] += int(metrics[fault])
        parts = [f"{name} {self._mean(f'{name}_estimate'):.1f}" for name in ("return", "cost")]
        for limit in self._limits:
            cost, share = (metric_name(x, limit) for x in ("cost_estimate", "share_over_limit"))
            if limit.name != TOTAL and cost in metrics:
                parts.append(f"{limit.name} {self._mean(cost):.3g}")
            if share in metrics:
                parts.append(f"over {limit.level:g} in {100 * self._mean(share):.3g}% of episodes")
        parts[-1] += " (sampled, estimated)"
        if "multiplier" in metrics:
            parts.append(f"multiplier {metrics['multiplier']:.2f}")
        parts += [f"{name} {count:,}" for name, count in self._faults.items() if count]
        return "  ".join(parts)

    def _mean(self, metric: str) -> float:
        return fmean(row[metric] for row in self._recent)
