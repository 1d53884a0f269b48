"""MuJoCo's soft contacts with their friction pyramid, solved by Newton's method.

There are V velocities, C contacts and N worlds. Of a contact's ten edges, the six for twisting and
rolling have so little friction that they count as its normal.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_MOST_ITERATIONS = 8
_TOLERANCE = 0.05  # In m/s², on an edge that starts or stops pushing.
_NORMAL_EDGES = 6
# MuJoCo's default solref and solimp.
_TIME, _LEAST_IMPEDANCE, _IMPEDANCE, _WIDTH = 0.02, 0.9, 0.95, 0.001


class Contacts(NamedTuple):
    distance: Array  # [C, N], negative where there is a contact
    jacobian: Array  # [3, C, V, N], along the normal and two tangents
    mass: Array  # [C, N], the two bodies' reduced mass, times the points that this stands for


def solve(
    mass: Array, force: Array, velocity: Array, contacts: Contacts, friction: float, start: Array
) -> Array:
    """The acceleration [V, N] under `force` [V, N], with `mass` [V, V, N], from a first guess."""
    impedance = _impedance(contacts.distance)
    softness = 2 * friction**2 * (1 + friction**2) * (1 - impedance) / impedance
    stiffness = jnp.where(contacts.distance < 0, contacts.mass, 0) / softness
    jacobian = contacts.jacobian
    spring = impedance * contacts.distance / (_IMPEDANCE * _TIME) ** 2
    damped = velocity * (2 / (_IMPEDANCE * _TIME))

    def edges(acceleration: Array) -> Array:
        """[5, C, N], negative where an edge pushes."""
        normal, first, second = (jacobian * (acceleration + damped)).sum(2)
        normal, first, second = normal + spring, friction * first, friction * second
        return jnp.stack([normal + first, normal - first, normal + second, normal - second, normal])

    weights = jnp.stack([stiffness] * 4 + [_NORMAL_EDGES * stiffness])

    def improve(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        iteration, acceleration, slack, solved = carry
        active = jnp.where(slack < 0, weights, 0)
        unbalanced = (mass * acceleration[:, None]).sum(0) - force
        pushes = _along_axes(active * slack, friction)
        gradient = unbalanced + (jacobian * pushes[:, :, None]).sum((0, 1))
        direction = _solve_linear(mass + _curvature(jacobian, active, friction), -gradient)

        reached = edges(acceleration + direction)
        change = reached - slack
        # What the edges that start or stop add to the slope at the end of a whole step.
        surprise = jnp.where((slack < 0) != (reached < 0), jnp.abs(reached), 0) * (weights > 0)
        slope = -(weights * surprise * change).sum((0, 1))
        bend = (jnp.where(reached < 0, weights, 0) * change * change).sum((0, 1))
        bend += ((mass * direction[:, None]).sum(0) * direction).sum(0)
        step = jnp.where(solved, 0, jnp.clip(1 - slope / (bend + 1e-30), 1 / 16, 4))
        solved |= surprise.max((0, 1)) < _TOLERANCE
        return iteration + 1, acceleration + step * direction, slack + step * change, solved

    def unsolved(carry: tuple[Array, Array, Array, Array]) -> Array:
        return (carry[0] < _MOST_ITERATIONS) & ~carry[3].all()

    first = (jnp.array(0), start, edges(start), jnp.zeros(start.shape[-1], bool))
    return jax.lax.while_loop(unsolved, improve, first)[1]


def _impedance(distance: Array) -> Array:
    depth = jnp.minimum(jnp.abs(distance) / _WIDTH, 1)
    share = jnp.where(depth < 0.5, 2 * depth**2, 1 - 2 * (1 - depth) ** 2)
    return _LEAST_IMPEDANCE + share * (_IMPEDANCE - _LEAST_IMPEDANCE)


def _along_axes(edges: Array, friction: float) -> Array:
    """Forces [5, C, N] on the edges, as [3, C, N] along the normal and the tangents."""
    a, b, c, d, normal = edges
    return jnp.stack([a + b + c + d + normal, friction * (a - b), friction * (c - d)])


def _curvature(jacobian: Array, active: Array, friction: float) -> Array:
    """What edges of stiffness `active` [5, C, N] add to the mass: [V, V, N]."""
    normal, first, second = jacobian
    total, lean_first, lean_second = _along_axes(active, friction)[:, :, None]
    a, b, c, d, _ = friction**2 * active[:, :, None]
    weighted = jnp.concatenate(
        [
            total * normal + lean_first * first + lean_second * second,
            lean_first * normal + (a + b) * first,
            lean_second * normal + (c + d) * second,
        ]
    )
    return (jacobian.reshape(weighted.shape)[:, :, None] * weighted[:, None]).sum(0)


def _solve_linear(matrix: Array, right: Array) -> Array:
    """By Cholesky's method. As an extra row, `right` is solved forwards along the way."""
    size = len(right)
    stacked = jnp.concatenate([matrix, right[:, None]], axis=1)
    columns: list[Array] = []
    entries: list[list[Array]] = []
    for j, column in enumerate(stacked):
        for earlier, of_earlier in zip(columns, entries, strict=True):
            column -= earlier * of_earlier[j]
        columns.append(column / jnp.sqrt(column[j]))
        entries.append(list(columns[-1]))
    found: list[Array] = []
    for j in reversed(range(size)):
        rest = entries[j][size]
        for entry, known in zip(entries[j][j + 1 : size], found, strict=True):
            rest -= entry * known
        found.insert(0, rest / entries[j][j])
    return jnp.stack(found)
