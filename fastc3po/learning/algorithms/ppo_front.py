"""Defines ppo-front: PPO for a narrow range of penalties that follows a Lagrange multiplier.

The policy observes its penalty, so it covers a stretch of the Pareto front of return and cost.
`safety/select.py` then picks the penalty to deploy. The method is fastc3po's own, and has no paper.
"""

import torch
from torch import Tensor

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.algorithms.ppo import RatioClip
from fastc3po.learning.constraints.multiplier import RelativeMultiplier
from fastc3po.learning.context import Context, Metrics, metric_name
from fastc3po.learning.learner import Experience
from fastc3po.learning.part import Setting, each_limit, per_limit
from fastc3po.learning.schedule import PenaltyWarmUp
from fastc3po.learning.wrappers.penalty_range import PenaltyRange
from fastc3po.worlds.protocol import Step

# Rare violations grow rarer as the noise is annealed, faster than λ could follow. So the range's
# centre aims at more of them than the limit allows, and its upper half keeps the limit.
# A task with `has_cliff` gets no discount, since its deployed policy may cost more than training.
_RARE_DISCOUNT = 0.5


class AdaptivePenaltyRange(PenaltyRange):
    """Centres the range of penalties on a Lagrange multiplier λ that tracks the cost limit.

    The centre is λ × the root mean square of reward / that of cost, so it depends on the unit of
    neither. Early rewards are small, so the penalty starts low by itself.

    Each of several limits has its own λ and centre. The policy observes the highest penalty, and
    the others are in proportion to that.
    """

    keeps_limit = keeps_named_limits = True
    tags = ("ppo-front",)
    reads = ("initial_multiplier", "multiplier_lr", "multiplier_gain")
    front_width = Setting(2.0, 1.1, 100, help="The range's ends are its centre × and ÷ this.")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        count = len(context.limits)
        self.multiplier = per_limit(context, RelativeMultiplier)
        # Sums of squares: of reward, and then for each limit of its cost and of the cost allowed.
        self.squares = self.zeros(1 + 2 * count)
        self.weights = torch.ones(count, device=context.device) if count > 1 else None

    def penalised_cost(self, step: Step) -> Tensor:
        if step.limit_costs is None:
            return step.cost
        costs = step.limit_costs
        if step.shaping_costs is not None:
            costs = costs + step.shaping_costs
        return costs[:, 0] if self.weights is None else (costs * self.weights).sum(1)

    def learn(self, experience: Experience) -> Metrics:
        if self.settings.penalty_range:  # The user has fixed the range.
            return super().learn(experience)
        # Until the warm-up applies the penalty, a violation says nothing about its right size.
        warm_up, metrics, penalties = PenaltyWarmUp(self.settings, experience.schedule), {}, []
        parts = self.context.limits, each_limit(self.multiplier), self._reward_per_cost(experience)
        for limit, rule, reward_per_cost in zip(*parts, strict=True):
            level = experience.costs[limit.name].level
            if limit.kind == "chance" and not self.context.has_cliff:
                level = level * (_RARE_DISCOUNT + (1 - _RARE_DISCOUNT) * limit.share)
            level = warm_up.blend(limit.target, level)
            multiplier = rule.update(level, experience.rows.steps)
            metrics[metric_name("multiplier", limit)] = multiplier
            penalties.append(multiplier * reward_per_cost)
        centre = torch.stack(penalties).max()
        if self.weights is not None:
            self.weights.copy_(torch.stack(penalties) / centre)
        self.ends[0].copy_(centre / self.front_width)
        self.ends[1].copy_(centre * self.front_width)
        self.assign_penalties(experience, width=1.0)
        return metrics | {"penalty": centre}

    def _reward_per_cost(self, experience: Experience) -> Tensor:
        """Return the root mean square of reward so far, over that of each limit's cost [K]."""
        rows = experience.rows
        sums = [experience.window.scored.reward.double().square().sum()]
        for limit in self.context.limits:
            allowed = (limit.target or 1.0) * rows.steps / (experience.episode_steps * rows.size)
            sums.append(experience.costs[limit.name].raw_costs.double().square().sum())
            sums.append(rows.size * allowed.square())
        self.squares.add_(torch.stack(sums))
        # The allowed cost is a floor, so that a very rare cost cannot make the penalty unbounded.
        return (self.squares[0] / self.squares[1:].view(-1, 2).amax(1)).sqrt().clamp(min=1e-20)


ALGORITHM = Algorithm(RatioClip, wrappers=(AdaptivePenaltyRange,))
