"""The figures of an iteration, read from the device once its work is done."""

import math

import numpy as np
import torch
from torch import Tensor

from fastc3po.advantage import Ranking
from fastc3po.checkpoint import State
from fastc3po.errors import TrainingError
from fastc3po.risk import Profile
from fastc3po.rollout import Window

Metrics = dict[str, float]

# Divergence is frequent beyond this share of episodes, once it is more than a few of them.
FREQUENT_SHARE = 0.05
FREQUENT_COUNT = 10


class EpisodeTracker:
    """Follows episodes across windows, and stops training when worlds keep diverging."""

    def __init__(self, count: int, episode_steps: int, device: torch.device) -> None:
        self._episode_steps = episode_steps
        self._sums = torch.zeros(2, count, device=device)  # reward and cost so far
        self._whole = torch.zeros(count, dtype=torch.bool, device=device)  # the first is staggered
        self._recent_divergences = 0.0

    def record(self, window: Window, penalty: float) -> Metrics:
        gains = torch.stack([window.reward, window.cost], dim=1)  # [T, 2, N]
        finished = self._finish_episodes(gains, window)
        metrics: Metrics = {"episodes": finished.shape[1]}
        metrics |= _labelled("{}_estimate", gains.mean((0, 2)) * self._episode_steps, penalty)
        if metrics["episodes"]:
            metrics |= _labelled("episode_{}", finished.mean(1), penalty)
        metrics["diverged"] = int(window.diverged.sum())
        metrics["dropped_contacts"] = int(window.dropped_contacts.sum())
        self._watch_divergence(metrics["diverged"], *window.diverged.shape)
        return metrics

    def state(self) -> State:
        recent = torch.tensor(self._recent_divergences, dtype=torch.float64)
        return {"sums": self._sums, "whole": self._whole, "recent_divergences": recent}

    def restore(self, state: State) -> None:
        self._sums.copy_(state["sums"])
        self._whole.copy_(state["whole"])
        self._recent_divergences = state["recent_divergences"].item()

    def _finish_episodes(self, gains: Tensor, window: Window) -> Tensor:
        """[2, E]: the reward and cost of each whole episode that ended in the window."""
        sums, counted = [], []
        for gain, ended in zip(gains, window.terminated | window.truncated, strict=True):
            sums.append(self._sums + gain)
            counted.append(ended & self._whole)
            self._sums = sums[-1].masked_fill(ended, 0)
            self._whole = self._whole | ended
        return torch.stack(sums, dim=1)[:, torch.stack(counted)]

    def _watch_divergence(self, diverged: float, length: int, count: int) -> None:
        # Fading over one episode's length, so that a long healthy past cannot hide a burst.
        self._recent_divergences *= math.exp(-length / self._episode_steps)
        self._recent_divergences += diverged
        episodes = count * max(1, length / self._episode_steps)
        require_rare_divergence(round(self._recent_divergences), episodes)


def require_rare_divergence(diverged: int, episodes: float) -> None:
    if diverged > max(FREQUENT_COUNT, FREQUENT_SHARE * episodes):
        raise TrainingError(
            f"The simulation diverged {diverged:,} times in the span of {episodes:,.0f} episodes, "
            "which would bias every figure. Check the task's masses, sizes and friction, and that "
            "its own reward or cost function stays finite."
        )


def ranking_metrics(ranking: Ranking, profile: Profile) -> Metrics:
    outcomes, weights = torch.stack(list(ranking)).double().cpu().numpy()
    _, repeats = np.unique(outcomes, return_counts=True)
    return {
        "window_objective": profile.statistic(outcomes),
        "tied_share": float(repeats[repeats > 1].sum() / len(outcomes)),
        "effective_windows": float(weights.sum() ** 2 / np.square(weights).sum()),
    }


def _labelled(label: str, reward_and_cost: Tensor, penalty: float) -> Metrics:
    reward, cost = reward_and_cost.tolist()
    figures = {"return": reward, "cost": cost, "outcome": reward - penalty * cost}
    return {label.format(name): value for name, value in figures.items()}
