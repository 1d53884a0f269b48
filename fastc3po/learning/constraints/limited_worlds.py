"""Adds to each step of training the cost that each limit counts, and two kinds of cost shaping.

A step costs nothing until the robot crosses a line, so under a tight limit a learner sees almost no
cost to learn from. The safety margin also charges it for coming near that line.

Over a speed limit, a step costs the same at any speed, so a robot that is far over it gains nothing
by slowing a little. The overspeed cost grows with its speed, and so leads it back.

Scores and certificates count neither.
"""

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.risk.limits import TOTAL
from fastc3po.worlds.protocol import ForwardingWorlds, Step, TrainingWorlds
from fastc3po.worlds.training_task import TrainingTask

# The charge for a step at the very edge of a cost. It falls as a square, to 0 at the margin.
_MARGIN_COST = 0.3
_MOST_OVERSPEED = 3.0  # in multiples of the speed limit. A tumble must not swamp a batch.


class LimitedWorlds(ForwardingWorlds):
    """Fills in `limit_costs` and `shaping_costs` [N, K], for the run's K limits."""

    def __init__(self, worlds: TrainingWorlds, task: TrainingTask, settings: Settings) -> None:
        super().__init__(worlds)
        self._limits, self._margin = settings.limits, settings.safety_margin
        self._is_indicator = task.has_indicator_cost
        self._columns = [
            torch.tensor(
                [task.cost_sources.index(source) for source in task.sources_of(limit.name)],
                dtype=torch.int64,
                device=self.device,
            )
            for limit in self._limits
        ]
        # Beside a tight limit, a loose one has no margin.
        is_tight = [limit.is_tight(task.episode_steps) for limit in self._limits]
        charges = [_MARGIN_COST if each or not any(is_tight) else 0.0 for each in is_tight]
        self._margin_costs = torch.tensor(charges, device=self.device)
        self._overspeed_cost = settings.overspeed_cost
        self._counts_speed = torch.tensor(
            [limit.name in (TOTAL, "speed") for limit in self._limits], device=self.device
        )

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        return self._with_limits(self.worlds.step(actions, paused))

    def hold(self, actions: Tensor, most: int) -> Step | None:
        step = self.worlds.hold(actions, most)
        return None if step is None else self._with_limits(step)

    def _with_limits(self, step: Step) -> Step:
        costs = []
        for limit, columns in zip(self._limits, self._columns, strict=True):
            sources = step.costs.index_select(1, columns)
            if limit.name == TOTAL:
                costs.append(step.cost)
            else:  # Over a repeated action the largest is a little low, which evaluation corrects.
                costs.append(sources.amax(1) if self._is_indicator else sources.sum(1))
        limit_costs = torch.stack(costs, 1)
        charges = self._margin_charges(step), self._overspeed_charges(limit_costs)
        made = [each for each in charges if each is not None]
        shaping_costs = torch.stack(made).sum(0) if made else None
        return step._replace(limit_costs=limit_costs, shaping_costs=shaping_costs)

    def _overspeed_charges(self, limit_costs: Tensor) -> Tensor | None:
        speeds = self.worlds.relative_speeds() if self._overspeed_cost else None
        if speeds is None:
            return None
        charges = self._overspeed_cost * (speeds - 1).clamp(0, _MOST_OVERSPEED)
        # A user's cost function may let a fast step go free.
        return charges[:, None].where(self._counts_speed & (limit_costs > 0), 0)

    def _margin_charges(self, step: Step) -> Tensor | None:
        distances = self.worlds.distances() if self._margin else None
        if distances is None or not distances.shape[1]:
            return None
        nearest = []
        for limit, columns in zip(self._limits, self._columns, strict=True):
            is_of_all = limit.name == TOTAL or distances.shape[1] == 1
            nearest.append((distances if is_of_all else distances.index_select(1, columns)).amin(1))
        intrusion = (1 - torch.stack(nearest, 1) / self._margin).clamp(0, 1)
        charges = self._margin_costs * intrusion.square()
        return charges if step.steps is None else charges * step.steps[:, None]


def with_limits(worlds: TrainingWorlds, task: TrainingTask, settings: Settings) -> TrainingWorlds:
    """Wrap `worlds`, unless the task's total cost is all that training needs."""
    is_shaped = settings.safety_margin or settings.overspeed_cost
    is_needed = isinstance(settings.cost_limit, dict) or is_shaped
    return LimitedWorlds(worlds, task, settings) if is_needed else worlds
