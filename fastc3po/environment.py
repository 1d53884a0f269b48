"""All that the learner knows of a simulator. N is worlds, D observations, A actions."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Step(NamedTuple):
    """One control step of every world. The receiver owns these tensors."""

    obs: Tensor  # [N, D] after the automatic reset
    final_obs: Tensor  # [N, D] before it
    reward: Tensor  # [N]
    cost: Tensor  # [N]
    costs: Tensor  # [N, S] by the task's cost sources
    terminated: Tensor  # [N] bool: nothing follows, so there is no value to bootstrap from
    truncated: Tensor  # [N] bool: cut short, by the time limit or by divergence
    diverged: Tensor  # [N] bool: the world went non-finite and was reset
    dropped_contacts: Tensor  # [N] int32


class Environment(Protocol):
    """Worlds that step together and reset themselves."""

    count: int
    device: torch.device

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        """Start over, and return [N, D]. World i's layouts follow from (seed, first_world + i).

        `stagger` cuts each world's first episode to a random length.
        """

    def step(self, actions: Tensor) -> Step:
        """Apply `actions` [N, A], which may lie outside [-1, 1]."""


class TrainingEnvironment(Environment, Protocol):
    """An environment whose state goes into checkpoints."""

    def snapshot(self) -> dict[str, Tensor]: ...

    def restore(self, snapshot: dict[str, Tensor]) -> None: ...
