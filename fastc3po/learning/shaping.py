"""The gradient of J over whole episodes, from windows of any length.

It is the gradient of E[ψ(R)], so each step is paid the change that it makes in the expected ψ of
its episode. Those payments sum to ψ(R) less a constant, and a critic carries them back to the
choices that took the risk.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.critic import Stakes
from fastc3po.learning.episodes import Progress
from fastc3po.learning.ranking import Ranker, outcomes_needed
from fastc3po.learning.recent_episodes import RecentEpisodes
from fastc3po.learning.rollout import Window
from fastc3po.risk import Neutral
from fastc3po.state import State

_MOST_EPISODES, LEAST_EPISODES = 2048, 128  # A steep profile raises both, and the knots.
_REMEMBERED_SHARE = 0.03  # of the run, between those two
_KNOTS = 256  # quantiles at which ψ bends
_FUTURES = 8  # quantiles that stand for the rest of an episode
_NUDGE = 0.2  # of the outcomes' spread, over which ψ's slope is taken
_LEAST_STAKE = 0.1  # Where ψ is flat, a value must still carry later risk back.


class Payments(NamedTuple):
    amounts: Tensor  # [T, N]
    stakes: Stakes


def is_shaped(settings: Settings) -> bool:
    return settings.estimator == "shaped" and not isinstance(settings.risk, Neutral)


class Shaping:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self._settings, self._least = settings, outcomes_needed(settings, LEAST_EPISODES)
        self._knots = max(_KNOTS, self._least)
        self._ranker = Ranker(settings, device, self._knots)
        self._recent = RecentEpisodes(max(_MOST_EPISODES, self._least), device)

    def state(self) -> State:
        return {"outcomes": self._recent.sums, "count": self._recent.count}

    def payments(
        self, window: Window, progress: Progress, episode_steps: Tensor, penalty: Tensor | float
    ) -> Payments:
        """Until an episode has ended, they are the steps' own gains."""
        settings = self._settings
        gains = window.reward - penalty * window.cost
        so_far = progress.reward - penalty * progress.cost
        self._recent.remember(so_far, progress.ends_whole)
        wanted = _REMEMBERED_SHARE * settings.steps / episode_steps
        outcomes, count = self._recent.latest(wanted.clamp(min=self._least))
        knots, futures = (_quantiles(outcomes, count, size) for size in (self._knots, _FUTURES))
        psi, mean = self._ranker.psi(knots), knots.mean()
        nudge = _NUDGE * (knots - knots[0]).std()  # exactly 0 where all outcomes tie
        usual_rise = (psi(knots + nudge) - psi(knots - nudge)).mean() / 2

        def expected(sums: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
            """ψ, and its slope as a stake. The rest, a share `left`, sums independent steps."""
            ends = (sums + left * mean)[..., None] + left[..., None].sqrt() * (futures - mean)
            level = psi(ends).mean(-1)
            slope = (psi(ends + nudge).mean(-1) - level) / usual_rise
            stake = _LEAST_STAKE + (1 - _LEAST_STAKE) * slope
            return level, stake.where(usual_rise > 0, 1).float()

        left, later = ((1 - (progress.steps - x) / episode_steps).clamp(0, 1) for x in (1, 0))
        before, stake = expected(so_far - gains, left)
        after, next_stake = expected(so_far, later * ~(window.terminated | window.truncated))
        paid = (after - before).float()
        paid = paid if window.live is None else paid * window.live
        return Payments(paid.where(count > 0, gains), Stakes(stake, next_stake))


def _quantiles(highest_first: Tensor, count: Tensor, size: int) -> Tensor:
    """[size] of the first `count` [] values, lowest first."""
    shares = 1 - (torch.arange(size, device=count.device) + 0.5) / size
    return highest_first.index_select(0, (shares * count).long()).where(count > 0, 0)
