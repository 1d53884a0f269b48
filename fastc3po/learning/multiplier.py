"""The Lagrange multiplier, whose pace is set by steps and not by iterations."""

import math

import numpy as np
import torch
from torch import Tensor

from fastc3po.config.settings import Settings

# The paper's batch, for which the rate and Adam's decays are stated.
_UNIT_STEPS = 30_000
_DECAYS = np.array([0.9, 0.999])


class Multiplier:
    """λ = softplus(x + gain × relative excess), where Adam moves x along cost - limit.

    Adam alone sums the excess, and so swings about the limit. The second term damps that.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._x = math.log(math.expm1(settings.initial_multiplier))
        self._moments = np.zeros(2)  # of the excess and its square
        self._steps = 0.0
        self._recent_excess = 0.0

    @property
    def value(self) -> float:
        settings = self._settings
        relative = min(1.0, self._recent_excess / (settings.cost_limit or 1e-8))
        return float(np.logaddexp(0, self._x + settings.multiplier_gain * relative))

    def update(self, episode_cost: float, steps: int) -> None:
        """Respond to the mean `episode_cost` of a batch of `steps` steps."""
        excess, span = episode_cost - self._settings.cost_limit, steps / _UNIT_STEPS
        # Averaged over about one unit, so that a small batch's noise does not slow Adam down.
        fresh = min(1.0, span) if self._steps else 1.0
        self._recent_excess += fresh * (excess - self._recent_excess)
        self._steps += steps
        powers = np.array([self._recent_excess, self._recent_excess**2])
        self._moments += (1 - _DECAYS**span) * (powers - self._moments)
        mean, square = self._moments / (1 - _DECAYS ** (self._steps / _UNIT_STEPS))
        self._x += span * self._settings.multiplier_lr * mean / (math.sqrt(square) + 1e-8)

    def state(self) -> Tensor:
        values = [self._x, self._steps, self._recent_excess, *self._moments]
        return torch.tensor(values, dtype=torch.float64)

    def restore(self, state: Tensor) -> None:
        self._x, self._steps, self._recent_excess, *moments = state.tolist()
        self._moments = np.array(moments)
