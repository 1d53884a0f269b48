"""Estimates from each window how the policy stands against one limit."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastc3po.learning.constraints.bias import CostBiasCorrection
from fastc3po.learning.constraints.cost_tail import CostEstimate, CostTail
from fastc3po.learning.context import Context, Metrics, metric_name
from fastc3po.learning.storage.episodes import EpisodeProgress, EpisodeTracker
from fastc3po.learning.storage.rows import Rows
from fastc3po.learning.storage.window import Window
from fastc3po.risk.limits import TOTAL
from fastc3po.state import State, nest
from fastc3po.worlds.training_task import TrainingTask

# A share is averaged over the episodes among which the limit allows so many to exceed it, but over
# no more than this fraction of the run.
_ALLOWED_EVENTS, _MAX_MEMORY = 5, 0.03


class CostEstimator:
    """Follows the one limit of its `context`, which is the `index`-th of the run's."""

    def __init__(
        self,
        context: Context,
        index: int,
        task: TrainingTask,
        new_tracker: Callable[[], EpisodeTracker],
    ) -> None:
        [self.limit], self._index = context.limits, index
        limit, settings, device = self.limit, context.settings, context.device
        self._settings = settings
        # The run's own tracker has the running sums of the total cost.
        self._episodes = new_tracker() if limit.name != TOTAL and limit.share < 1 else None
        # Where any cost at all breaks the limit, the shape of its distribution does not matter.
        forbids_any = limit.kind == "chance" and not limit.level
        has_tail = limit.share < 1 and not forbids_any
        self._tail = CostTail(limit, settings.steps, device) if has_tail else None
        # Moving averages of the share of episodes over the limit, of the mean cost, and of 1.
        self._recent = torch.zeros(3, dtype=torch.float64, device=device)
        self._bias = None
        if context.algorithm.constrained and settings.checks:
            self._bias = CostBiasCorrection(settings, device, may_relax=not task.has_cliff)

    def estimate(
        self, window: Window, rows: Rows, total: EpisodeProgress, length: Tensor
    ) -> tuple[CostEstimate, Metrics]:
        """Estimate from `window`, the `total` cost's progress and an episode's `length` []."""
        limit, own = self.limit, self._own_costs(window)
        progress = self._episodes.progress(own) if self._episodes else total
        self.advance(window)
        mean = own.cost.sum(dtype=torch.float64) / rows.steps * length
        step_costs, level, metrics = own.cost, mean, {metric_name("cost_estimate", limit): mean}
        if self._tail:
            self._tail.add_episodes(progress)
            step_costs, level = self._tail.estimate(own.cost, mean, progress, length)
            metrics[metric_name("cost_tail_estimate", limit)] = level

        # Cost shaping and wrappers change the per-step costs used for learning, but not the
        # estimate that is compared with the limit.
        raw_costs = own.cost
        if limit.name == TOTAL and window.own_cost is not None:
            step_costs, raw_costs = step_costs - own.cost + window.cost, window.cost
        if window.shaping_costs is not None:
            shaping = window.shaping_costs[..., self._index]
            step_costs, raw_costs = step_costs + shaping, raw_costs + shaping

        if limit.kind == "chance":
            share, recent_mean = self._recent_share(own.cost, mean, progress, rows.steps, length)
            metrics[metric_name("share_over_limit", limit)] = share
            level = limit.in_target_units(share)
            if not self._tail:  # so that the steps' costs add up to the level
                step_costs = step_costs * (level / recent_mean).where(share > 0, 1).float()
        if self._bias:
            level = self._bias.corrected(level, rows.steps)
        return CostEstimate(step_costs, level, raw_costs), metrics

    def correct_bias(self, estimate: float, predicted_bound: float) -> None:
        """Take in a periodic evaluation's `estimate`, and the bound that it would get."""
        assert self._bias
        self._bias.correct(*map(self.limit.in_target_units, (estimate, predicted_bound)))

    def restart(self, staggered: bool) -> None:
        """Note that every world was reset."""
        if self._episodes:
            self._episodes.restart(staggered)

    def advance(self, window: Window) -> None:
        """Keep up with the episodes of `window`."""
        if self._episodes:
            self._episodes.advance(self._own_costs(window))

    def state(self) -> State:
        """Return the tensors to save."""
        parts = {"episodes": self._episodes, "tail": self._tail, "aim": self._bias}
        state = nest(**{name: part.state() for name, part in parts.items() if part})
        if self.limit.kind == "chance":
            state["share"] = self._recent
        return state if self.limit.name == TOTAL else nest(**{f"limit.{self.limit.name}": state})

    def _own_costs(self, window: Window) -> Window:
        if window.limit_costs is None:
            return window.scored
        return window._replace(cost=window.limit_costs[..., self._index])

    def _recent_share(
        self, costs: Tensor, mean: Tensor, progress: EpisodeProgress, steps: Tensor, length: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the recent share [] of episodes over the limit, and their recent mean cost [].

        An episode counts at the step that takes it over. Its end would come many iterations later.
        """
        level, before = self.limit.level, progress.cost - costs
        crossings = (progress.cost > level) & (before <= level + 1e-7 * costs) & (costs > 0)
        share = crossings.sum() * length / steps
        memory = length * (_ALLOWED_EVENTS / self.limit.share)
        rate = -torch.expm1(-steps / memory.clamp(max=_MAX_MEMORY * self._settings.steps))
        self._recent.lerp_(torch.stack([share, mean, torch.ones_like(mean)]), rate)
        share, mean, weight = self._recent
        return (share / weight).clamp(max=1), mean / weight
