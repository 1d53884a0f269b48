"""A first-order policy step: epochs of minibatches, until the KL passes its limit."""

from abc import abstractmethod

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.algorithm import PolicyStep
from fastc3po.learning.batch import Batch, Samples
from fastc3po.learning.context import Context, Figures
from fastc3po.learning.fade import faded_rate
from fastc3po.learning.optimiser import Optimiser
from fastc3po.models.networks import Actor
from fastc3po.state import State


class GradientStep(PolicyStep):
    own_settings = frozenset(["policy_lr", "clip", "kl_stop"])

    def __init__(self, actor: Actor, context: Context) -> None:
        super().__init__(actor, context)
        self._optimiser = Optimiser(actor, self._losses, context)

    @abstractmethod
    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """What to raise. All are [m]."""

    def step(self, batch: Batch, remaining: Tensor) -> Figures:
        settings, rows = self.settings, batch.rows
        rate = remaining * settings.policy_lr * faded_rate(batch, settings, remaining)
        stopped = torch.zeros_like(remaining, dtype=torch.bool)
        epochs = torch.zeros_like(remaining, dtype=torch.int64)
        for minibatches in rows.shuffles(*_passes(settings), self.context.generator):
            self._optimiser.epoch(batch.samples, rows, minibatches, rate, skip=stopped)
            epochs, kl = epochs + ~stopped, batch.kl()
            stopped = ~(kl < settings.kl_stop)
            # A graph cannot stop, so its later epochs run and change nothing.
            if not self.context.compilation.captured_update and stopped:
                break
        return {"kl": kl, "policy_epochs": epochs}

    def state(self) -> State:
        return self._optimiser.state()

    @classmethod
    def floats_per_row(cls, settings: Settings) -> int:
        return 3 * sum(settings.hidden) // _passes(settings)[1]

    def _losses(self, samples: Samples) -> Tensor:
        return -self.objective(samples.log_ratio(self.actor), samples.advantages)


def _passes(settings: Settings) -> tuple[int, int]:
    """Epochs and minibatches. Below the ladder's top there is one step, which no clip touches."""
    return (settings.epochs, settings.minibatches) if settings.ladder == "tr" else (1, 1)
