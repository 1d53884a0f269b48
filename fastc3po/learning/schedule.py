"""Where a batch stands in the run, for all that changes as training goes on."""

from typing import NamedTuple

from torch import Tensor

from fastc3po.config.settings import Settings


class Schedule(NamedTuple):
    """Each is a share [] that falls from 1 to 0 over an annealed run.

    A longer total raises `remaining`, or a finished run could learn no more. The noise and the
    easing follow the other two, which never rise: they spread what they have left over the rest.
    """

    remaining: Tensor  # of the run's steps, as the batch began. It scales the rates
    before: Tensor  # of the schedule, as the batch began
    after: Tensor  # of the schedule, as it ended

    @classmethod
    def of(cls, settings: Settings, remaining: Tensor, pace: Tensor, steps: Tensor) -> "Schedule":
        """For a batch of `steps` []. The `pace` [] is 1 until a run's total is changed."""
        later = (remaining - steps / settings.total_steps).clamp(min=0)
        return cls(remaining, pace * remaining, pace * later)


def share_remaining(settings: Settings, step: int) -> float:
    return max(0, 1 - step / settings.total_steps) if settings.anneal else 1.0
