"""From each step's gain to outcomes, their weights by rank, and per-step utilities."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastc3po.risk import Profile
from fastc3po_kernels import rank_weights


class Ranking(NamedTuple):
    outcomes: Tensor  # [N] the sum over each window, across resets, or over each episode
    weights: Tensor  # [N] of mean 1 by the paper's rule


def rank(gains: Tensor, profile: Profile, estimator: str, tail: float) -> Ranking:
    """Weigh the columns of `gains` [T, N] by the rank of their sums."""
    outcomes = gains.sum(0)
    if estimator == "exact":
        return Ranking(outcomes, _like(outcomes, profile._exact_weights(_host(outcomes), tail)))
    if profile._linear:
        table = _fixed_table(profile, len(outcomes), tail, outcomes.device)
    else:
        table = _like(outcomes, profile._table(_host(outcomes), tail))
    return Ranking(outcomes, rank_weights(outcomes, table))


def step_utilities(gains: Tensor, profile: Profile) -> Tensor:
    """[T, N]: u(the sum so far) - u(the sum before), from `gains` [T, N]."""
    if profile._linear:
        return gains
    sums = np.cumsum(np.pad(_host(gains), ((1, 0), (0, 0))), axis=0)
    return _like(gains, np.diff(profile.utility(sums, sums[-1]), axis=0))


def above_baseline(outcomes: Tensor, profile: Profile) -> Tensor:
    """[N]: u(outcome) - u(the mean outcome), from `outcomes` [N]."""
    values = _host(outcomes)
    utilities = profile.utility(np.r_[values, values.mean()], values)
    return _like(outcomes, utilities[:-1] - utilities[-1])


def ranking_metrics(ranking: Ranking, profile: Profile) -> dict[str, float]:
    outcomes, weights = _host(torch.stack(list(ranking)))
    _, repeats = np.unique(outcomes, return_counts=True)
    return {
        "window_objective": profile.statistic(outcomes),
        "tied_share": float(repeats[repeats > 1].sum() / len(outcomes)),
        "effective_windows": float(weights.sum() ** 2 / (np.square(weights).sum() or 1)),
    }


@lru_cache(maxsize=1)
def _fixed_table(profile: Profile, count: int, tail: float, device: torch.device) -> Tensor:
    return torch.tensor(profile.weights(count, tail), dtype=torch.float32, device=device)


def _host(tensor: Tensor) -> NDArray[np.float64]:
    return tensor.double().cpu().numpy()


def _like(model: Tensor, array: NDArray[np.float64]) -> Tensor:
    return torch.tensor(array, dtype=model.dtype, device=model.device)
