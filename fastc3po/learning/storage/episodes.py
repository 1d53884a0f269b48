"""Follows episodes across windows, for the row and the cost estimate."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.errors import TrainingError
from fastc3po.learning.context import LogRow, Metrics
from fastc3po.learning.storage.window import Window
from fastc3po.state import State

# Divergence is frequent beyond this share of episodes, once it is more than a few of them.
FREQUENT_SHARE = 0.05
FREQUENT_COUNT = 10


class Progress(NamedTuple):
    """Where each step of a window leaves its episode. Each is [T, N]."""

    reward: Tensor  # so far
    cost: Tensor  # so far
    steps: Tensor  # so far
    ends_whole: Tensor  # bool: it ends an episode that was not cut short by the stagger


class EpisodeTracker:
    """`record` works on the device, and `conclude` finishes its metrics on the host."""

    def __init__(
        self, count: int, limit: int, fixed_length: bool, device: torch.device, hold: int = 1
    ) -> None:
        """An episode has at most `limit` of the simulator's steps, and an action `hold`."""
        self._limit, self._fixed_length, self._hold = limit, fixed_length, hold
        self._sums = torch.zeros(3, count, device=device)  # reward, cost and steps so far
        self._whole = torch.zeros(count, dtype=torch.bool, device=device)
        self._history = torch.tensor([limit, 0, 0, 0], dtype=torch.float64, device=device)
        self.mean_length, self._measured, self._total_cost, self._recent_divergences = self._history

    def restart(self, staggered: bool) -> None:
        """Every world was reset. Staggered first episodes are short, and are not counted."""
        self._sums.zero_()
        self._whole.fill_(not staggered)

    def progress(self, window: Window) -> Progress:
        """Ask before `follow` or `record` takes `window`."""
        ended = window.terminated | window.truncated
        totals = torch.nn.functional.pad(_gains(window).cumsum(1), (0, 0, 1, 0))
        times = torch.arange(1, len(ended) + 1, device=ended.device)[:, None]
        # How many of the window's steps came before this step's episode.
        before = torch.nn.functional.pad((times * ended).cummax(0).values[:-1], (0, 0, 1, 0))
        since = totals[:, 1:] - totals.gather(1, before.expand(3, -1, -1))
        reward, cost, steps = since + self._sums[:, None] * (before == 0)
        return Progress(reward, cost, steps, ended & (self._whole | (before > 0)))

    def follow(self, window: Window) -> None:
        """Keep up with a window that is no part of training."""
        self._finish_episodes(_gains(window), window.terminated | window.truncated)

    def record(self, window: Window, penalty: float) -> Metrics:
        gains = _gains(window)
        episodes, means = self._finish_episodes(gains, window.terminated | window.truncated)
        reward, cost, length = means
        metrics = {"episodes": episodes, "episode_length": length}
        metrics |= _labelled("episode_{}", reward, cost, penalty)

        reward, cost, live = gains.sum((1, 2))
        scale = self.mean_length / live
        metrics |= _labelled("{}_estimate", scale * reward, scale * cost, penalty)
        diverged, span = window.diverged.sum(), len(window.reward) * self._hold / self._limit
        # Fading over one episode's length, so that a long healthy past cannot hide a burst.
        self._recent_divergences.mul_(math.exp(-span)).add_(diverged)
        return metrics | {
            "total_cost": self._total_cost.add_(cost).clone(),
            "diverged": diverged,
            "dropped_contacts": window.dropped_contacts.sum(),
            "recent_divergences": self._recent_divergences.clone(),
            "recent_episodes": torch.full_like(live, len(self._whole) * max(1, span)),
        }

    def conclude(self, row: LogRow, steps_so_far: int) -> LogRow:
        """`row` as they are logged. Stops training when worlds keep diverging."""
        row = dict(row)
        diverged, episodes = row.pop("recent_divergences"), row.pop("recent_episodes")
        require_rare_divergence(round(diverged), episodes)
        row["cost_rate"] = row.pop("total_cost") / steps_so_far
        if row["episodes"]:
            return row
        return {name: value for name, value in row.items() if not name.startswith("episode_")}

    def state(self) -> State:
        return {"sums": self._sums, "whole": self._whole, "history": self._history}

    def _finish_episodes(self, gains: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """How many whole episodes [] ended in it, and their mean reward, cost and length [3]."""
        ends, earlier_ends = ended.sum(0), ended.cumsum(0) - ended.long()
        unfinished, finishes = earlier_ends == ends, ends > 0
        counted = ~unfinished & (self._whole | (earlier_ends > 0))
        earlier = (self._sums * (finishes & self._whole)).double().sum(1)
        sums = (gains * counted).sum((1, 2)) + earlier
        episodes = ends.sum() - (finishes & ~self._whole).sum()
        self._sums.masked_fill_(finishes, 0).add_((gains * unfinished).sum(1))
        self._whole |= finishes
        means = sums / episodes.clamp(min=1)
        if not self._fixed_length:  # keep the length at that of about each world's last episode
            most = episodes.clamp(min=len(self._whole))
            self._measured.copy_(torch.minimum(self._measured + episodes, most))
            self.mean_length.lerp_(means[2], episodes / self._measured.clamp(min=1))
        return episodes, means


def require_rare_divergence(diverged: int, episodes: float) -> None:
    if diverged > max(FREQUENT_COUNT, FREQUENT_SHARE * episodes):
        raise TrainingError(
            f"The simulation diverged {diverged:,} times in the span of {episodes:,.0f} episodes, "
            "which would bias every figure. Check the task's masses, sizes and friction, and that "
            "its own reward or cost function stays finite."
        )


def _gains(window: Window) -> Tensor:
    """[3, T, N]: each step's reward and cost, and the simulator's steps in it."""
    return torch.stack([window.reward, window.cost, window.steps]).double()


def _labelled(label: str, reward: Tensor, cost: Tensor, penalty: float) -> Metrics:
    metrics = {"return": reward, "cost": cost, "outcome": reward - penalty * cost}
    return {label.format(name): value for name, value in metrics.items()}
