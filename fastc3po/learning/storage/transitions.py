"""Where one action, or several in a row, led: what an action-value network learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.distributed import ProcessGroup
from fastc3po.learning.storage.window import Window


class Transitions(NamedTuple):
    """Some m rows. A value's target is reward + discount × the value at `next_obs`."""

    obs: Tensor  # [m, D]
    actions: Tensor  # [m, A] as sampled, or [m]
    reward: Tensor  # [m] the discounted sum on the way to `next_obs`
    cost: Tensor  # [m] likewise
    next_obs: Tensor  # [m, D], never of a later episode
    discount: Tensor  # [m], 0 where nothing follows
    live: Tensor  # [m] 1, or 0 for a row that is no step


class Trail(NamedTuple):
    """L actions of each of this process's n worlds. Time t is in row t mod L."""

    obs: Tensor  # [L, n, D]
    actions: Tensor  # [L, n, A] or [L, n]
    final_obs: Tensor  # [L, n, D]
    reward: Tensor  # [L, n]
    cost: Tensor  # [L, n]
    discount: Tensor  # [L, n] over that action's steps, or 0 where nothing follows
    ended: Tensor  # [L, n] bool
    live: Tensor  # [L, n]

    @classmethod
    def of(cls, window: Window, settings: Settings, group: ProcessGroup) -> "Trail":
        ended = window.terminated | window.truncated
        is_last = window.terminated if settings.bootstrap else ended
        discount = settings.gamma**window.steps * ~is_last
        signals = (window.reward, window.cost, discount, ended, (window.steps > 0).float())
        own = (group.part(each, 1) for each in signals)
        return cls(window.obs, window.actions, window.final_obs, *own)

    def transitions(self, times: Tensor, end: Tensor | int, length: int) -> Transitions:
        """From `times` [k, n] of each world, row after row.

        Each spans `length` actions, or stops at its episode's end or at the time `end` [].
        """
        (size, worlds), device, pad = self.live.shape, times.device, torch.nn.functional.pad
        ahead = times[..., None] + torch.arange(length, device=device)
        places = (ahead % size * worlds + torch.arange(worlds, device=device)[:, None]).flatten(
            0, 1
        )

        def at(column: Tensor, where: Tensor) -> Tensor:
            rows = column.flatten(0, 1).index_select(0, where.flatten())
            return rows.view(*where.shape, *column.shape[2:])

        goes_on = ~at(self.ended, places) & (ahead.flatten(0, 1) + 1 < end)
        is_taken = pad(~goes_on[:, :-1], (1, 0)).cumsum(1) == 0
        discounts = at(self.discount, places).where(is_taken, 1).cumprod(1)
        weights = pad(discounts[:, :-1], (1, 0), value=1)
        first, last = places[:, 0], places.gather(1, is_taken.sum(1, keepdim=True) - 1)[:, 0]
        reward, cost = (
            (at(each, places).where(is_taken, 0) * weights).sum(1)
            for each in (self.reward, self.cost)
        )
        start = at(self.obs, first), at(self.actions, first)
        later = at(self.final_obs, last), discounts[:, -1]
        return Transitions(*start, reward, cost, *later, at(self.live, first))
