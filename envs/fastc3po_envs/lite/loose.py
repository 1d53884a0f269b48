"""Vases, the box and gremlins, as free bodies with all their velocities along the world's axes.

A position is [7, ...]: the centre, then the quaternion. Their inertia stays that of an upright
body, which is exact for a cube. A gremlin's weld keeps it from turning, so where every loose object
is a gremlin, rates are [3, ...] and not [6, ...].
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite.frames import Vector, multiply, turn
from fastc3po_envs.lite.lanes import concatenate, stack
from fastc3po_envs.physics.bodies import GRAVITY, GREMLIN_TRAVEL, PHYSICS_STEPS
from fastc3po_envs.physics.gremlins import IMPEDANCE, STIFFNESS, pull
from fastc3po_envs.physics.state import Motion

_SAG = GRAVITY * (1 - IMPEDANCE) / (IMPEDANCE * STIFFNESS)


class Traits(NamedTuple):
    """What stays the same about each loose object."""

    is_gremlin: Any
    inertia: Any  # [3 or 6, ...], with what a weld adds
    half: Any  # [3, B, ...], of the boxes about its centre on whose corners it stands
    footing: Any  # [B, ...], the mass of each such corner's contact with the floor


def free_acceleration(body: Motion, traits: Traits, start: Array, clock: Array) -> Array:
    """Without contacts. `clock` [2, ...] is the cosine and sine of the time."""
    target = _anchor(start).plus(Vector(clock[1], clock[0], 0.0), GREMLIN_TRAVEL)
    error = Vector(*body.position[:3]).minus(target)
    pulled = (IMPEDANCE * pull(*each) for each in zip(error, body.velocity[:3], strict=True))
    linear = [
        jnp.where(traits.is_gremlin, *each) for each in zip(pulled, (0, 0, -GRAVITY), strict=True)
    ]
    return stack(linear + [jnp.zeros_like(linear[0])] * (len(body.velocity) - 3))


def integrate(body: Motion, time_step: float) -> Motion:
    """One physics step on, at its acceleration."""
    velocity = body.velocity + time_step * body.acceleration
    quaternion = body.position[3:]
    if len(velocity) > 3:
        quaternion = stack(multiply(turn(Vector(*velocity[3:]), time_step), tuple(quaternion)))
    position = concatenate([body.position[:3] + time_step * velocity[:3], quaternion])
    return Motion(position, velocity, body.acceleration)


def fly(body: Motion, start: Array, clock: Array, time_step: float) -> Motion:
    """Gremlins after a control step in which they touch nothing, which is a linear map."""
    anchor = jnp.stack(_anchor(start))
    cos, sin = GREMLIN_TRAVEL * clock
    circling = (jnp.stack([x, y, 0 * x])[:, None] for x, y in ((sin, cos), (cos, -sin)))
    first = (body.position[:3] - anchor, body.velocity[:3], *circling)
    offset, velocity = (sum(map(jnp.multiply, row, first)) for row in _flight(time_step))
    position = jnp.concatenate([anchor + offset, body.position[3:]])
    return body._replace(position=position, velocity=jnp.concatenate([velocity, body.velocity[3:]]))


def _flight(time_step: float) -> list[list[float]]:
    """The last offset and velocity, as shares of the first two and of the target's first two."""
    offset, velocity, target, target_velocity = np.eye(4)
    for time in time_step * np.arange(PHYSICS_STEPS):
        error = offset - target * np.cos(time) - target_velocity * np.sin(time)
        velocity = velocity + time_step * IMPEDANCE * pull(error, velocity)
        offset = offset + time_step * velocity
    return [offset.tolist(), velocity.tolist()]


def _anchor(start: Array) -> Vector:
    """The middle of a gremlin's circle."""
    return Vector(start[0], start[1], 2 * start[2] - _SAG)
