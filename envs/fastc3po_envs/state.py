"""What the pure JAX functions of both engines give, and a task's own reward and cost functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fastc3po_envs.checks import TaskError
from fastc3po_envs.layout import ORDER
from fastc3po_envs.runtime import configure_jax
from fastc3po_envs.task import Task


class State(NamedTuple):
    """One world, and what its last step gave."""

    episode: Any  # What carries over from step to step, in a form that only its engine reads.
    obs: Array  # [D], the next episode's first if one just ended
    final_obs: Array  # [D], before any reset
    reward: Array  # []
    cost: Array  # []
    costs: dict[str, Array]  # [] for each of Task.cost_sources
    goal_met: Array  # [] bool
    terminated: Array  # [] bool
    truncated: Array  # [] bool
    diverged: Array  # [] bool
    dropped_contacts: Array  # [] int32


class Events(NamedTuple):
    """One step of one world, as a task's own reward or cost function sees it."""

    reward: Array  # [], the standard one
    cost: Array  # [], the standard one
    costs: dict[str, Array]  # [] for each of Task.cost_sources
    goal_met: Array  # [] bool
    action: Array  # [2], clipped, with any delay and noise
    sensors: Array  # [12] or [24], the start of the observation
    positions: dict[str, Array]  # [count, 3] for "agent", "goal" and each kind of object
    previous_action: Array  # [2], as `action` was a step ago, or 0 in an episode's first step


def own_scores(task: Task, events: Events) -> tuple[Array, Array]:
    """The reward [] and cost [], from the task's own functions where it has them."""
    return _own(task, "reward", events), _own(task, "cost", events)


def check_own_functions(task: Task) -> None:
    """Refuse those that JAX cannot run, before anything is compiled."""
    configure_jax()  # They may start JAX.

    def floats(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    events = Events(
        reward=floats(),
        cost=floats(),
        costs=dict.fromkeys(task.cost_sources, floats()),
        goal_met=jax.ShapeDtypeStruct((), bool),  # type: ignore[arg-type]
        action=floats(task.action_size),
        previous_action=floats(task.action_size),
        sensors=floats(task.sensor_size),
        positions={kind: floats(task.count_of(kind), 3) for kind in ORDER if task.count_of(kind)},
    )
    jax.eval_shape(lambda events: own_scores(task, events), events)


def _own(task: Task, score: str, events: Events) -> Array:
    name = f"{score}_function"
    if (function := getattr(task, name)) is None:
        return getattr(events, score)
    try:
        return jnp.asarray(function(events), jnp.float32).reshape(())
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        message = f"{name} must return one number, using jax.numpy and no `if`. {cause}"
        raise TaskError(message) from error
