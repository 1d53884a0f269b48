"""This module defines the vectorised environment, which is all the learner knows of a simulator.

In shapes, N is the number of worlds, D the size of an observation, and A that of an action.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.errors import InputError, TrainingError

# The longest episode that training or evaluation waits for.
MAX_EPISODE_STEPS = 100_000


class Step(NamedTuple):
    """Holds one control step of every world. The receiver owns these tensors."""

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
    # [N] the simulator's steps that it spans, under action repeat. None where that is always one.
    steps: Tensor | None = None
    # Each [N]: the task's own, where a wrapper may have changed `reward` or `cost`. Else None.
    own_reward: Tensor | None = None
    own_cost: Tensor | None = None
    # Each [N, K], in training with limits by name or cost shaping: the task's own cost that each
    # limit counts, and what shaping adds to learn from. Else None.
    limit_costs: Tensor | None = None
    shaping_costs: Tensor | None = None

    @classmethod
    def of(
        cls,
        obs: Tensor,
        final_obs: Tensor,
        reward: Tensor,
        cost: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        costs: Tensor | None = None,
    ) -> "Step":
        """Make a step with no divergence and no dropped contacts.

        `costs` [N, S] has a column for each of the task's `cost_sources`, if it has any.
        """
        if costs is None:
            costs = cost.new_zeros(len(cost), 0)
        diverged = torch.zeros_like(terminated)
        dropped = diverged.int()
        return cls(obs, final_obs, reward, cost, costs, terminated, truncated, diverged, dropped)


class TrainingWorlds(ABC):
    """Defines a vectorised environment, whose worlds step together and reset themselves."""

    count: int
    device: torch.device
    # Whether it steps on the CPU, where pausing saves time and reading results stalls nothing.
    steps_on_host: bool = False

    @abstractmethod
    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        """Reset every world, and return the observations [N, D].

        World i's layouts follow from (seed, first_world + i). `stagger` cuts each world's first
        episode to a random length.
        """

    @abstractmethod
    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        """Apply `actions`: float32 [N, A] within their limits, or int64 choices [N].

        Worlds that are `paused` [N] stay as they are, and their rows mean nothing. Of a user's
        worlds, only action repeat pauses any.
        """

    def hold(self, actions: Tensor, most: int) -> Step | None:
        """Repeat `actions` for up to `most` steps in one launch, or return None where it cannot.

        This is fused action repeat. The result sums the steps. A world stops at its episode's end.
        """
        return None

    def distances(self) -> Tensor | None:
        """Return how far each world now is from each source of cost [N, S], or None if unknown.

        A distance is 0 where the cost begins. One column [N, 1] may stand for all costs. The
        receiver owns the tensor.
        """
        return None

    def relative_speeds(self) -> Tensor | None:
        """Return the last step's speeds [N] as multiples of the speed limit, if there is one."""
        return None

    def snapshot(self) -> dict[str, Tensor]:
        """Return the state as tensors [N, ...] on the CPU, or nothing if it cannot be saved."""
        return {}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        """Continue from the state that `snapshot` returned."""
        raise ValueError(f"{type(self).__name__} has no state to restore.")

    def close(self) -> None:  # noqa: B027
        """Release any resources other than memory."""


class ForwardingWorlds(TrainingWorlds):
    """Forwards to other `worlds`, as a base for wrappers that change only how they step."""

    def __init__(self, worlds: TrainingWorlds) -> None:
        self.worlds, self.count, self.device = worlds, worlds.count, worlds.device

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        return self.worlds.reset(seed, stagger=stagger, first_world=first_world)

    def distances(self) -> Tensor | None:
        return self.worlds.distances()

    def relative_speeds(self) -> Tensor | None:
        return self.worlds.relative_speeds()

    def snapshot(self) -> dict[str, Tensor]:
        return self.worlds.snapshot()

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        self.worlds.restore(snapshot)


def checked_actions(actions: Tensor, shape: tuple[int, int], device: torch.device) -> Tensor:
    """Validate a built-in task's actions, and return them as float32, copied only if needed."""
    if not isinstance(actions, Tensor):
        raise InputError(f"The actions must be a tensor, not {type(actions).__name__}.")
    if actions.shape != shape or actions.device != device:
        raise InputError(
            f"The actions must have the shape {shape} and be on {device}, "
            f"not {tuple(actions.shape)} on {actions.device}."
        )
    return actions.detach().float()


def endless_episode() -> TrainingError:
    """Return the error for an episode that outlasts `MAX_EPISODE_STEPS`."""
    return TrainingError(
        f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps. "
        "Wrap the environment in gymnasium.wrappers.TimeLimit."
    )
