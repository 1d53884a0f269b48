"""How far cost is over its limit, in terms that depend on no unit and on no run's length."""

import torch
from torch import Tensor

from fastc3po.learning.context import Context
from fastc3po.learning.part import Part

_TICKS = 300  # A run's length, in the unit of time for which the rates are stated.
_MOST_TICKS = 4  # of one batch, or a run of few batches would overshoot at each
_MEMORY = 2  # ticks
_MOST = 2.0  # Further over the limit, a faster response would only wind up.
_MARGIN_RATE = 0.05


class RelativeExcess:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        # The recent excess as a weighted sum, and its weight.
        self._state = torch.zeros(2, dtype=torch.float64, device=context.device)

    def state(self) -> Tensor:
        return self._state

    def update(self, episode_cost: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The recent (cost - limit) / limit [], and the ticks [] that a batch of `steps` took."""
        limit, ticks = self._settings.cost_limit, steps * (_TICKS / self._settings.steps)
        excess = episode_cost / limit - 1 if limit else _MOST * episode_cost.sign()
        fresh = torch.stack([excess, torch.ones_like(excess)])
        # Averaged before it is cut off, so that rare, large costs count in full.
        total, weight = self._state.lerp_(fresh, -torch.expm1(-ticks / _MEMORY))
        return (total / weight).clamp(-_MOST, _MOST), ticks.clamp(max=_MOST_TICKS)


class Margin(Part):
    """For a step that predicts its cost. A noisy slope lets each step gain more than it predicts,
    and so settles above its limit. It therefore aims below, by a margin that sums the excess."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._excess, self._margin = RelativeExcess(context), self.zeros()  # in limits

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """How far `episode_cost` [] is above the aim, []."""
        excess, ticks = self._excess.update(episode_cost, steps)
        self._margin.add_(_MARGIN_RATE * ticks * excess).clamp_(0, 1)
        return episode_cost - (1 - self._margin) * self.settings.cost_limit
