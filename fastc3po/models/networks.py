"""The multilayer perceptron, and the value network. They take normalised observations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


class ValueNetwork(nn.Module):
    scale: Tensor  # [] the unit in which the network predicts

    def __init__(self, inputs: int, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.value = perceptron([inputs, *hidden, 1], activation)
        self.register_buffer("scale", torch.ones(()))

    def forward(self, obs: Tensor) -> Tensor:
        """[..., D] to [...]."""
        return self.value(obs).squeeze(-1) * self.scale

    @torch.no_grad()
    def rescale(self, unit: Tensor) -> None:
        """Predict in a new `unit` [], and keep every prediction as it is."""
        scale = unit.clamp(min=1e-3)
        for parameter in self.value[-1].parameters():
            parameter.mul_(self.scale / scale)
        self.scale.copy_(scale)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build networks from `seed`, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class _CpuTanh(torch.autograd.Function):
    """In place, as 2 sigmoid(2x) - 1. Torch's own comes from MKL, and is far slower on AMD."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.mark_dirty(values)
        context.save_for_backward(values.mul_(2).sigmoid_().mul_(2).sub_(1))
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class _Layers(nn.Sequential):
    def forward(self, obs: Tensor) -> Tensor:
        """[..., D] to [..., outputs]."""
        rows = obs.reshape(-1, obs.shape[-1])
        is_fast = rows.is_cpu and not torch.compiler.is_exporting()
        tanh = _CpuTanh.apply if is_fast else torch.tanh_
        for layer in self:
            rows = tanh(rows) if isinstance(layer, nn.Tanh) else layer(rows)
        return rows.view(*obs.shape[:-1], rows.shape[-1])


def perceptron(sizes: Sequence[int], activation: str) -> nn.Sequential:
    """From [..., sizes[0]] to [..., sizes[-1]]."""
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    layers: list[nn.Module] = []
    for linear in linears:
        # Rewards are about 0.01 a step: larger random values would drown the first advantages.
        nn.init.orthogonal_(linear.weight, 0.01 if linear is linears[-1] else 1.0)
        nn.init.zeros_(linear.bias)
        layers += [linear, _ACTIVATIONS[activation]()]
    return _Layers(*layers[:-1])
