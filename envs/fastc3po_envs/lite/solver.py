"""MuJoCo's soft contacts with their friction pyramid, solved by Newton's method.

There are V velocities, C contacts and N worlds. Of a contact's ten edges, the six for twisting and
rolling have so little friction that they count as its normal.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite.lanes import concatenate, inner, stack, stored

_MOST_ITERATIONS = 6
_TOLERANCE = 0.05  # In m/s², on an edge that starts or stops pushing.
_PYRAMID = np.array([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [1, 0, 0]], np.float32)
EDGES = len(_PYRAMID)
_EDGE_COUNTS = np.array([1, 1, 1, 1, 6], np.float32)
# MuJoCo's default solref and solimp.
_TIME, _LEAST_IMPEDANCE, _IMPEDANCE, _WIDTH = 0.02, 0.9, 0.95, 0.001


class Contacts(NamedTuple):
    distance: Array  # [C, N], negative where there is a contact
    # Along the normal and two tangents: blocks [3, C, columns, N], then zeros up to V.
    jacobian: Sequence[Any]
    mass: Array  # [C, N], the two bodies' reduced mass, times the points that this stands for


class _Guess(NamedTuple):
    iteration: Array  # []
    acceleration: Array  # [V, N]
    slack: Array  # [5, C, N], negative where an edge pushes
    solved: Array  # [N] bool. Such a world stays as it is, so the others cannot change its result.


def solve(
    mass: Array,
    force: Array,
    velocity: Array,
    contacts: Sequence[Contacts],
    friction: float,
    start: Array,
    last_slack: Array,
) -> tuple[Array, Array]:
    """The acceleration [V, N] under `force` [V, N], with `mass` [V, V, N], and the edges' slack.

    The first guess is that the edges push as they did at `last_slack` [5, C, N], which saves a
    quarter of the iterations. Where that is 0, it is that they push as under `start` [V, N].
    """
    size, worlds = force.shape
    pyramid = _PYRAMID * np.array([1, friction, friction], np.float32)
    rows, stiffness = _rows(contacts, velocity, friction)
    smooth = concatenate([jnp.broadcast_to(mass, (size, size, worlds)), -force[:, None]], 1)
    inertia = stored(jnp.diagonal(mass).T)

    def slack_at(acceleration: Array) -> Array:
        along = stored(rows[:, :, size] + inner(rows[:, :, :size], acceleration[None, None], 2))
        return stored(inner(pyramid.T[..., None, None], along))

    def flat(values: Array) -> Array:
        return values.reshape(-1, *values.shape[2:])

    def improve(now: _Guess) -> _Guess:
        active = jnp.where(now.slack < 0, stiffness, 0)
        squares = pyramid[:, :, None] * pyramid[:, None]
        coupling = stored(inner(squares[..., None, None], active))  # [3, 3, C, N]
        weighted = stored(inner(coupling[:, :, :, None], rows[:, :, :size]))
        whole = _minimum(stored(smooth + inner(flat(weighted)[:, :, None], flat(rows)[:, None])))
        direction, reached = whole - now.acceleration, slack_at(whole)
        change = reached - now.slack

        # One Newton step along the line, from its end, which is exact unless an edge switched.
        surprise = jnp.where((now.slack < 0) != (reached < 0), abs(reached), 0)
        pull, curve, surprise = stored(
            (stiffness * surprise, jnp.where(reached < 0, stiffness, 0) * change, surprise)
        )
        bend = inner(flat(curve), flat(change)) + inner(inertia * direction, direction)
        step = jnp.clip(1 + inner(flat(pull), flat(change)) / (bend + 1e-30), 1 / 16, 4)
        # The first guess has no line to search, since its slack is not that of its acceleration.
        step = stored(jnp.where(now.solved, 0, jnp.where(now.iteration, step, 1)))
        return _Guess(
            now.iteration + 1,
            now.acceleration + step * direction,
            now.slack + step * change,
            now.solved | (inner(flat(surprise), flat(surprise)) < _TOLERANCE**2),
        )

    def unsolved(now: _Guess) -> Array:
        return (now.iteration < _MOST_ITERATIONS) & ~now.solved.all()

    slack = jnp.where(last_slack == 0, slack_at(start), last_slack)
    first = _Guess(jnp.array(0), start, slack, jnp.zeros(worlds, bool))
    last = jax.lax.while_loop(unsolved, improve, first)
    return last.acceleration, last.slack


def _rows(contacts: Sequence[Contacts], velocity: Array, friction: float) -> tuple[Array, Array]:
    """The Jacobian, with a last column for no acceleration, and the edges' stiffness [5, C, N]."""
    distance = concatenate(each.distance for each in contacts)
    mass = concatenate(each.mass for each in contacts)
    jacobian = concatenate([_filled(each, len(velocity)) for each in contacts], axis=1)
    touches, impedance = (distance < 0) & (mass > 0), stored(_impedance(distance))
    stiffness = mass * impedance / (2 * friction**2 * (1 + friction**2) * (1 - impedance))
    spring = impedance * distance / (_IMPEDANCE * _TIME) ** 2
    resting = inner(jacobian, velocity[None, None], 2) * (2 / (_IMPEDANCE * _TIME))
    resting += spring * np.array([1, 0, 0], np.float32)[:, None, None]
    rows = jnp.where(touches[:, None], concatenate([jacobian, resting[:, :, None]], axis=2), 0)
    return rows, stiffness * _EDGE_COUNTS[:, None, None]


def _filled(contacts: Contacts, size: int) -> Array:
    """Their Jacobian [3, C, V, N]."""
    count, worlds = contacts.distance.shape
    rest = np.zeros((1, 1, size - sum(block.shape[2] for block in contacts.jacobian), 1))
    blocks = (*contacts.jacobian, rest)
    return concatenate([jnp.broadcast_to(b, (3, count, b.shape[2], worlds)) for b in blocks], 2)


def _impedance(distance: Array) -> Array:
    depth = jnp.minimum(jnp.abs(distance) / _WIDTH, 1)
    share = jnp.where(depth < 0.5, 2 * depth**2, 1 - 2 * (1 - depth) ** 2)
    return _LEAST_IMPEDANCE + share * (_IMPEDANCE - _LEAST_IMPEDANCE)


def _minimum(system: Array) -> Array:
    """The x [V, N] for which `system` [V, V + 1, N] takes (x, 1) to 0. It is positive definite."""
    rows: list[Array] = []  # Of the upper triangle, after elimination.
    inverses: list[Array] = []  # Of their first entries.
    for j, row in enumerate(jnp.unstack(system)):
        row = row[j:]
        for k in range(j):
            rest = jax.lax.slice_in_dim(rows[k], j - k, None)
            row -= rest * (jax.lax.slice_in_dim(rest, 0, 1) * inverses[k])
        rows.append(stored(row))
        inverses.append(stored(1 / rows[j][0]))
    found: list[Array] = []
    for row, inverse in zip(reversed(rows), reversed(inverses), strict=True):
        _, *entries, rest = jnp.unstack(row)
        found.insert(0, stored(-inverse * sum(map(jnp.multiply, entries, found), rest)))
    return stack(found)
