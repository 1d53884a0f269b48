"""One sum of each of the last whole episodes, kept on the device."""

import torch
from torch import Tensor


class RecentEpisodes:
    def __init__(self, size: int, device: torch.device) -> None:
        # A ring. Its last place takes the steps that end no episode.
        self._ring = torch.zeros(size + 1, dtype=torch.float64, device=device)
        self.sums = self._ring[:-1]  # [K]
        self.count = torch.zeros((), dtype=torch.int64, device=device)  # ever remembered

    def remember(self, so_far: Tensor, ends: Tensor) -> None:
        """Those of the sums `so_far` [T, N] at which an episode `ends` [T, N]."""
        size, ends = len(self.sums), ends.flatten()
        number = ends.cumsum(0)
        is_kept = ends & (number > number[-1] - size)  # so that no place is written twice
        places = ((self.count + number - 1) % size).where(is_kept, size)
        self._ring.scatter_(0, places, so_far.flatten())
        self.count += number[-1]

    def latest(self, most: Tensor) -> tuple[Tensor, Tensor]:
        """The last `most` [] sums, highest first and then -∞, [K]; and how many there are []."""
        size = len(self.sums)
        ages = (self.count - 1 - torch.arange(size, device=self.sums.device)) % size
        is_recent = (ages < self.count) & (ages < most)
        return self.sums.where(is_recent, -torch.inf).sort(descending=True).values, is_recent.sum()
