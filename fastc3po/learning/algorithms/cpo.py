"""Constrained policy optimisation (Achiam et al., 2017): the limit binds inside each step."""

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.constraints.excess import Margin
from fastc3po.learning.context import Context
from fastc3po.learning.on_policy.batch import Batch
from fastc3po.learning.on_policy.trust_region import TrustRegion
from fastc3po.models.actors import Actor
from fastc3po.state import State


class ConstrainedTrustRegion(TrustRegion):
    keeps_limit = True
    reads = ("limit_rule",)

    def __init__(self, actor: Actor, context: Context) -> None:
        super().__init__(actor, context)
        self._margin = Margin(context)

    def state(self) -> State:
        return self._margin.state()

    def excess(self, batch: Batch) -> float:
        excess = batch.episode_cost - self.settings.cost_limit
        if self.settings.limit_rule == "relative":
            excess = self._margin.update(batch.episode_cost, batch.steps)
        return float(excess * batch.cost_unit)


ALGORITHM = Algorithm(ConstrainedTrustRegion)
