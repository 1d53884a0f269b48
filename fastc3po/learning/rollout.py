"""Collects T steps from each of N worlds, n of which are this process's.

On our tasks, nothing is read back to the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.devices import single_threaded
from fastc3po.distributed import ProcessGroup
from fastc3po.models.policy import Policy
from fastc3po.worlds.protocol import MAX_EPISODE_STEPS, Worlds, endless_episode


class Window(NamedTuple):
    """Observations and actions stay with their process. Every process has all of the rest."""

    obs: Tensor  # [T, n, D] raw
    actions: Tensor  # [T, n, A] or [T, n] as sampled, before any scaling or clipping
    final_obs: Tensor  # [T, n, D] raw: where each action led, before any reset
    reward: Tensor  # [T, N]
    cost: Tensor  # [T, N]
    terminated: Tensor  # [T, N] bool
    truncated: Tensor  # [T, N] bool
    diverged: Tensor  # [T, N] bool
    dropped_contacts: Tensor  # [T, N] int32
    # [T, N] bool: the steps that count, or None for all. At the others, the six above are 0.
    live: Tensor | None = None


_SIGNALS = Window._fields[3:-1]


@torch.no_grad()
def collect(
    env: Worlds,
    policy: Policy,
    obs: Tensor,
    length: int | None,
    generator: torch.Generator,
    group: ProcessGroup,
) -> tuple[Window, Tensor]:
    """The window that starts at `obs` [n, D], and the observations at which the next starts.

    Without a `length`, it lasts until every world has ended an episode.
    """
    rows, idle = [], []
    ended = torch.zeros(env.count, dtype=torch.bool, device=env.device)
    with single_threaded():
        for _ in range(length or MAX_EPISODE_STEPS):
            actions = policy.distribution(obs).sample(generator, group)
            step = env.step(policy.to_action(actions))
            rows.append((obs, actions, step.final_obs, *(getattr(step, key) for key in _SIGNALS)))
            if step.idle is not None:
                idle.append(step.idle)
            obs = step.obs
            if length is None:
                ended |= step.terminated | step.truncated
                if group.join(ended).all():
                    break
        else:
            if length is None:
                raise endless_episode()
    columns = [torch.stack(column) for column in zip(*rows, strict=True)]
    window = Window(*columns[:3], *(group.join(column, 1) for column in columns[3:]))
    return (_restrict(window, ~group.join(torch.stack(idle), 1)) if idle else window), obs


def first_episodes(window: Window) -> Window:
    """`window`, which starts at a reset, with only each world's first episode live."""
    ended = (window.terminated | window.truncated).int()
    return _restrict(window, ended.cumsum(0) == ended)


def _restrict(window: Window, live: Tensor) -> Window:
    signals = {key: getattr(window, key).masked_fill(~live, 0) for key in _SIGNALS}
    return window._replace(**signals, live=live)
