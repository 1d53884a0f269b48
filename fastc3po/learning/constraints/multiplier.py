"""Updates the Lagrange multiplier λ, which weighs cost against reward."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from fastc3po.learning.constraints.violation import RelativeExcess
from fastc3po.learning.context import Context
from fastc3po.learning.part import Part
from fastc3po.state import State

_LOG_RANGE = 5.0  # of log λ. Beyond it, one of the two advantages is negligible anyway.
# λ only falls while a robot is too slow to break its speed limit. Without this floor on log λ, the
# penalty would be too small by the time that it is needed.
_LOG_FLOOR_AT_A_CLIFF = -3.0
_WARM_UP = 60  # in the normalised time of `violation.py`, so a fifth of the run
# The steps in the paper's batch, for which its learning rate and Adam's decays are stated.
_UNIT_STEPS = 30_000
_DECAYS = (0.9, 0.999)


class Multiplier(Part, ABC):
    """Adapts the weight λ of cost in a Lagrangian method, once an iteration."""

    @abstractmethod
    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """Update and return λ [], given the `episode_cost` [] in a batch of `steps` []."""


class Lagrange(Multiplier):
    """Updates λ by dual ascent, with the rule that the run's `limit_rule` names."""

    reads = ("limit_rule", "initial_multiplier", "multiplier_lr", "multiplier_gain")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        is_relative = self.settings.limit_rule == "relative"
        self._rule = RelativeMultiplier(context) if is_relative else PaperMultiplier(context)

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        return self._rule.update(episode_cost, steps)

    def state(self) -> Any:
        """Return the rule's tensors without a prefix, beside any that a subclass adds."""
        own = {key: x for key, x in super().state().items() if key.partition(".")[0] != "rule"}
        rule = self._rule.state()
        if not isinstance(rule, Tensor):
            return own | rule
        if own:
            return own | {"rule": rule}
        return rule


class RelativeMultiplier:
    """Sets log λ = x + gain × violation, where x integrates the relative constraint violation.

    The second term damps oscillations. A violation counts in full only after a run's first fifth: a
    high penalty on a policy that has not yet learnt the task teaches it only to avoid cost, and it
    does not recover.
    """

    def __init__(self, context: Context) -> None:
        self._settings, self._violation = context.settings, RelativeExcess(context)
        initial = math.log(self._settings.initial_multiplier)
        self._x = torch.tensor(initial, dtype=torch.float64, device=context.device)
        self._time = torch.zeros_like(self._x)
        floor = _LOG_FLOOR_AT_A_CLIFF if context.has_cliff else -_LOG_RANGE
        self._range = min(initial, floor), _LOG_RANGE

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """Update λ [] and return it, as `Multiplier.update` does."""
        violation, dt = self._violation.update(episode_cost, steps)
        self._time.add_(dt)
        warm_up = (self._time / _WARM_UP).clamp(max=1).square()
        # Cost under the limit always counts in full.
        violation = violation.minimum(warm_up * violation)
        self._x.add_(dt * self._settings.multiplier_lr * violation).clamp_(*self._range)
        log_multiplier = self._x + self._settings.multiplier_gain * violation
        return log_multiplier.clamp(max=2 * _LOG_RANGE).exp()

    def state(self) -> State:
        """Return the tensors to save."""
        return {"x": self._x, "ticks": self._time, "excess": self._violation.state()}


class PaperMultiplier:
    """Sets λ = softplus(x + gain × relative violation), where Adam moves x along cost - limit.

    Without the gain, this is the rule of the paper's Lagrangian baselines (Ray et al., 2019). Adam
    alone integrates the violation, and so oscillates about the limit. The second term damps that.
    """

    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        x = math.log(math.expm1(self._settings.initial_multiplier))
        # x, the steps so far, the recent violation, and Adam's two moments of that.
        self._state = torch.tensor([x, 0, 0, 0, 0], dtype=torch.float64, device=context.device)

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        """Update λ [] and return it, as `Multiplier.update` does."""
        settings = self._settings
        x, total, recent, *moments = self._state  # views, which the lines below change in place
        violation, span = episode_cost - settings.target, steps / _UNIT_STEPS
        # Average over about `_UNIT_STEPS`, so that a small batch's noise does not slow Adam down.
        recent.lerp_(violation, span.clamp(max=1).where(total > 0, 1))
        total += steps
        unbiased = []
        for moment, value, decay in zip(moments, (recent, recent.square()), _DECAYS, strict=True):
            moment.lerp_(value, -torch.expm1(span * math.log(decay)))
            unbiased.append(moment / -torch.expm1(total / _UNIT_STEPS * math.log(decay)))
        mean, mean_square = unbiased
        x += span * settings.multiplier_lr * mean / (mean_square.sqrt() + 1e-8)
        relative = (recent / (settings.target or 1e-8)).clamp(max=1)
        return torch.logaddexp(torch.zeros_like(x), x + settings.multiplier_gain * relative)

    def state(self) -> Tensor:
        """Return the tensor to save."""
        return self._state
