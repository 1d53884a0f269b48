"""What a policy reads and what it chooses from."""

from dataclasses import dataclass, field
from typing import Any

from fastc3po_envs.symmetry import Symmetry

# A limit beyond this stands for no limit.
UNBOUNDED = 1e30


@dataclass(frozen=True)
class Spaces:
    """D flat observations, and either A numbers between limits or one of several choices."""

    observation_size: int
    low: tuple[float, ...] = ()  # [A]
    high: tuple[float, ...] = ()  # [A]
    choices: int = 0
    first_choice: int = 0
    # An outside environment's observation space, as `observations.structure_of` gives it.
    structure: list[Any] | None = field(default=None, compare=False)
    # Only our own tasks tell these: the channels of obstacles' lidars, the mirror image, and the
    # action [A] that drives straight ahead.
    obstacle_channels: tuple[int, ...] = field(default=(), compare=False)
    symmetry: Symmetry | None = field(default=None, compare=False)
    ahead: tuple[float, ...] = field(default=(), compare=False)

    @property
    def action_size(self) -> int:
        """How many outputs the actor has."""
        return self.choices or len(self.low)

    def __str__(self) -> str:
        if self.choices:
            actions = f"{self.choices} choices from {self.first_choice}"
        else:
            actions = f"{len(self.low)} actions from {min(self.low):g} to {max(self.high):g}"
        return f"{self.observation_size} observations and {actions}"
