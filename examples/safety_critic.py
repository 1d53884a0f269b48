"""fastc3po train PointGoal1 --algo examples.safety_critic:CRITIC"""

import torch
from torch import Tensor

from fastc3po import methods


class SafetyCritic(methods.RatioClip):
    """Makes an action less likely where it risks more than the policy's usual one."""

    keeps_limit = True
    reads = methods.Lagrange.reads
    lookahead = methods.Setting(16, low=1, high=64, help="Actions that Q's target looks ahead.")

    def __init__(self, actor: methods.Actor, context: methods.Context) -> None:
        super().__init__(actor, context)
        self.q = methods.QNetwork(context)  # the discounted cost to come, in limits
        self.optimiser = methods.Optimiser(self.q, self.errors, context)
        self.lagrange = methods.Lagrange(context)

    def errors(self, rows: methods.Transitions) -> Tensor:
        """What the optimiser lowers, [m]."""
        return (self.q(rows.obs, rows.actions) - rows.cost).square()

    def step(self, batch: methods.Batch, remaining: Tensor) -> methods.Metrics:
        rows, mean = batch.transitions(self.lookahead), batch.rows.mean
        with torch.no_grad():
            later = self.q(rows.next_obs, self.actor(rows.next_obs).mode())
            targets = rows.cost / self.settings.cost_limit + rows.discount * later
        rate = remaining * self.settings.value_lr
        error = self.optimiser.fit(rows._replace(cost=targets), batch.rows, rate)

        with torch.no_grad():  # how much more each action risks than the policy's usual one
            risks = self.q(rows.obs, rows.actions) - self.q(rows.obs, batch.behaviour.mode())
            risks = risks / (mean(risks.square()).sqrt() + 1e-8)
        weight = self.lagrange.update(batch.episode_cost, batch.steps)
        advantages = (batch.samples.advantages - weight * risks) / (1 + weight)
        batch.samples = batch.samples._replace(advantages=advantages)
        return super().step(batch, remaining) | {"q_error": error, "multiplier": weight}


CRITIC = methods.Algorithm(SafetyCritic)
