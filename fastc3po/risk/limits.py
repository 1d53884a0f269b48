"""A limit on the cost of episodes, and upper confidence bounds on what it binds.

Throughout, `costs` [E] are of independent episodes, and `most` is the most that one can cost, or
None where that is unknown.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastc3po.risk.families import CVaR
from fastc3po.risk.profile import Floats

CONFIDENCE = 0.95
_USUAL_EPISODES, _USUAL_LOWNESS = 4000, 40  # the second is the worst cost over the limit
_FEW_EPISODES = 400
# In standard errors, so that about 1 in 100 certificates fails by chance. A tail's edge adds noise.
_SAFETY = {"neutral": 2.3, "cvar": 2.8, "chance": 2.3}
_MOST_STAKED = 0.9  # of a bettor's wealth, so that one episode of the worst cost leaves some


@dataclass(frozen=True)
class Limit:
    level: float
    risk: str = "neutral"  # or cvar:ALPHA, or chance:ALPHA

    @property
    def kind(self) -> str:
        return self.risk.partition(":")[0]

    @property
    def share(self) -> float:
        """Of episodes: the costliest ones whose mean is limited, or those that may be over."""
        return float(self.risk.partition(":")[2] or 1)

    @property
    def subject(self) -> str:
        """In words, what `statistic` is."""
        return {
            "neutral": "mean cost",
            "cvar": f"mean cost of the costliest {100 * self.share:g}% of episodes",
            "chance": f"cost that {100 * self.share:g}% of episodes exceed",
        }[self.kind]

    def episodes(self, most: float | None, few: bool = False) -> int:
        """Enough for a bound within about a tenth of the limit, or if `few` within a third."""
        least, in_tail = (_FEW_EPISODES,) * 2 if few else (_USUAL_EPISODES, 1000)
        if self.kind == "chance":
            return max(least, math.ceil(in_tail / 5 / self.share))
        # To rule out a rare episode of the worst cost takes more, the lower the limit is.
        lowness = min(max((most or 0) / (_USUAL_LOWNESS * self.level or 1), 1), 3)
        return math.ceil(lowness * max(least, in_tail / self.share))

    def statistic(self, costs: Floats) -> float:
        """What must be at most the level."""
        if self.kind == "chance":
            return _exceeded_by(self.share, costs)
        if self.kind == "cvar":
            return 0.0 - CVaR(self.share).statistic(-costs)  # a bare minus would give -0.0
        return float(costs.mean())

    def bound(
        self, costs: Floats, pilot: Floats, most: float | None, confidence: float = CONFIDENCE
    ) -> float:
        """On the statistic, or for a chance on the share of episodes over the level.

        Its free choices are made from the other episodes in `pilot`.
        """
        if self.kind == "chance":
            return _clopper_pearson(int((costs > self.level).sum()), len(costs), confidence)
        if not np.isfinite(costs).all():
            return math.inf
        pilot = pilot[np.isfinite(pilot)] if np.isfinite(pilot).any() else np.zeros(1)
        return self._bet(costs, pilot, most, len(costs), confidence)

    def is_kept_by(self, bound: float) -> bool:
        return bound <= (self.share if self.kind == "chance" else self.level)

    def least_level(
        self, costs: Floats, most: float | None, measured: int, certified: int
    ) -> float:
        """The level that a certificate of `certified` episodes would almost surely bear out.

        It allows for the error of a sample of `measured` episodes like `costs`.
        """
        scatter = _SAFETY[self.kind] * math.sqrt(1 / measured + 1 / certified)
        if self.kind == "chance":
            from scipy.stats import binom

            # The most that may be over, for the Clopper-Pearson bound to hold.
            allowed = max(binom.ppf(1 - CONFIDENCE, certified, self.share) - 1, 0) / certified
            return _exceeded_by(
                max(allowed - scatter * math.sqrt(allowed * (1 - allowed)), 0), costs
            )
        if not np.isfinite(costs).all():
            return math.inf
        bound = self._bet(costs, costs, most, certified, CONFIDENCE)
        return bound + scatter * float(self._terms(costs, self._edge(costs)).std())

    def _edge(self, pilot: Floats) -> float:
        return _exceeded_by(self.share, pilot) if self.kind == "cvar" else -math.inf

    def _terms(self, costs: Floats, edge: float) -> Floats:
        """For any `edge`, their mean is at least the CVaR (Rockafellar and Uryasev, 2000)."""
        return costs if self.kind == "neutral" else edge + (costs - edge).clip(0) / self.share

    def _bet(
        self, costs: Floats, pilot: Floats, most: float | None, count: int, confidence: float
    ) -> float:
        if most is None:  # A heavy tail shows in how far the costliest lies from the rest.
            seen = np.concatenate([costs, pilot])
            most = seen.max() + 2 * (seen.max() - seen.mean())
        edge = self._edge(pilot)
        terms, trial, [top] = (self._terms(x, edge) for x in (costs, pilot, np.array([most])))
        return _betting_bound(terms, trial, top, count, confidence)


def _exceeded_by(share: float, costs: Floats) -> float:
    """The least cost that at most a `share` of `costs` exceed."""
    over = min(math.floor(share * len(costs) + 1e-9), len(costs) - 1)
    return float(np.sort(costs)[-1 - over])


def _clopper_pearson(over: int, count: int, confidence: float) -> float:
    from scipy.stats import beta

    return 1.0 if over == count else float(beta.ppf(confidence, over + 1, count - over))


def _betting_bound(
    values: Floats, pilot: Floats, top: float, count: int, confidence: float
) -> float:
    """On the mean of `count` values like these, none above `top` (Waudby-Smith and Ramdas, 2024).

    A bettor stakes a fixed share of their wealth on each value being below m. Were m the mean, the
    bet would be fair, and multiply their wealth by k with a chance of at most 1 / k.
    """
    from scipy.optimize import brentq

    needed, mean = -math.log1p(-confidence), float(values.mean())
    best = (top - pilot.mean()) * math.sqrt(2 * needed / count)
    stake = min(_MOST_STAKED, best / pilot.std()) if pilot.std() else _MOST_STAKED

    def surplus(m: float) -> float:
        return count * np.log1p(stake * (m - values) / (top - m)).mean() - needed

    highest = top - 1e-9 * (top - mean)
    if not mean < highest < top or surplus(highest) <= 0:
        return max(top, mean)
    return brentq(surplus, mean, highest, xtol=1e-12 * (top - mean))
