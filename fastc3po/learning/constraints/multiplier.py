"""The Lagrange multiplier λ, which sets the advantages of cost against those of reward."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from fastc3po.learning.constraints.excess import RelativeExcess
from fastc3po.learning.context import Context
from fastc3po.learning.part import Part
from fastc3po.state import State

_LOG_RANGE = 5.0  # Beyond it, one of the two advantages has no say anyway.
_WARM_UP = 60  # ticks
# The paper's batch, for which its rate and Adam's decays are stated.
_UNIT_STEPS = 30_000
_DECAYS = (0.9, 0.999)


class Multiplier(Part, ABC):
    """The part of an algorithm that puts a price on cost."""

    @abstractmethod
    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """λ [], in response to the `episode_cost` [] that a batch of `steps` [] steps shows."""


class Lagrange(Multiplier):
    """By the run's `limit_rule`."""

    reads = ("limit_rule", "initial_multiplier", "multiplier_lr", "multiplier_gain")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        is_relative = self.settings.limit_rule == "relative"
        self._rule = RelativeMultiplier(context) if is_relative else PaperMultiplier(context)

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        return self._rule.update(episode_cost, steps)

    def state(self) -> Any:
        """A subclass's own tensors stand beside the rule's."""
        own = {key: x for key, x in super().state().items() if key.partition(".")[0] != "rule"}
        rule = self._rule.state()
        if isinstance(rule, Tensor):
            return own | {"rule": rule} if own else rule
        return own | rule


class RelativeMultiplier:
    """log λ = x + gain × excess, where x sums the relative excess. The second term damps swings.

    An excess counts in full only after a run's first fifth. A high price on a policy that has not
    yet learnt the task teaches it to flee, and it does not recover.
    """

    def __init__(self, context: Context) -> None:
        self._settings, self._excess = context.settings, RelativeExcess(context)
        first = math.log(self._settings.initial_multiplier)
        self._x = torch.tensor(first, dtype=torch.float64, device=context.device)
        self._ticks = torch.zeros_like(self._x)
        self._range = min(first, -_LOG_RANGE), _LOG_RANGE

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        excess, ticks = self._excess.update(episode_cost, steps)
        share = (self._ticks.add_(ticks) / _WARM_UP).clamp(max=1).square()
        excess = excess.minimum(share * excess)
        self._x.add_(ticks * self._settings.multiplier_lr * excess).clamp_(*self._range)
        return (self._x + self._settings.multiplier_gain * excess).clamp(max=2 * _LOG_RANGE).exp()

    def state(self) -> State:
        return {"x": self._x, "ticks": self._ticks, "excess": self._excess.state()}


class PaperMultiplier:
    """λ = softplus(x + gain × relative excess), where Adam moves x along cost - limit.

    Adam alone sums the excess, and so swings about the limit. The second term damps that.
    """

    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        x = math.log(math.expm1(self._settings.initial_multiplier))
        # x, the steps so far, the recent excess, and Adam's two moments of that.
        self._state = torch.tensor([x, 0, 0, 0, 0], dtype=torch.float64, device=context.device)

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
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

    def state(self) -> Tensor:
        return self._state
