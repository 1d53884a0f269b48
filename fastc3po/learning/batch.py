"""What a policy step learns from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastc3po.learning.context import Figures
from fastc3po.learning.rows import Rows
from fastc3po.models.distributions import Gaussian
from fastc3po.models.networks import Actor


class Samples(NamedTuple):
    """Some m rows of a batch."""

    obs: Tensor  # [m, D] normalised
    actions: Tensor  # [m, A] or [m]
    log_probs: Tensor  # [m] under the policy that chose the actions
    advantages: Tensor  # [m] times their outcome's weight

    def log_ratio(self, actor: Actor) -> Tensor:
        """log π - log π_old, [m]."""
        return actor(self.obs).log_prob(self.actions) - self.log_probs


class Limit(NamedTuple):
    """What a step needs to keep the cost limit itself."""

    cost_advantages: Tensor  # [b] centred
    episode_cost: Tensor  # [] the batch's mean
    unit: Tensor  # [] the mean of (ratio - 1) × cost_advantages that adds 1 to an episode's cost


class Batch:
    """This process's b rows, and the policy that chose their actions."""

    def __init__(
        self,
        actor: Actor,
        forward: Callable[[Tensor], Tensor],
        rows: Rows,
        obs: Tensor,
        actions: Tensor,
        advantages: Tensor,
        limit: Limit | None,
    ) -> None:
        """`forward` is the actor's layers, without gradients."""
        self.actor, self._forward, self.rows = actor, forward, rows
        self.limit = limit  # only for a step that keeps the limit itself
        with torch.no_grad():
            self.behaviour = actor.distribution(forward(obs))
        self.samples = Samples(obs, actions, self.behaviour.log_prob(actions), advantages)

    @torch.no_grad()
    def kl(self) -> Tensor:
        """[] the mean of KL(π ‖ π_old)."""
        now: Any = self.actor.distribution(self._forward(self.samples.obs))
        return self.rows.mean(now.kl(self.behaviour))

    def figures(self) -> Figures:
        figures = {"entropy": self.rows.mean(self.behaviour.entropy())}
        if isinstance(self.behaviour, Gaussian):
            figures["action_std"] = self.behaviour.log_std.exp().mean()
        return figures
