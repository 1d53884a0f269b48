"""What every profile derives from its w and u: weights by rank, J, and J's true gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastc3po.errors import InputError

Floats = NDArray[np.float64]


class Profile(ABC):
    """How much each rank of outcome counts. `str(profile)` is its form for `--risk`."""

    @abstractmethod
    def distortion(self, p: ArrayLike) -> Floats:
        """w(p), which rises from w(0) = 0 to w(1) = 1."""

    def utility(self, values: ArrayLike, outcomes: ArrayLike) -> Floats:
        """u(values). A reference point that follows the batch takes it from `outcomes` [N]."""
        return np.asarray(values, dtype=np.float64)

    def weights(self, count: int, tail: float = 0.0) -> Floats:
        """[count] increments of w, of mean 1, for outcomes sorted worst first.

        Where w is infinitely steep at an end, it is made linear within `tail` of that end, so
        that one outcome in thousands cannot own an update.
        """
        return increments(self.distortion, count, tail)

    def statistic(self, outcomes: ArrayLike) -> float:
        """J of a sample of outcomes [N], under the true w."""
        outcomes = np.sort(np.asarray(outcomes, dtype=np.float64), axis=None)
        if not outcomes.size:
            raise InputError("The statistic of a risk profile needs at least one outcome.")
        return float(np.mean(self.utility(outcomes, outcomes) * self._table(outcomes, 0.0)))

    # The rest serves the learner, and is no part of the public interface.

    @property
    def _linear(self) -> bool:
        """Whether u(r) = r, so that the weights by rank are the same for every batch."""
        return True

    def _over(self, share: float) -> "Profile":
        """This profile for outcomes that span `share` of an episode."""
        return self

    def _gain_weights(self, count: int, tail: float) -> Floats:
        """[count] in place of `weights` where the utility is not negative."""
        return self.weights(count, tail)

    def _table(self, outcomes: Floats, tail: float) -> Floats:
        """[N] weights for this batch of `outcomes` [N], worst first."""
        losses = np.sort(self.utility(outcomes, outcomes)) < 0
        count = len(outcomes)
        return np.where(losses, self.weights(count, tail), self._gain_weights(count, tail))

    def _exact_weights(self, outcomes: Floats, tail: float) -> Floats:
        """[N] (ψ(R) - ψ(b)) / (u(R) - u(b)), with ψ = ∫ u′ w′(F) and b the mean outcome."""
        count, utilities = len(outcomes), self.utility(outcomes, outcomes)
        baseline = self.utility([outcomes.mean()], outcomes)
        ordered = np.sort(utilities)
        # ψ is piecewise linear in u. It bends at each outcome, and where losses turn to gains.
        knots = np.unique(np.r_[ordered, np.clip(0, ordered[0], ordered[-1])])
        below = np.searchsorted(ordered, knots[:-1], side="right")
        loss, gain = self.weights(count, tail), self._gain_weights(count, tail)
        slopes = np.where(
            knots[:-1] < 0, loss[below - 1] + loss[below], gain[below - 1] + gain[below]
        )
        psi = np.r_[0, np.cumsum(np.diff(knots) * slopes / 2)]
        rise = np.interp(utilities, knots, psi) - np.interp(baseline, knots, psi)
        gaps = utilities - baseline
        level = np.abs(gaps) <= 1e-9 * np.abs(ordered).max()
        weights = rise / np.where(level, 1, gaps)
        if level.any():  # the ratio's limit is w′
            weights[level] = self._table(outcomes, tail)[level[np.argsort(utilities)]].mean()
        return weights


def increments(w: Callable[[ArrayLike], Floats], count: int, tail: float) -> Floats:
    """[count] values of N (w(i/N) - w((i-1)/N)), with w linear within `tail` of a steep end."""
    p = np.arange(count + 1) / count
    values = w(p)
    for end, (low, high) in enumerate([(0.0, tail), (1 - tail, 1.0)]):
        if tail and _steep(w, end):
            chord = np.interp(p, [low, high], w([low, high]))
            values = np.where((low < p) & (p < high), chord, values)
    return count * np.maximum(np.diff(values), 0)


def _steep(w: Callable[[ArrayLike], Floats], end: int) -> bool:
    """Whether w's slope keeps growing on the way to `end`, which is 0 or 1."""
    distances = np.array([1e-9, 1e-6])
    nearer, near = np.abs(w(np.abs(end - distances)) - w([end])) / distances
    return bool(nearer > 1.01 * max(near, 1))
