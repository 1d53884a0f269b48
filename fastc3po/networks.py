"""The Gaussian actor and the critic. Both take normalised observations."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Gaussian(NamedTuple):
    """Independent normal actions. torch.distributions checks its arguments on the host."""

    mean: Tensor  # [..., A]
    log_std: Tensor  # [A]

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def log_prob(self, actions: Tensor) -> Tensor:
        """[..., A] to [...]."""
        z = (actions - self.mean) * torch.exp(-self.log_std)
        return -0.5 * z.square().sum(-1) - (self.log_std + 0.5 * math.log(math.tau)).sum()

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self ‖ other), [...]."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * torch.exp(-other.log_std)
        return (0.5 * (torch.expm1(2 * log_ratio) + z.square()) - log_ratio).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(math.tau * math.e)).sum()


class Actor(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int], actions: int, log_std: float) -> None:
        super().__init__()
        self.mean = _perceptron([inputs, *hidden, actions], output_gain=0.01)
        self.log_std = nn.Parameter(torch.full((actions,), log_std))

    def forward(self, obs: Tensor) -> Gaussian:
        """[..., D] to a distribution over [..., A]."""
        return Gaussian(self.mean(obs), self.log_std)


class Critic(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        # Rewards are about 0.01 a step: a larger random start would drown the first advantages.
        self.value = _perceptron([inputs, *hidden, 1], output_gain=0.01)

    def forward(self, obs: Tensor) -> Tensor:
        """[..., D] to [...]."""
        return self.value(obs).squeeze(-1)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build networks from `seed`, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _perceptron(sizes: Sequence[int], output_gain: float) -> nn.Sequential:
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    layers: list[nn.Module] = []
    for linear in linears:
        nn.init.orthogonal_(linear.weight, output_gain if linear is linears[-1] else 1.0)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.Tanh()]
    return nn.Sequential(*layers[:-1])
