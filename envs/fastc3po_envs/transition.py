"""What a batch of worlds reports after a step."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

# Contacts soon grow a difference in rounding, so a few worlds may part by more than the tolerance.
_TOLERANCE, ENOUGH_ALIKE = 0.02, 0.75

Array = TypeVar("Array")


class Transition(NamedTuple, Generic[Array]):
    obs: Array  # [N, D], the next episode's first where one ended
    final_obs: Array  # [N, D], before any reset
    reward: Array  # [N]
    cost: Array  # [N]
    costs: Array  # [N, S], in the order of Task.cost_sources
    terminated: Array  # [N] bool
    truncated: Array  # [N] bool
    diverged: Array  # [N] bool
    dropped_contacts: Array  # [N] int32


def blank_transition(task: Any, count: int, empty: Callable[..., Any]) -> Transition:
    """For an engine to fill, from a function of a shape and a NumPy type."""
    obs, row = (count, task.observation_size), (count,)
    return Transition(
        obs=empty(obs, np.float32),
        final_obs=empty(obs, np.float32),
        reward=empty(row, np.float32),
        cost=empty(row, np.float32),
        costs=empty((count, len(task.cost_sources)), np.float32),
        terminated=empty(row, np.bool_),
        truncated=empty(row, np.bool_),
        diverged=empty(row, np.bool_),
        dropped_contacts=empty(row, np.int32),
    )


def reported(moved: Transition[Any]) -> np.ndarray:
    """A row [N, ...] for each world, without the accelerometer, which rounding moves at once."""
    return np.column_stack([moved.obs[:, 3:], moved.final_obs[:, 3:], *moved[2:]])


def share_alike(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of the rows [N, ...] from two ways to take the same steps. 0 if ours are not finite."""
    alike = np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE).all(axis=1).mean()
    return float(alike * np.isfinite(ours).all())
