"""Risk profiles: a distortion w of the outcomes' distribution F, and its J = ∫ r d w(F(r))."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from fastc3po.errors import InputError

__all__ = ["CVaR", "Neutral", "Profile", "Wang"]

_Floats = NDArray[np.float64]


class Profile(ABC):
    """How much each rank of outcome counts. `str(profile)` is its form for `--risk`."""

    @abstractmethod
    def distortion(self, p: ArrayLike) -> _Floats:
        """w(p), which rises from w(0) = 0 to w(1) = 1."""

    def weights(self, count: int, tail: float = 0.0) -> _Floats:
        """[count] weights of mean 1, for outcomes sorted worst first.

        Where w is infinitely steep at an end, it is made linear within `tail` of that end, so
        that one outcome in thousands cannot own an update.
        """
        return count * np.diff(self._bounded_distortion(np.arange(count + 1) / count, tail))

    def statistic(self, outcomes: ArrayLike) -> float:
        """J of a sample of outcomes [N], under the true w."""
        ordered = np.sort(np.asarray(outcomes, dtype=np.float64), axis=None)
        if not ordered.size:
            raise InputError("The statistic of a risk profile needs at least one outcome.")
        return float(np.mean(ordered * self.weights(ordered.size)))

    def _bounded_distortion(self, p: _Floats, tail: float) -> _Floats:
        return self.distortion(p)


@dataclass(frozen=True)
class Neutral(Profile):
    """w(p) = p: J is the mean."""

    def distortion(self, p: ArrayLike) -> _Floats:
        return np.asarray(p, dtype=np.float64)

    def weights(self, count: int, tail: float = 0.0) -> _Floats:
        return np.ones(count)  # exactly 1, which differences of i / count are not

    def __str__(self) -> str:
        return "neutral"


@dataclass(frozen=True)
class Wang(Profile):
    """w(p) = Φ(Φ⁻¹(p) + eta): cautious for eta > 0, and bold for eta < 0."""

    eta: float

    def __post_init__(self) -> None:
        if not -10 <= self.eta <= 10:
            raise InputError(f"Wang's eta must be from -10 to 10, as in wang:0.75, not {self.eta}.")

    def distortion(self, p: ArrayLike) -> _Floats:
        return ndtr(ndtri(np.asarray(p, dtype=np.float64)) + self.eta)

    def _bounded_distortion(self, p: _Floats, tail: float) -> _Floats:
        if tail == 0:
            return self.distortion(p)
        low, high = (0.0, tail) if self.eta > 0 else (1 - tail, 1.0)
        chord = np.interp(p, [low, high], self.distortion([low, high]))
        return np.where((low < p) & (p < high), chord, self.distortion(p))

    def __str__(self) -> str:
        return f"wang:{self.eta}"


@dataclass(frozen=True)
class CVaR(Profile):
    """w(p) = min(p / alpha, 1): J is the mean of the worst `alpha` share of outcomes."""

    alpha: float

    def __post_init__(self) -> None:
        if not 0 < self.alpha <= 1:
            raise InputError(
                f"CVaR's alpha must be above 0 and at most 1, as in cvar:0.1, not {self.alpha}."
            )

    def distortion(self, p: ArrayLike) -> _Floats:
        return np.minimum(np.asarray(p, dtype=np.float64), self.alpha) / self.alpha

    def __str__(self) -> str:
        return f"cvar:{self.alpha}"


def parse(text: str) -> Profile:
    """The profile that `--risk` names."""
    name, colon, argument = (part.strip() for part in text.lower().partition(":"))
    if name == "neutral" and not colon:
        return Neutral()
    try:
        parameter = float(argument)
    except ValueError:
        parameter = math.nan
    family = {"wang": Wang, "cvar": CVaR}.get(name)
    if family is None or math.isnan(parameter):
        raise InputError(
            f"Cannot read the risk profile {text!r}. "
            "Write neutral, wang:ETA (such as wang:0.75) or cvar:ALPHA (such as cvar:0.1)."
        )
    return family(parameter)
