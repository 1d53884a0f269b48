"""Figures about episodes, which are read from the device once an iteration."""

import math

import torch
from torch import Tensor

from fastc3po.errors import TrainingError
from fastc3po.learning.rollout import Window
from fastc3po.state import State

Metrics = dict[str, float]

# Divergence is frequent beyond this share of episodes, once it is more than a few of them.
FREQUENT_SHARE = 0.05
FREQUENT_COUNT = 10


class EpisodeTracker:
    """Follows episodes across windows, and stops training when worlds keep diverging."""

    def __init__(self, count: int, limit: int, fixed_length: bool, device: torch.device) -> None:
        self._limit, self._fixed_length = limit, fixed_length
        self._sums = torch.zeros(3, count, device=device)  # reward, cost and steps so far
        self._whole = torch.zeros(count, dtype=torch.bool, device=device)
        self.mean_length = float(limit)
        self._measured = self._total_cost = self._recent_divergences = 0.0

    def restart(self, staggered: bool) -> None:
        """Every world was reset. Staggered first episodes are short, and are not counted."""
        self._sums = torch.zeros_like(self._sums)
        self._whole = torch.full_like(self._whole, not staggered)

    def record(self, window: Window, penalty: float, steps_so_far: int) -> Metrics:
        steps = torch.ones_like(window.reward) if window.live is None else window.live.float()
        gains = torch.stack([window.reward, window.cost, steps], dim=1)  # [T, 3, N]
        finished = self._finish_episodes(gains, window)
        metrics: Metrics = {"episodes": finished.shape[1]}
        if metrics["episodes"]:
            reward, cost, metrics["episode_length"] = finished.mean(1).tolist()
            metrics |= _labelled("episode_{}", reward, cost, penalty)
            self._measure(metrics["episode_length"], finished.shape[1])
        reward, cost, live = gains.double().sum((0, 2)).tolist()
        scale = self.mean_length / live
        metrics |= _labelled("{}_estimate", scale * reward, scale * cost, penalty)
        self._total_cost += cost
        metrics["cost_rate"] = self._total_cost / steps_so_far
        metrics["diverged"] = int(window.diverged.sum())
        metrics["dropped_contacts"] = int(window.dropped_contacts.sum())
        self._watch_divergence(metrics["diverged"], *window.diverged.shape)
        return metrics

    def state(self) -> State:
        history = [self.mean_length, self._measured, self._total_cost, self._recent_divergences]
        return {
            "sums": self._sums,
            "whole": self._whole,
            "history": torch.tensor(history, dtype=torch.float64),
        }

    def restore(self, state: State) -> None:
        self._sums = state["sums"].to(self._sums).view_as(self._sums)
        self._whole = state["whole"].to(self._whole)
        history = state["history"].tolist()
        self.mean_length, self._measured, self._total_cost, self._recent_divergences = history

    def _finish_episodes(self, gains: Tensor, window: Window) -> Tensor:
        """[3, E]: the reward, cost and length of each whole episode that ended in the window."""
        sums, counted = [], []
        for gain, ended in zip(gains, window.terminated | window.truncated, strict=True):
            sums.append(self._sums + gain)
            counted.append(ended & self._whole)
            self._sums = sums[-1].masked_fill(ended, 0)
            self._whole = self._whole | ended
        return torch.stack(sums, dim=1)[:, torch.stack(counted)]

    def _measure(self, length: float, episodes: int) -> None:
        """Keep `mean_length` at that of about the last episode of each world."""
        if not self._fixed_length:
            self._measured = min(self._measured + episodes, max(episodes, len(self._whole)))
            self.mean_length += episodes / self._measured * (length - self.mean_length)

    def _watch_divergence(self, diverged: float, length: int, count: int) -> None:
        # Fading over one episode's length, so that a long healthy past cannot hide a burst.
        self._recent_divergences *= math.exp(-length / self._limit)
        self._recent_divergences += diverged
        episodes = count * max(1, length / self._limit)
        require_rare_divergence(round(self._recent_divergences), episodes)


def require_rare_divergence(diverged: int, episodes: float) -> None:
    if diverged > max(FREQUENT_COUNT, FREQUENT_SHARE * episodes):
        raise TrainingError(
            f"The simulation diverged {diverged:,} times in the span of {episodes:,.0f} episodes, "
            "which would bias every figure. Check the task's masses, sizes and friction, and that "
            "its own reward or cost function stays finite."
        )


def _labelled(label: str, reward: float, cost: float, penalty: float) -> Metrics:
    figures = {"return": reward, "cost": cost, "outcome": reward - penalty * cost}
    return {label.format(name): value for name, value in figures.items()}
