"""Collects T actions, and what each led to, from each of N worlds.

Of those, n are this process's. On our tasks, nothing is read back to the host.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.devices import single_threaded
from fastc3po.distributed import ProcessGroup
from fastc3po.worlds.protocol import MAX_EPISODE_STEPS, Worlds, endless_episode


class Window(NamedTuple):
    """Observations and actions stay with their process. `joined` gives each all of the rest."""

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
    held: Tensor | None = None  # [T, N] the simulator's steps under each action, or None for one

    @property
    def steps(self) -> Tensor:
        """[T, N] the simulator's steps that count."""
        steps = torch.ones_like(self.reward) if self.held is None else self.held
        return steps if self.live is None else steps * self.live


_SIGNALS = Window._fields[3:-2]


@torch.no_grad()
def collect(
    worlds: Worlds,
    act: Callable[[Tensor, ProcessGroup], tuple[Tensor, Tensor]],
    obs: Tensor,
    length: int | None,
    group: ProcessGroup,
) -> tuple[Window, Tensor]:
    """The window that starts at `obs` [n, D], and the observations at which the next starts.

    Without a `length`, it lasts until every world has ended an episode.
    """
    rows, idle, held = [], [], []
    ended = torch.zeros(worlds.count, dtype=torch.bool, device=worlds.device)
    with single_threaded():
        for _ in range(length or MAX_EPISODE_STEPS):
            actions, scaled = act(obs, group)
            step = worlds.step(scaled)
            rows.append((obs, actions, step.final_obs, *(getattr(step, key) for key in _SIGNALS)))
            if step.idle is not None:
                idle.append(step.idle)
            if step.steps is not None:
                held.append(step.steps)
            obs = step.obs
            if length is None:
                ended |= step.terminated | step.truncated
                if group.join(ended).all():
                    break
        else:
            if length is None:
                raise endless_episode()
    window = Window(*(torch.stack(column) for column in zip(*rows, strict=True)))
    window = window._replace(held=torch.stack(held)) if held else window
    return (_restrict(window, ~torch.stack(idle)) if idle else window), obs


def joined(window: Window, group: ProcessGroup) -> Window:
    shared = {key: getattr(window, key) for key in (*_SIGNALS, "live", "held")}
    return window._replace(**{key: group.join(x, 1) for key, x in shared.items() if x is not None})


def first_episodes(window: Window) -> Window:
    """`window`, which starts at a reset, with only each world's first episode live."""
    ended = (window.terminated | window.truncated).int()
    return _restrict(window, ended.cumsum(0) == ended)


def _restrict(window: Window, live: Tensor) -> Window:
    signals = {key: getattr(window, key).masked_fill(~live, 0) for key in _SIGNALS}
    return window._replace(**signals, live=live)
