"""A window's live steps as the rows of a batch: B in all, of which this process holds b."""

import torch
from torch import Tensor

from fastc3po.distributed import ProcessGroup
from fastc3po.learning.rollout import Window


class Rows:
    def __init__(self, window: Window, group: ProcessGroup) -> None:
        self.group = group
        self._shape, self._device = window.reward.shape, window.reward.device
        self._live = self._own = None
        if window.live is not None:
            self._live = window.live.flatten().nonzero()[:, 0]
            self._own = group.part(window.live, 1).flatten().nonzero()[:, 0]
        self.size = self._shape.numel() if self._live is None else len(self._live)

    def of_all(self, joined: Tensor) -> Tensor:
        """[T, N] to [B]."""
        return joined.flatten() if self._live is None else joined.flatten()[self._live]

    def of_own(self, own: Tensor) -> Tensor:
        """[T, n, ...] to [b, ...]."""
        return own.flatten(0, 1) if self._own is None else own.flatten(0, 1)[self._own]

    def share(self, joined: Tensor) -> Tensor:
        """[T, N] to [b]."""
        return self.of_own(self.group.part(joined, 1))

    def mean(self, values: Tensor) -> Tensor:
        """[] over all B rows, from each process's `values` [b]."""
        return self.group.add(values.sum()) / self.size

    def shuffle(self, count: int, generator: torch.Generator) -> list[tuple[Tensor, int]]:
        """`count` minibatches of all B rows: for each, which of the b are in it, and its size."""
        order = torch.randperm(self.size, generator=generator, device=self._device)
        count = min(count, self.size)
        if self.group.size == 1:
            return [(rows, len(rows)) for rows in order.tensor_split(count)]
        # Every process draws the same order, and keeps the rows that it holds.
        places = torch.arange(self._shape.numel(), device=self._device).view(self._shape)
        own = self.share(places)
        own_row = torch.full_like(places.flatten(), -1)
        own_row[own] = torch.arange(len(own), device=self._device)
        minibatches = own_row[self.of_all(places)[order]].tensor_split(count)
        return [(rows[rows >= 0], len(rows)) for rows in minibatches]
