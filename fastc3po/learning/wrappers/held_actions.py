"""Holds each action for several steps, so that the networks see fewer rows and noise persists."""

import torch
from torch import Tensor

from fastc3po.learning.context import Context
from fastc3po.learning.wrappers.wrapper import Wrapper
from fastc3po.worlds.protocol import Step

_SUMMED = ("reward", "cost", "costs", "dropped_contacts", "steps", "own_reward", "own_cost")


class HeldActions(Wrapper):
    """For training only: the delivered policy acts at every step.

    A world whose episode ends waits out the hold. So no action, reward or cost crosses an episode's
    end, and `final_obs` is where the episode really ended.
    """

    needed_to_act, symmetric = False, True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._extend = context.fused(_extend)

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        if at_once := self.worlds.hold(actions, self.settings.action_repeat, paused):
            return at_once  # What follows is its plain twin.
        held = self._tensors(self.worlds.step(actions, paused))
        waiting = held["terminated"] | held["truncated"]
        waiting = waiting if paused is None else waiting | paused
        for _ in range(self.settings.action_repeat - 1):
            step = self._tensors(self.worlds.step(actions, waiting))
            waiting, *joined = self._extend(held, step, waiting)
            held = dict(zip(held, joined, strict=True))
        return Step(**held)

    def _tensors(self, step: Step) -> dict[str, Tensor]:
        step = step._replace(steps=torch.ones_like(step.reward)) if step.steps is None else step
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
