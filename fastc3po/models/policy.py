"""Defines the policy, which maps raw observations to the actions that an environment takes."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.models.actors import Actor, CategoricalActor, GaussianActor
from fastc3po.models.distributions import Distribution
from fastc3po.models.mirror import mirror_weights
from fastc3po.models.networks import seeded
from fastc3po.models.normaliser import Normaliser
from fastc3po.worlds.observations import flat_rows
from fastc3po.worlds.spaces import Spaces


class ActingWrapper(Protocol):
    """Describes what a policy uses of a wrapper that it needs in order to act."""

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Return the names of the observations that it adds, with their shapes in one world."""

    def change_actions(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Return the actions that the worlds take in place of `actions`."""

    def encode(self, name: str, values: Tensor) -> Tensor:
        """Return what the networks see of the added observation `name`."""

    def shared_state(self) -> nn.Module:
        """Return its tensors and networks, to be saved and moved with the policy."""


class Policy(nn.Module):
    """Maps raw observations, one or a batch, to actions, through the normaliser and the actor.

    An action is float32 [..., A] within the environment's limits, or an int64 choice [...]. A
    tensor gives a tensor, and anything else a NumPy array. Any `inputs` that its wrappers add are
    given by name, unless they have `defaults`. The action is deterministic unless `is_random` is
    set.
    """

    # Each [A]. The actor's ±1 is centre ± reach, which are the limits where both are finite.
    low: Tensor
    high: Tensor
    centre: Tensor
    reach: Tensor

    def __init__(
        self,
        spaces: Spaces,
        settings: Settings,
        actor: type[Actor] | None = None,
        wrappers: Sequence[ActingWrapper] = (),
    ) -> None:
        """Build an untrained policy for a task's `spaces`. The first wrapper is the innermost."""
        super().__init__()
        self.spaces = spaces
        self.wrappers: tuple[Any, ...] = tuple(wrappers)
        self.wrapper_states = nn.ModuleList(each.shared_state() for each in wrappers)
        self.inputs = {name: shape for each in wrappers for name, shape in each.inputs.items()}
        self.defaults: dict[str, float] = {}
        self.is_random = False
        self.actor_spaces = spaces.widened(_size(self.inputs))
        # An external environment's units are unknown, so only rounding noise counts as constant.
        self.normaliser = Normaliser(
            self.actor_spaces.observation_size,
            quiet_std=1e-4 if settings.is_external else 0.02,
            clip_outliers=settings.is_external,
            raised=spaces.obstacle_channels,
            power=settings.lidar_power,
            standardise=settings.normalise_observations,
        )

        low, high = torch.tensor([spaces.low, spaces.high])
        bounded = torch.tensor(spaces.bounded, dtype=torch.bool)
        centre = torch.where(bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        reach = torch.where(bounded, (high - low) / 2, 1)
        for name, tensor in {"low": low, "high": high, "centre": centre, "reach": reach}.items():
            self.register_buffer(name, tensor, persistent=False)
        if settings.clipped_actions and not bounded.all():
            raise InputError("Some actions have no limit to clip at. Pass --clipped-actions false.")

        with seeded(settings.seed):
            default_actor = CategoricalActor if spaces.choices else GaussianActor
            self.actor = (actor or default_actor)(self.actor_spaces, settings)
        if settings.mirror and self.actor_spaces.symmetry:
            observation, action = self.actor_spaces.symmetry
            mirror_weights(self.actor, observation, self.actor.reflection(action))
        if spaces.ahead and self.actor.is_builtin():
            *_, bias = self.actor.layers.parameters()
            bias.detach()[: len(spaces.ahead)] = settings.initial_drive * torch.tensor(spaces.ahead)
        if spaces.home and self.actor.is_builtin():
            self.actor.start_at((torch.tensor(spaces.home) - centre) / reach)

    @torch.no_grad()
    def forward(self, obs: Any, **inputs: Any) -> Any:
        """Return the actions for raw `obs`, given as the environment gives them or flat."""
        structure, size = self.spaces.structure, self.spaces.observation_size
        if not isinstance(obs, Tensor):
            rows = flat_rows(structure, size, obs) if structure else np.array(obs, np.float32)
            return self._checked_act(torch.from_numpy(rows), inputs).numpy()[()]
        if structure and structure != ["array", [size]]:
            rows = flat_rows(structure, size, obs.numpy(force=True))
            return self._checked_act(torch.from_numpy(rows), inputs).to(obs.device)
        return self._checked_act(obs, inputs)

    def act(self, obs: Tensor, *inputs: Tensor) -> Tensor:
        """Return the actions for flat `obs` [N, D], and a tensor [N, ...] for each of `inputs`.

        This is the function that is exported.
        """
        owners = [(wrapper, name) for wrapper in self.wrappers for name in wrapper.inputs]
        added = [each.encode(name, x) for (each, name), x in zip(owners, inputs, strict=True)]
        added = [each.flatten(1) if each.ndim > 1 else each[:, None] for each in added]
        obs = torch.cat([obs, *added], 1) if added else obs
        distribution = self.distribution(obs)
        actions = self.to_action(distribution.draw() if self.is_random else distribution.mode())
        for wrapper in reversed(self.wrappers):
            actions = wrapper.change_actions(obs, actions)
            obs = obs[:, : obs.shape[1] - _size(wrapper.inputs)]
        return actions if self.spaces.choices else actions.clamp(self.low, self.high)

    def _checked_act(self, obs: Tensor, inputs: dict[str, Any]) -> Tensor:
        if obs.shape[-1:] != (self.spaces.observation_size,):
            raise InputError(
                f"This policy takes observations of {self.spaces.observation_size} numbers, "
                f"not an array of shape {list(obs.shape)}."
            )
        inputs = self.defaults | inputs
        if inputs.keys() != self.inputs.keys():
            arguments = "".join(f", {name}=..." for name in self.inputs)
            raise InputError(f"This policy is called as policy(obs{arguments}).")
        reference, batch_shape = self.normaliser.shift, obs.shape[:-1]
        added = [
            torch.as_tensor(inputs[name])
            .to(reference)
            .expand((*batch_shape, *shape))
            .reshape(-1, *shape)
            for name, shape in self.inputs.items()
        ]
        actions = self.act(obs.to(reference).reshape(-1, obs.shape[-1]), *added)
        return actions.reshape((*batch_shape, *actions.shape[1:])).to(obs.device)

    def choose(self, obs: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return the actions for worlds that already have the policy's wrappers around them.

        With a `generator` it samples, and without one it takes the mode.
        """
        distribution = self.distribution(obs)
        return self.to_action(distribution.sample(generator) if generator else distribution.mode())

    def distribution(self, obs: Tensor) -> Distribution:
        """Return the distribution that training samples from.

        The raw `obs` [..., D] end in any observations that the wrappers add.
        """
        return self.actor(self.normaliser(obs))

    def to_action(self, sample: Tensor) -> Tensor:
        """Convert a `sample` of `distribution` to the environment's range, and clip it."""
        if self.spaces.choices:
            return sample + self.spaces.first_choice
        return torch.addcmul(self.centre, sample, self.reach).clamp(self.low, self.high)


def _size(inputs: dict[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, inputs.values()))
