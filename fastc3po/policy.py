"""The part of a learner that acts: raw observations in, actions out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastc3po.errors import InputError
from fastc3po.networks import Actor, Gaussian, seeded
from fastc3po.normaliser import Normaliser
from fastc3po.settings import Settings


class Policy(nn.Module):
    """Call it on raw observations, [D] or [N, D], for the deterministic action in [-1, 1].

    A tensor gives a tensor, and anything else a float32 NumPy array.
    """

    def __init__(self, observation_size: int, action_size: int, settings: Settings) -> None:
        super().__init__()
        self.observation_size = observation_size
        self.action_size = action_size
        self.normaliser = Normaliser(observation_size)
        with seeded(settings.seed):
            self.actor = Actor(
                observation_size, settings.hidden, action_size, settings.initial_log_std
            )

    @torch.no_grad()
    def forward(self, obs: Any) -> Any:
        if not isinstance(obs, Tensor):
            return self.forward(torch.from_numpy(np.array(obs, dtype=np.float32))).numpy()
        if obs.shape[-1:] != (self.observation_size,):
            raise InputError(
                f"This policy takes observations of {self.observation_size} numbers, "
                f"not an array of shape {list(obs.shape)}."
            )
        mean = self.distribution(obs.to(self.normaliser.shift)).mean
        return mean.clamp(-1, 1).to(obs.device)

    def distribution(self, obs: Tensor) -> Gaussian:
        """Over the actions [..., A] that training samples for raw `obs` [..., D]."""
        return self.actor(self.normaliser(obs))
