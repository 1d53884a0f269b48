"""Collects one window of T steps from each of N worlds, with nothing read back to the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.devices import single_threaded
from fastc3po.environment import Environment
from fastc3po.policy import Policy


class Window(NamedTuple):
    obs: Tensor  # [T, N, D] raw
    actions: Tensor  # [T, N, A] as sampled, before any clipping
    final_obs: Tensor  # [T, N, D] raw: where each action led, before any reset
    reward: Tensor  # [T, N]
    cost: Tensor  # [T, N]
    terminated: Tensor  # [T, N] bool
    truncated: Tensor  # [T, N] bool
    diverged: Tensor  # [T, N] bool
    dropped_contacts: Tensor  # [T, N] int32


@torch.no_grad()
def collect(
    env: Environment, policy: Policy, obs: Tensor, length: int, generator: torch.Generator
) -> tuple[Window, Tensor]:
    """The window that starts at `obs` [N, D], and the observations at which the next starts."""
    rows = []
    with single_threaded():
        for _ in range(length):
            actions = policy.distribution(obs).sample(generator)
            step = env.step(actions)
            rows.append((obs, actions, *(getattr(step, name) for name in Window._fields[2:])))
            obs = step.obs
    return Window(*(torch.stack(column) for column in zip(*rows, strict=True))), obs
