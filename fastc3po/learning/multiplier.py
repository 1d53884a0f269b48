"""The Lagrange multiplier, whose pace is set by steps and not by iterations."""

import math

import torch
from torch import Tensor

from fastc3po.learning.context import Context

# The paper's batch, for which the rate and Adam's decays are stated.
_UNIT_STEPS = 30_000
_DECAYS = (0.9, 0.999)


class Multiplier:
    """λ = softplus(x + gain × relative excess), where Adam moves x along cost - limit.

    Adam alone sums the excess, and so swings about the limit. The second term damps that.
    """

    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        x = math.log(math.expm1(self._settings.initial_multiplier))
        # x, the steps so far, the recent excess, and Adam's two moments of that.
        self._state = torch.tensor([x, 0, 0, 0, 0], dtype=torch.float64, device=context.device)

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """λ [], in response to the mean `episode_cost` [] of a batch of `steps` [] steps."""
        settings, (x, total, recent, *moments) = self._settings, self._state
        excess, span = episode_cost - settings.cost_limit, steps / _UNIT_STEPS
        # Averaged over about one unit, so that a small batch's noise does not slow Adam down.
        recent.lerp_(excess, span.clamp(max=1).where(total > 0, 1))
        total += steps
        unbiased = []
        for moment, value, decay in zip(moments, (recent, recent.square()), _DECAYS, strict=True):
            moment.lerp_(value, -torch.expm1(span * math.log(decay)))
            unbiased.append(moment / -torch.expm1(total / _UNIT_STEPS * math.log(decay)))
        x += span * settings.multiplier_lr * unbiased[0] / (unbiased[1].sqrt() + 1e-8)
        relative = (recent / (settings.cost_limit or 1e-8)).clamp(max=1)
        return torch.logaddexp(torch.zeros_like(x), x + settings.multiplier_gain * relative)

    def combine(self, advantages: Tensor, cost_advantages: Tensor, price: Tensor) -> Tensor:
        """[T, N], at the `price` [] that `update` gave."""
        return (advantages - price * cost_advantages) / (1 + price)

    def state(self) -> Tensor:
        return self._state
