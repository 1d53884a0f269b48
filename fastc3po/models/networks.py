"""Defines the multilayer perceptron and the value network. Both take normalised observations."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_MIN_ONEDNN_ROWS = 384  # For fewer, oneDNN's overhead outweighs its speed.
_uses_bfloat16 = ContextVar("uses_bfloat16", default=False)


class ValueNetwork(nn.Module):
    """Predicts a state's value, with an output scale that can adapt to the targets as in PopArt."""

    scale: Tensor  # [] multiplies the last layer's output

    def __init__(self, inputs: int, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.value = perceptron([inputs, *hidden, 1], activation)
        self.register_buffer("scale", torch.ones(()))

    def forward(self, obs: Tensor) -> Tensor:
        """Return the values [...] of normalised `obs` [..., D]."""
        return self.value(obs).squeeze(-1) * self.scale

    @torch.no_grad()
    def rescale(self, unit: Tensor) -> None:
        """Set the output scale to `unit` [], and adjust the last layer to keep every prediction."""
        scale = unit.clamp(min=1e-3)
        for parameter in self.value[-1].parameters():
            parameter.mul_(self.scale / scale)
        self.scale.copy_(scale)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Temporarily seed Torch's global CPU generator, to build networks reproducibly.

    The caller's random numbers are left as they were.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def bfloat16_products(enabled: bool) -> Iterator[None]:
    """Temporarily run the hidden layers of every `perceptron` in bfloat16.

    Weights, gradients and last layers stay in float32. Torch's autocast would also reach the
    optimiser's products and a user's code.
    """
    token = _uses_bfloat16.set(enabled)
    try:
        yield
    finally:
        _uses_bfloat16.reset(token)


class _CpuTanh(torch.autograd.Function):
    """Computes tanh in place as 2 sigmoid(2x) - 1, since MKL's tanh is far slower on AMD."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.mark_dirty(values)
        # In bfloat16, the subtraction would leave no digits of a result near 0.
        values.copy_(values.float().mul_(2).sigmoid_().mul_(2).sub_(1))
        context.save_for_backward(values)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class _Layers(nn.Sequential):
    """Applies linear layers, with an activation after each but the last."""

    def forward(self, obs: Tensor) -> Tensor:
        """Map [..., D] to [..., outputs]."""
        rows = obs.reshape(-1, obs.shape[-1])
        *hidden, last = self
        if _uses_bfloat16.get():
            rows = rows.bfloat16()
        for linear, activation in zip(hidden[::2], hidden[1::2], strict=True):
            rows = _hidden_layer(linear, activation, rows)
        return last(rows.to(obs.dtype)).view(*obs.shape[:-1], last.out_features)


def _hidden_layer(linear: Any, activation: nn.Module, rows: Tensor) -> Tensor:
    """Apply a layer and its activation to `rows` [m, inputs], in their precision."""
    weight, bias = linear.weight.to(rows.dtype), linear.bias.to(rows.dtype)
    on_cpu = rows.is_cpu and not torch.compiler.is_exporting()
    if on_cpu and _HAS_ONEDNN and not torch.is_grad_enabled() and len(rows) >= _MIN_ONEDNN_ROWS:
        # Torch sends float32 products to MKL, which on AMD runs at half of oneDNN's speed.
        onednn_linear = torch.ops.mkldnn._linear_pointwise
        if isinstance(activation, nn.SiLU):
            return onednn_linear(rows, weight, bias, "swish", [], "")
        rows = onednn_linear(rows, weight, bias, "none", [], "")
    else:
        rows = nn.functional.linear(rows, weight, bias)
    if isinstance(activation, nn.Tanh) and on_cpu:
        return _CpuTanh.apply(rows)
    return activation(rows)


def perceptron(sizes: Sequence[int], activation: str) -> nn.Sequential:
    """Build an orthogonally initialised MLP that maps [..., sizes[0]] to [..., sizes[-1]]."""
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    layers: list[nn.Module] = []
    for linear in linears:
        # Rewards are about 0.01 a step: larger random values would drown the first advantages.
        nn.init.orthogonal_(linear.weight, 0.01 if linear is linears[-1] else 1.0)
        nn.init.zeros_(linear.bias)
        layers += [linear, _ACTIVATIONS[activation]()]
    return _Layers(*layers[:-1])
