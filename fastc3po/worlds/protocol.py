"""All that the learner knows of a simulator. N is worlds, D observations, A actions."""

from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from fastc3po.errors import InputError, TrainingError

# The longest episode that training or evaluation waits for.
MAX_EPISODE_STEPS = 100_000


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
    # [N] bool: the world spent this step on its reset. None where no world ever does.
    idle: Tensor | None = None
    # [N] the simulator's steps that it spans. None where that is always one.
    steps: Tensor | None = None


class Worlds(Protocol):
    """Worlds that step together and reset themselves."""

    count: int
    device: torch.device

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        """Start over, and return [N, D]. World i's layouts follow from (seed, first_world + i).

        `stagger` cuts each world's first episode to a random length.
        """

    def step(self, actions: Tensor) -> Step:
        """Apply `actions`: float32 [N, A] within their limits, or int64 choices [N]."""


class TrainingWorlds(Worlds, Protocol):
    """An environment whose worlds can wait, and whose state goes into checkpoints."""

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        """Worlds that are `paused` [N] stay as they are, and their rows mean nothing."""

    def snapshot(self) -> dict[str, Tensor]:
        """Tensors [N, ...] on the CPU. Empty if the state cannot be saved."""

    def restore(self, snapshot: dict[str, Tensor]) -> None: ...


@runtime_checkable
class HoldingWorlds(Protocol):
    """Worlds that may have a fast path for a held action."""

    @property
    def holds(self) -> bool:
        """Whether `hold` may be called."""

    def hold(self, actions: Tensor, most: int, paused: Tensor | None = None) -> Step:
        """Up to `most` steps as one, which ends where an episode does."""


def checked_actions(actions: Tensor, count: int, device: torch.device) -> Tensor:
    """For `count` worlds of one of our tasks. Dense float32 ones are not copied."""
    if not isinstance(actions, Tensor):
        raise InputError(f"The actions must be a tensor, not {type(actions).__name__}.")
    if actions.shape != (count, 2) or actions.device != device:
        raise InputError(
            f"The actions must have the shape {count, 2} and be on {device}, "
            f"not {tuple(actions.shape)} on {actions.device}."
        )
    return actions.detach().float()


def endless_episode() -> TrainingError:
    return TrainingError(
        f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps. "
        "Wrap the environment in gymnasium.wrappers.TimeLimit."
    )
