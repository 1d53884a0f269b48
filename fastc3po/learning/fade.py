"""Narrows the action noise towards the end of a run, since evaluation plays without any.

Caution widens the noise many times over. A policy that has never played without it can stick where
it is charged at every step.

The log of the noise falls in a straight line to its first value. Noise that is no wider than that
is left to the learner. `left` is the share of the run that was to go when `batch` began.
"""

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.batch import Batch
from fastc3po.models.distributions import Gaussian


@torch.no_grad()
def fade_noise(batch: Batch, settings: Settings, left: float) -> None:
    """Call it after the policy's step."""
    if (excess := _excess(batch, settings, left)) is not None:
        batches_left = max(1.0, left * settings.total_steps / batch.rows.size)
        ceiling = settings.initial_log_std + excess * (1 - 1 / batches_left)
        batch.actor.get_parameter("log_std").clamp_(max=ceiling)


def faded_rate(batch: Batch, settings: Settings, left: float) -> float:
    """A factor for the policy's learning rate: the root of the share of the noise that remains.

    Under narrower noise, the same step changes the policy's choices more.
    """
    if (excess := _excess(batch, settings, left)) is None:
        return 1.0
    fallen = excess.mean() * (settings.fade / left - 1)  # the line, followed back to its start
    return torch.exp(-fallen / 2).item()


def _excess(batch: Batch, settings: Settings, left: float) -> Tensor | None:
    """[A] how far the log of the noise is above its first value. None where nothing fades."""
    if settings.anneal and left <= settings.fade and isinstance(batch.behaviour, Gaussian):
        return (batch.behaviour.log_std - settings.initial_log_std).clamp(min=0)
    return None
