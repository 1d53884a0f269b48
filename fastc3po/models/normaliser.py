"""Normalises observations by their running mean and variance."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastc3po.devices import cached_blocks
from fastc3po.distributed import ALONE, ProcessGroup

LIMIT = 5.0  # a normalised observation lies in [-LIMIT, LIMIT]
_OUTLIER_FRACTION = 0.01  # of a batch at each end, which does not count towards a channel's range
_OUTLIER_WIDTHS = 10  # A value is an outlier if it lies this many such ranges outside.
# Lidars raised to a power are mostly near 0. At unit variance, their spikes would drown the rest.
_RAISED_SCALE = 3.0


class Normaliser(nn.Module):
    """Standardises observations [..., D] as clamp((obs - shift) × scale).

    Its statistics change only in `update`. A channel whose standard deviation is well below
    `quiet_std` counts as constant, and is scaled towards 0. The `raised` channels are first raised
    to `power`, and have a fixed scale. `clip_outliers` keeps extreme values out of the statistics,
    which the built-in tasks never need. Without `standardise` it only applies the power, and keeps
    the statistics as a record of typical observations.
    """

    raised: Tensor  # [D] bool
    count: Tensor  # []
    mean: Tensor  # [D] float64
    variance: Tensor  # [D] float64
    shift: Tensor  # [D] float32
    scale: Tensor  # [D] float32

    def __init__(
        self,
        size: int,
        quiet_std: float,
        clip_outliers: bool = False,
        raised: Sequence[int] = (),
        power: int = 1,
        standardise: bool = True,
    ) -> None:
        super().__init__()
        self._standardise = standardise
        self._quiet_variance = quiet_std**2
        self._clip_outliers = clip_outliers
        self.power = power
        # It is saved, so that fine-tuning on an external environment inherits the parent run's.
        mask = torch.tensor([channel in raised for channel in range(size)])
        self.register_buffer("raised", mask, persistent=power > 1)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, obs: Tensor) -> Tensor:
        """Normalise raw `obs` [..., D]."""
        if not self._standardise:
            return self._powered(obs)
        centred = obs - self.shift if self.power == 1 else self._powered(obs).sub_(self.shift)
        return centred.mul_(self.scale).clamp_(-LIMIT, LIMIT)

    def update(self, obs: Tensor, live: Tensor | None = None, group: ProcessGroup = ALONE) -> None:
        """Add every process's `obs` [B, D] to the statistics, where `live` [B] is 1."""
        live = (torch.ones_like(obs[:, 0]) if live is None else live).double()
        obs = self._powered(obs)
        obs = self._with_outliers_clipped(obs) if self._clip_outliers else obs
        blocks = list(zip(cached_blocks(live), cached_blocks(obs), strict=True))
        count, zero = group.all_reduce(live.sum()), torch.zeros_like(self.mean)
        sums = (weights @ rows.double() for weights, rows in blocks)
        mean = group.all_reduce(sum(sums, zero)) / count
        squares = (weights @ (rows.double() - mean).square_() for weights, rows in blocks)
        variance = group.all_reduce(sum(squares, zero)) / count

        self.count += count
        fraction = count / self.count
        delta = mean - self.mean
        self.mean += fraction * delta
        self.variance += fraction * (variance - self.variance + (1 - fraction) * delta**2)
        self.shift.copy_(self.mean)
        # This is 1 / std for a channel that varies, but falls to 0 for a constant one. There
        # 1 / std would magnify rounding noise, and any small offset in another simulator.
        self.scale.copy_(self.variance.sqrt() / (self.variance + self._quiet_variance))
        if self.power > 1:
            self.scale.masked_fill_(self.raised, _RAISED_SCALE)

    def _powered(self, obs: Tensor) -> Tensor:
        if self.power == 1:
            return obs
        # Torch's own `where` and `pow` are several times slower on a CPU.
        return _integer_power(obs, self.power).lerp_(obs, (~self.raised).to(obs.dtype))

    def _with_outliers_clipped(self, obs: Tensor) -> Tensor:
        """Clip `obs` [B, D] near their bulk. One huge value would flatten a channel for good."""
        trimmed = min(math.ceil(_OUTLIER_FRACTION * len(obs)), (len(obs) - 1) // 2)
        if trimmed == 0:
            return obs
        low = obs.kthvalue(1 + trimmed, 0).values
        high = obs.kthvalue(len(obs) - trimmed, 0).values
        width = torch.maximum(high - low, self.variance.sqrt().float())
        width = width.where(width > 0, high.abs().clamp(min=1))  # A rare signal is no outlier.
        return obs.clamp(low - _OUTLIER_WIDTHS * width, high + _OUTLIER_WIDTHS * width)


def _integer_power(values: Tensor, power: int) -> Tensor:
    """Raise `values` to a `power` of 2 or more by repeated squaring, in a new tensor."""
    if power < 4:
        result = values * values
    else:
        result = _integer_power(values, power // 2)
        result.mul_(result)
    return result.mul_(values) if power % 2 else result
