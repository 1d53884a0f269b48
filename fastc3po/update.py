"""Minibatch steps on one batch. The KL, once an epoch, is all that is read back to the host."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fastc3po.advantage import Batch
from fastc3po.learner import Learner
from fastc3po.settings import Settings


def clipped_objective(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The paper's equation 14, less its constant A log π_old. All [B].

    It clips the log-probability, so its gradient is A ∇log π, without PPO's ratio.
    """
    clipped = log_ratio.clamp(math.log1p(-clip), math.log1p(clip))
    return torch.minimum(log_ratio * advantages, clipped * advantages)


def update_policy(learner: Learner, batch: Batch, settings: Settings) -> dict[str, float]:
    """Raise the weighted objective, until the epochs are spent or the KL passes its limit."""
    actor = learner.policy.actor
    old_log_probs = batch.behaviour.log_prob(batch.actions)

    def loss(rows: Tensor) -> Tensor:
        log_ratio = actor(batch.obs[rows]).log_prob(batch.actions[rows]) - old_log_probs[rows]
        return -clipped_objective(log_ratio, batch.advantages[rows], settings.clip).mean()

    epochs, kl = 0, 0.0
    while epochs < settings.epochs and kl < settings.kl_stop:
        run_epoch(loss, learner.policy_optimiser, len(batch.obs), settings, learner.generator)
        epochs += 1
        with torch.no_grad():
            kl = actor(batch.obs).kl(batch.behaviour).mean().item()
    return {"kl": kl, "policy_epochs": epochs}


def update_critic(learner: Learner, batch: Batch, settings: Settings) -> Tensor:
    """Fit the returns. Gives the last epoch's mean squared error, []."""

    def loss(rows: Tensor) -> Tensor:
        return (learner.critic(batch.obs[rows]) - batch.returns[rows]).square().mean()

    for _ in range(settings.epochs):
        error = run_epoch(
            loss, learner.critic_optimiser, len(batch.obs), settings, learner.generator
        )
    return error


@torch.enable_grad()
def run_epoch(
    loss: Callable[[Tensor], Tensor],
    optimiser: torch.optim.Optimizer,
    size: int,
    settings: Settings,
    generator: torch.Generator,
) -> Tensor:
    """One shuffled pass over `size` rows, whose indices `loss` takes. Gives the mean loss, []."""
    order = torch.randperm(size, generator=generator, device=generator.device)
    losses = []
    for rows in order.tensor_split(min(settings.minibatches, size)):
        optimiser.zero_grad()
        value = loss(rows)
        value.backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], settings.max_grad_norm)
        optimiser.step()
        losses.append(value.detach())
    return torch.stack(losses).mean()
