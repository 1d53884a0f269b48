"""Views a window's steps as the rows of a batch: B in all, of which this process holds b.

Shapes never depend on the data. A step that is not live keeps its row, and has no weight.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.distributed import ProcessGroup
from fastc3po.learning.storage.window import Window

_SAMPLED_ROWS = 4096  # enough to estimate a mean over the batch


class Minibatch(NamedTuple):
    """Selects the rows of one gradient step."""

    indices: Tensor  # [m] among this process's rows
    size: Tensor  # [] its live rows in all processes, and at least 1


class Rows:
    """Computes statistics over a window's live rows in all processes, and draws minibatches."""

    def __init__(self, window: Window, group: ProcessGroup, has_fixed_length: bool = False) -> None:
        """View `window`. `has_fixed_length` says that the task ends no episode early."""
        self.group = group
        self._live = torch.ones_like(window.reward) if window.live is None else window.live.float()
        self.live = self.local(self._live)  # [b] 1 or 0
        self.size = self._live.sum(dtype=torch.float64)  # [] live rows in all processes
        self.steps = window.steps.sum(dtype=torch.float64)  # [] simulator steps in those rows
        # A mean can be estimated from every k-th time step, unless few rows may be live.
        steps, worlds = self._live.shape
        is_full = window.live is None or has_fixed_length
        self.sampling_stride = max(1, steps * worlds // _SAMPLED_ROWS) if is_full else 1

    def local(self, values: Tensor) -> Tensor:
        """Flatten this process's part of `values` [T, N] to its rows [b]."""
        return self.group.part(values, 1).flatten()

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean [] over the live rows of all processes, from each one's `values` [b]."""
        return self.group.all_reduce((values * self.live).sum()) / self.size.float()

    def minibatch_mean(self, values: Tensor, minibatch: Minibatch) -> Tensor:
        """Return the mean [] over a minibatch's live rows, from each process's `values` [m]."""
        live = self.live.index_select(0, minibatch.indices)
        return self.group.all_reduce((values * live).sum()) / minibatch.size

    def global_mean(self, values: Tensor) -> Tensor:
        """Return the mean [] over the live rows of `values` [T, N], which span all processes."""
        return (values * self._live).sum() / self.size.float()

    def centred(self, values: Tensor) -> Tensor:
        """Subtract their mean from `values` [T, N]."""
        return values - self.global_mean(values)

    def std(self, values: Tensor) -> Tensor:
        """Return the standard deviation [] of `values` [T, N], kept above 0."""
        # Squares of large rewards would overflow float32.
        return self.global_mean(self.centred(values).double().square()).sqrt().float() + 1e-8

    def standardised_in_bands(self, values: Tensor, bands: int) -> Tensor:
        """Standardise `values` [T, N] within each of `bands` equal groups of adjacent worlds."""
        centred, stds = self.centred_in_bands(values, bands)
        return (centred / stds).float()

    def centred_in_bands(self, values: Tensor, bands: int) -> tuple[Tensor, Tensor]:
        """Return `values` [T, N] less their band's mean, and that band's deviation [T, N]."""
        banded = values.double().unflatten(1, (bands, -1))
        live = self._live.unflatten(1, (bands, -1))

        def mean(of: Tensor) -> Tensor:
            total = (of * live).sum((0, 2), keepdim=True)
            return total / live.sum((0, 2), keepdim=True).clamp(min=1)

        centred = banded - mean(banded)
        stds = mean(centred.square()).sqrt() + 1e-12
        return centred.flatten(1), stds.expand_as(centred).flatten(1)

    def shuffles(
        self, epochs: int, count: int, generator: torch.Generator
    ) -> Iterator[list[Minibatch]]:
        """Yield for each epoch `count` minibatches, which together hold every row once.

        Each takes random time steps from the worlds in turn. So a process's part of it has a fixed
        size, and the minibatches do not depend on the number of processes. All epochs are drawn at
        once, so that stopping early does not shift later random draws.
        """
        (steps, worlds), device = self._live.shape, self._live.device
        orders = torch.rand(epochs, steps, 1, generator=generator, device=device).argsort(1)
        shifts = torch.randint(steps, (epochs, worlds), generator=generator, device=device)
        count = min(count, steps * worlds)
        return (
            self._minibatches((order + shift) % steps, count)
            for order, shift in zip(orders, shifts, strict=True)
        )

    def _minibatches(self, times: Tensor, count: int) -> list[Minibatch]:
        """Cut `times` [T, N] row by row into minibatches. Each column permutes the time steps."""
        total, worlds, device = times.numel(), times.shape[1], times.device
        live_so_far = self._live.gather(0, times).flatten().cumsum(0, dtype=torch.int64)
        last_rows = torch.arange(1, count + 1, device=device) * total // count - 1
        ends = live_so_far.index_select(0, last_rows)
        sizes = ends.diff(prepend=ends.new_zeros(1)).clamp(min=1).float()

        own = worlds // self.group.size  # this process's worlds
        indices = (self.group.part(times, 1) * own + torch.arange(own, device=device)).flatten()
        bounds = []  # where each cut through all processes' rows falls among `indices`
        for cut in range(count + 1):
            row, world = divmod(cut * total // count, worlds)
            bounds.append(row * own + min(max(world - self.group.rank * own, 0), own))
        return [
            Minibatch(indices[start:stop], size)
            for (start, stop), size in zip(pairwise(bounds), sizes, strict=True)
        ]
