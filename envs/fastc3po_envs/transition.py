"""What a batch of worlds reports after a step."""

from typing import Generic, NamedTuple, TypeVar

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
