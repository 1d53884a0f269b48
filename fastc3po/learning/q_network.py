"""A network for the value of an action."""

import torch
from torch import Tensor, nn

from fastc3po.learning.context import Context
from fastc3po.models.mirror import UNCHANGED, mirror_gradients, mirror_weights
from fastc3po.models.networks import perceptron
from fastc3po_envs.symmetry import Reflection


class QNetwork(nn.Module):
    """Q(s, a), with the run's layers and mirror, on its device."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        settings, spaces, size = context.settings, context.spaces, context.spaces.observation_size
        self._choices, self._is_bounded = spaces.choices, spaces.is_bounded
        sizes = [size + spaces.action_size, *settings.hidden, 1]
        self.layers = perceptron(sizes, settings.activation).to(context.device)
        if settings.mirror and spaces.symmetry:
            obs, action = spaces.symmetry
            sources = (*obs.sources, *(size + each for each in action.sources))
            image = Reflection(sources, obs.signs + action.signs)
            mirror_weights(self, image, UNCHANGED)
            mirror_gradients(self, image, UNCHANGED)

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        """[m] from normalised `obs` [m, D], and `actions` [m, A] or choices [m] as sampled."""
        if self._choices:
            actions = actions[:, None] == torch.arange(self._choices, device=actions.device)
        elif self._is_bounded:
            actions = actions.clamp(-1, 1)
        return self.layers(torch.cat([obs, actions], 1))[:, 0]
