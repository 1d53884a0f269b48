"""Running standardisation of observations."""

import torch
from torch import Tensor, nn

LIMIT = 5.0  # a normalised observation lies in [-LIMIT, LIMIT]
_QUIET_STD = 0.02


class Normaliser(nn.Module):
    """Maps [..., D] to clamp((obs - shift) × scale). It changes only in `absorb`."""

    count: Tensor  # []
    mean: Tensor  # [D] float64
    variance: Tensor  # [D] float64
    shift: Tensor  # [D] float32
    scale: Tensor  # [D] float32

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, obs: Tensor) -> Tensor:
        return (obs - self.shift).mul_(self.scale).clamp_(-LIMIT, LIMIT)

    def absorb(self, obs: Tensor) -> None:
        """Add `obs` [..., D] to the statistics."""
        rows = obs.flatten(0, -2).double()
        mean = rows.mean(0)
        variance = (rows - mean).square_().mean(0)
        self.count += len(rows)
        share = len(rows) / self.count
        gap = mean - self.mean
        self.mean += share * gap
        self.variance += share * (variance - self.variance + (1 - share) * gap**2)
        self.shift.copy_(self.mean)
        # This is 1 / std for a lively channel, but falls to 0 for a constant one. 1 / std would
        # magnify its rounding noise, and any small offset that it has in another simulator.
        self.scale.copy_(self.variance.sqrt() / (self.variance + _QUIET_STD**2))
