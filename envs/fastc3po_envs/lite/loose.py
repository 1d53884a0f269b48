"""Loose objects, each with three velocities: along x, along y, and a third.

The third is the yaw of a vase or a box, which slides upright, and the height of a gremlin, which
its weld keeps from turning. A position is x, y, z, and the yaw's cosine and sine. Arrays are
[entries, objects, N].
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite.lanes import turned_heading
from fastc3po_envs.physics import gremlins
from fastc3po_envs.physics.bodies import GRAVITY, GREMLIN_TRAVEL
from fastc3po_envs.physics.state import Motion

_GRIP_RATE = 100.0  # Per second: a soft contact turns to viscous drag at low speed.


class Traits(NamedTuple):
    """What stays the same about each object."""

    is_gremlin: Array | np.ndarray
    inertia: Array | np.ndarray  # [3, ...], with what a weld adds
    friction: Array | np.ndarray  # With the floor.
    footprint: Array | np.ndarray  # The mean distance from its centre at which it rubs.


def acceleration(body: Motion, traits: Traits, start: Array, clock: tuple[Array, Array]) -> Array:
    """Of objects that touch only the floor. `clock` is the cosine and sine of the time."""
    x, y, third = body.velocity
    rim = traits.footprint * third
    speed = jnp.sqrt(x * x + y * y + rim * rim + 1e-20)
    grip = jnp.minimum(traits.friction * GRAVITY / speed, _GRIP_RATE)
    leverage = traits.footprint**2 * traits.inertia[0] / traits.inertia[2]
    sliding = (-grip * x, -grip * y, -jnp.minimum(grip * leverage, 2 * _GRIP_RATE) * third)

    target = (
        start[0] + GREMLIN_TRAVEL * clock[1],
        start[1] + GREMLIN_TRAVEL * clock[0],
        2 * start[2],
    )
    pulled = [
        gremlins.IMPEDANCE * gremlins.pull(body.position[i] - target[i], body.velocity[i])
        for i in range(3)
    ]
    pulled[2] -= (1 - gremlins.IMPEDANCE) * GRAVITY
    return jnp.stack([jnp.where(traits.is_gremlin, *both) for both in zip(pulled, sliding, strict=True)])


def integrate(body: Motion, traits: Traits, time_step: float) -> Motion:
    """One physics step on, at its acceleration."""
    velocity = body.velocity + time_step * body.acceleration
    x, y, z, cos, sin = body.position
    along_x, along_y, third = time_step * velocity
    heading = turned_heading(cos, sin, jnp.where(traits.is_gremlin, 0, third))
    position = [x + along_x, y + along_y, jnp.where(traits.is_gremlin, z + third, z), *heading]
    return Motion(jnp.stack(position), velocity, body.acceleration)
