"""The part of a learner that acts: raw observations in, actions out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastc3po.config.settings import OUTSIDE_ENGINE, Settings
from fastc3po.errors import InputError
from fastc3po.models.distributions import Distribution
from fastc3po.models.mirror import mirror_weights
from fastc3po.models.networks import Actor, CategoricalActor, GaussianActor, seeded
from fastc3po.models.normaliser import Normaliser
from fastc3po.worlds.observations import flat_rows
from fastc3po.worlds.spaces import UNBOUNDED, Spaces


class Policy(nn.Module):
    """Call it on raw observations, one or a batch, for the deterministic action.

    That is float32 [..., A] within the environment's limits, or an int64 choice [...]. A tensor
    gives a tensor, and anything else a NumPy array.
    """

    # Each [A]. The actor's ±1 is centre ± reach, which are the limits where both are finite.
    low: Tensor
    high: Tensor
    centre: Tensor
    reach: Tensor

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__()
        self.spaces = spaces
        # The units of an outside environment are unknown, so only rounding noise counts as quiet.
        outside = settings.engine == OUTSIDE_ENGINE
        self.normaliser = Normaliser(
            spaces.observation_size,
            1e-4 if outside else 0.02,
            wary=outside,
            raised=spaces.obstacle_channels,
            power=settings.lidar_power,
        )

        low, high = torch.tensor([spaces.low, spaces.high])
        bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        centre = torch.where(bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        reach = torch.where(bounded, (high - low) / 2, 1)
        for name, tensor in {"low": low, "high": high, "centre": centre, "reach": reach}.items():
            self.register_buffer(name, tensor, persistent=False)
        if settings.clipped_actions and not bounded.all():
            raise InputError("Some actions have no limit to clip at. Pass --clipped-actions false.")
        if settings.bound_penalty and not bounded.all():
            raise InputError("Some actions have no limit to stay within. Pass --bound-penalty 0.")

        sizes = [spaces.observation_size, *settings.hidden, spaces.action_size]
        with seeded(settings.seed):
            self.actor: Actor = (
                CategoricalActor(sizes, settings.activation)
                if spaces.choices
                else GaussianActor(
                    sizes, settings.activation, settings.initial_log_std, settings.clipped_actions
                )
            )
        if settings.mirror and spaces.symmetry:
            mirror_weights(self.actor, *spaces.symmetry)
        if spaces.ahead:
            start = settings.initial_drive * torch.tensor(spaces.ahead)
            self.actor.layers[-1].get_parameter("bias").detach().copy_(start)

    @torch.no_grad()
    def forward(self, obs: Any) -> Any:
        structure, size = self.spaces.structure, self.spaces.observation_size
        if not isinstance(obs, Tensor):
            rows = flat_rows(structure, size, obs) if structure else np.array(obs, np.float32)
            return self._act(torch.from_numpy(rows)).numpy()[()]
        if structure and structure != ["array", [size]]:
            return self._act(
                torch.from_numpy(flat_rows(structure, size, obs.numpy(force=True)))
            ).to(obs.device)
        return self._act(obs)

    def _act(self, obs: Tensor) -> Tensor:
        if obs.shape[-1:] != (self.spaces.observation_size,):
            raise InputError(
                f"This policy takes observations of {self.spaces.observation_size} numbers, "
                f"not an array of shape {list(obs.shape)}."
            )
        choice = self.distribution(obs.to(self.normaliser.shift)).mode()
        return self.to_action(choice).to(obs.device)

    def distribution(self, obs: Tensor) -> Distribution:
        """What training samples from, for raw `obs` [..., D]."""
        return self.actor(self.normaliser(obs))

    def to_action(self, sample: Tensor) -> Tensor:
        """A value of `distribution`, as the environment takes it."""
        if self.spaces.choices:
            return sample + self.spaces.first_choice
        return torch.addcmul(self.centre, sample, self.reach).clamp_(self.low, self.high)
