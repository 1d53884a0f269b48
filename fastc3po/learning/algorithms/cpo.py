"""Constrained policy optimisation (Achiam et al., 2017): the limit binds inside each step."""

import torch
from torch import Tensor

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.batch import Limit
from fastc3po.learning.context import Context
from fastc3po.learning.excess import RelativeExcess
from fastc3po.learning.trust_region import TrustRegion
from fastc3po.models.networks import Actor
from fastc3po.state import State

_MARGIN_RATE = 0.05


class ConstrainedTrustRegion(TrustRegion):
    """A noisy slope of cost lets each step gain more cost than it predicts, so CPO alone settles
    above its limit. It therefore aims below, by a margin that sums the excess."""

    keeps_limit = True

    def __init__(self, actor: Actor, context: Context) -> None:
        super().__init__(actor, context)
        self._recent = RelativeExcess(context)
        self._margin = torch.zeros((), dtype=torch.float64, device=context.device)  # in limits

    def state(self) -> State:
        return {"margin": self._margin, "excess": self._recent.state}

    def _excess(self, limit: Limit, steps: Tensor) -> float:
        if self.settings.limit_rule == "relative":
            excess, ticks = self._recent.update(limit.episode_cost, steps)
            self._margin.add_(_MARGIN_RATE * ticks * excess).clamp_(0, 1)
        aim = (1 - self._margin) * self.settings.cost_limit
        return float((limit.episode_cost - aim) * limit.unit)


ALGORITHM = Algorithm(ConstrainedTrustRegion)
