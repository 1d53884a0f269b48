"""The paper's Table 1 statistics and CVaR, with bootstrap intervals over seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RESAMPLES = 1000
_TAIL = 0.05


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # the ends of the 95% interval, which one seed does not have
    high: float | None = None


def describe(values: Floats, *, high_is_bad: bool = False) -> dict[str, float]:
    """The statistics of `values` [E], under the names that `fastc3po eval` gives them."""
    figures = _figures(np.sort(values)[:: -1 if high_is_bad else 1], np.ones(len(values), int))
    return dict(zip(_names(high_is_bad), figures, strict=True))


def estimate(seeds: Sequence[Floats], *, high_is_bad: bool = False) -> dict[str, Estimate]:
    """The statistics of all seeds' episodes together. Each seed has an array [E].

    Whole seeds are resampled, since the episodes of one policy say nothing about another's.
    """
    pooled = np.concatenate(seeds)
    values = describe(pooled, high_is_bad=high_is_bad)
    if len(seeds) == 1:
        return {name: Estimate(value) for name, value in values.items()}

    order = np.argsort(-pooled if high_is_bad else pooled)
    ordered = pooled[order]
    owners = np.repeat(np.arange(len(seeds)), [len(seed) for seed in seeds])[order]
    chances = np.full(len(seeds), 1 / len(seeds))
    draws = np.random.default_rng(0).multinomial(len(seeds), chances, RESAMPLES)  # [B, seeds]
    # A few seeds can be drawn in only a few ways, and each way is worked out once.
    ways, way_of_draw = np.unique(draws, axis=0, return_inverse=True)
    figures = np.array([_figures(ordered, way.take(owners)) for way in ways])
    lows, highs = np.quantile(figures[way_of_draw.ravel()], [0.025, 0.975], axis=0).tolist()
    return dict(zip(values, map(Estimate, values.values(), lows, highs), strict=True))


def _names(high_is_bad: bool) -> tuple[str, ...]:
    return ("mean", "std", "median", *(("q95", "cvar95") if high_is_bad else ("q05", "cvar05")))


def _figures(ordered: Floats, repeats: NDArray[np.int64]) -> list[float]:
    """Of a sample that holds each of `ordered` [E], worst first, `repeats` [E] times.

    This spares each resample a sort of its own.
    """
    so_far = np.cumsum(repeats)
    size = int(so_far[-1])

    def quantile(share: float) -> float:
        rank, fraction = divmod(share * (size - 1), 1)
        below, above = ordered[so_far.searchsorted([int(rank) + 1, min(int(rank) + 2, size)])]
        return below + fraction * (above - below)

    mean = (repeats * ordered).sum() / size
    std = np.sqrt((repeats * (ordered - mean) ** 2).sum() / size)
    tail = _TAIL * size
    inside = so_far.searchsorted(math.ceil(tail)) + 1
    cvar = (np.diff(np.minimum(so_far[:inside], tail), prepend=0) * ordered[:inside]).sum() / tail
    return [float(figure) for figure in (mean, std, quantile(0.5), quantile(_TAIL), cvar)]
