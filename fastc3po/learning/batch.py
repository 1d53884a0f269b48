"""What a policy step learns from."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastc3po.learning.rows import Rows
from fastc3po.models.distributions import Categorical, Gaussian


class Constraint(NamedTuple):
    """CPO's: excess + the mean of (ratio - 1) × advantages must not be above 0."""

    advantages: Tensor  # [b] of cost, centred
    excess: float  # cost above the limit, per step


class Batch:
    """This process's b rows, and the policy that chose their actions."""

    def __init__(
        self, actor: nn.Module, rows: Rows, obs: Tensor, actions: Tensor, advantages: Tensor
    ) -> None:
        self.actor = actor
        self.rows = rows
        self.obs = obs  # [b, D] normalised
        self.actions = actions  # [b, A] or [b]
        self.advantages = advantages  # [b] times their outcome's weight
        with torch.no_grad():
            self.behaviour: Gaussian | Categorical = actor(obs)
        self._log_probs = self.behaviour.log_prob(actions)

    def log_ratio(self, indices: Tensor | None = None) -> Tensor:
        """log π - log π_old of those rows' actions, or of all."""
        obs, actions, before = (
            each if indices is None else each.index_select(0, indices)
            for each in (self.obs, self.actions, self._log_probs)
        )
        return self.actor(obs).log_prob(actions) - before

    def kl(self) -> Tensor:
        """KL(π ‖ π_old), [b]."""
        return self.actor(self.obs).kl(self.behaviour)

    def metrics(self) -> dict[str, float]:
        metrics = {"entropy": self.rows.mean(self.behaviour.entropy()).item()}
        if isinstance(self.behaviour, Gaussian):
            metrics["action_std"] = self.behaviour.log_std.exp().mean().item()
        return metrics
