"""Holds each action for several steps, so that the networks see fewer rows and noise persists."""

import torch
from torch import Tensor

from fastc3po.learning.context import Context
from fastc3po.learning.wrappers.wrapper import Wrapper
from fastc3po.worlds.protocol import HoldingWorlds, Step, TrainingWorlds

_SUMMED = ("reward", "cost", "costs", "dropped_contacts", "steps")


class HeldActions(Wrapper):
    """For training only: the delivered policy acts at every step.

    A world whose episode ends waits out the hold. So no action, reward or cost crosses an episode's
    end, and `final_obs` is where the episode really ended.
    """

    def __init__(self, worlds: TrainingWorlds, context: Context) -> None:
        super().__init__(worlds, context)
        self._hold = worlds.hold if isinstance(worlds, HoldingWorlds) and worlds.holds else None
        self._extend = context.fused(_extend)
        self._one = torch.ones(self.count, device=self.device)

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        if self._hold:  # in one launch. What follows is its plain twin.
            return self._hold(actions, self.settings.action_repeat, paused)
        held = self._tensors(self.worlds.step(actions, paused))
        waiting = held["terminated"] | held["truncated"]
        waiting = waiting if paused is None else waiting | paused
        for _ in range(self.settings.action_repeat - 1):
            step = self._tensors(self.worlds.step(actions, waiting))
            waiting, *joined = self._extend(held, step, waiting)
            held = dict(zip(held, joined, strict=True))
        return Step(**held)

    def _tensors(self, step: Step) -> dict[str, Tensor]:
        step = step._replace(steps=self._one) if step.steps is None else step
        return {name: each for name, each in step._asdict().items() if each is not None}


def _extend(
    held: dict[str, Tensor], step: dict[str, Tensor], waiting: Tensor
) -> tuple[Tensor, ...]:
    """Who waits next [N], and then each of `held`, with `step` added where not `waiting` [N]."""
    joined = {}
    for name, so_far in held.items():
        longer = so_far + step[name] if name in _SUMMED else step[name]
        # A waiting world's row may hold anything, so a mask could not multiply it away.
        joined[name] = so_far.where(waiting if so_far.ndim == 1 else waiting[:, None], longer)
    return waiting | joined["terminated"] | joined["truncated"], *joined.values()
