"""What every wrapper shares."""

import torch
from torch import Tensor

from fastc3po.learning.context import Context
from fastc3po.state import State
from fastc3po.worlds.protocol import Step, TrainingWorlds


class Wrapper:
    """The `worlds` inside, as they are. A subclass replaces what it changes.

    It is captured with the rollout, so it reads nothing back. What it keeps between steps belongs
    in its snapshot.
    """

    def __init__(self, worlds: TrainingWorlds, context: Context) -> None:
        self.worlds, self.settings = worlds, context.settings
        self.count: int = worlds.count
        self.device: torch.device = worlds.device

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        return self.worlds.reset(seed, stagger=stagger, first_world=first_world)

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        return self.worlds.step(actions, paused)

    def snapshot(self) -> State:
        return self.worlds.snapshot()

    def restore(self, snapshot: State) -> None:
        self.worlds.restore(snapshot)
