"""A limit on the costliest share α of whole episodes, kept from windows.

Few episodes end in an iteration, and those are old. So they give only the shape of the distribution
of cost, which changes slowly, and the batch gives its level.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.storage.episodes import Progress
from fastc3po.learning.storage.recent_episodes import RecentEpisodes
from fastc3po.state import State

_MOST_IN_TAIL, _LEAST_IN_TAIL = 100, 20  # episodes
_REMEMBERED_SHARE = 0.1  # of the run, between those two
_MEAN_SHARE = 0.2


class CostEstimate(NamedTuple):
    """A window's cost, as the limit counts it."""

    steps: Tensor  # [T, N] what each step adds
    level: Tensor  # [] what the limit binds, under the present policy


class CostTail:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self._alpha, self._settings = settings.limit.share, settings
        self._recent = RecentEpisodes(math.ceil(_MOST_IN_TAIL / self._alpha), device)

    def state(self) -> State:
        return {"costs": self._recent.sums, "count": self._recent.count}

    def remember(self, progress: Progress) -> None:
        self._recent.remember(progress.cost, progress.ends_whole)

    def estimate(
        self, mean: CostEstimate, progress: Progress, episode_steps: Tensor
    ) -> CostEstimate:
        """From the `mean` one. A step counts by how much it raises E[(C - η)+] / α.

        C is its episode's cost so far, and the share that is left of a remembered episode's. With η
        at the tail's edge, that is the tail's gradient (Rockafellar and Uryasev, 2000). Under a
        limit on a chance, the level is η itself, and a step counts by how much it raises P(C > η).
        """
        wanted = _REMEMBERED_SHARE * self._settings.steps / episode_steps
        costs, count = self._recent.latest(wanted.clamp(min=_LEAST_IN_TAIL / self._alpha))
        ranks = torch.arange(len(costs), device=costs.device)
        known, size = costs.where(ranks < count, 0), count.clamp(min=1).double()
        in_tail = (self._alpha * size - ranks).clamp(0, 1)
        tail, average = known @ in_tail / in_tail.sum(), known.sum() / size
        edge, limit = known.where(in_tail > 0, torch.inf).min(), self._settings.limit
        is_chance = limit.kind == "chance"
        tail = edge if is_chance else tail
        ratio = (tail / average).where(average > 0, 1).clamp(float(not is_chance), 1 / self._alpha)

        # Where the edge is above the limit, a tail of equal costs would have no slope at all.
        edge = edge.clamp(min=limit.level) if is_chance else edge.clamp(max=limit.level)
        left = (1 - progress.steps / episode_steps).clamp(min=1e-6)
        sums = torch.nn.functional.pad(known.cumsum(0), (1, 0))

        def beyond_edge(so_far: Tensor) -> Tensor:
            above = torch.searchsorted(-costs, (so_far - edge) / left)
            if is_chance:  # A chance is flat once it is sure, so a little of the mean stays in.
                return edge * above / (size * self._alpha) + _MEAN_SHARE * so_far
            return ((so_far - edge) * above + left * sums[above]) / (size * self._alpha)

        steps = beyond_edge(progress.cost) - beyond_edge(progress.cost - mean.steps)
        level = tail + ratio * (mean.level - average)
        return CostEstimate(steps.float().where(count > 0, mean.steps), level)
