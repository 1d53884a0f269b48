"""From a window to what the update needs: outcomes, their rank weights, and advantages."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.learner import Learner
from fastc3po.networks import Gaussian
from fastc3po.rollout import Window
from fastc3po.settings import Settings
from fastc3po_kernels import gae, rank_weights


class Ranking(NamedTuple):
    outcomes: Tensor  # [N] each window's sum of reward - penalty × cost, across resets
    weights: Tensor  # [N] of mean 1


class Batch(NamedTuple):
    """A window's B = T × N steps, in one row each."""

    obs: Tensor  # [B, D] normalised
    actions: Tensor  # [B, A]
    behaviour: Gaussian  # over [B, A]: the policy that chose the actions
    advantages: Tensor  # [B] standardised, then multiplied by their window's weight
    returns: Tensor  # [B] the critic's targets


def rank_windows(utilities: Tensor, table: Tensor) -> Ranking:
    """Weigh windows of `utilities` [T, N] by `table` [N], whose first entry is for the worst."""
    outcomes = utilities.sum(0)
    return Ranking(outcomes, rank_weights(outcomes, table))


@torch.no_grad()
def make_batch(
    learner: Learner, window: Window, utilities: Tensor, weights: Tensor, settings: Settings
) -> Batch:
    """Call it before the policy or its normaliser changes. `utilities` [T, N], `weights` [N]."""
    normaliser = learner.policy.normaliser
    obs = normaliser(window.obs)
    advantages, returns = gae(
        utilities,
        learner.critic(obs),
        learner.critic(normaliser(window.final_obs)),
        window.terminated,
        window.truncated,
        settings.gamma,
        settings.lam,
    )
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    obs = obs.flatten(0, 1)
    mean, log_std = learner.policy.actor(obs)
    return Batch(
        obs,
        window.actions.flatten(0, 1),
        Gaussian(mean, log_std.clone()),
        # Weights are never negative, so weighting A is weighting the clipped objective.
        (advantages * weights).flatten(),
        returns.flatten(),
    )
