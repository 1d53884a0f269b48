"""The soft weld that drags a gremlin after its circling target."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.mjx.geometry import multiply, turned
from fastc3po_envs.mjx.state import Motion
from fastc3po_envs.physics.bodies import GRAVITY, GREMLIN_TRAVEL
from fastc3po_envs.physics.contact import DAMPING, WELD_MASS, WELD_MOMENT, WELD_STIFFNESS
from fastc3po_envs.rules import PHYSICS_STEPS

_FALL = np.array([0, 0, -GRAVITY, 0, 0, 0], np.float32)


def added_inertia(inertia: Array) -> Array:
    """What the weld adds [..., 6] to a body's `inertia` [..., 6]."""
    return inertia[..., :1] * np.repeat(np.array([WELD_MASS, WELD_MOMENT], np.float32), 3)


def wanted_acceleration(body: Motion, start: Array, time: Array) -> Array:
    """What the weld asks [..., 6] of bodies placed at `start` [..., 7], `time` seconds on."""
    circling = GREMLIN_TRAVEL * jnp.array([jnp.sin(time), jnp.cos(time), 0])
    target = start[..., :3] * jnp.array([1, 1, 2]) + circling
    turn = multiply(start[..., 3:] * jnp.array([1, -1, -1, -1]), body.position[..., 3:])
    error = jnp.concatenate([body.position[..., :3] - target, 2 * turn[..., 1:]], axis=-1)
    return -DAMPING * body.velocity - WELD_STIFFNESS * error


def target_time(control_steps: Array, index: Array, time_step: float) -> Array:
    """When the target was last set, at physics step `index`. The pass after the last keeps it."""
    return (control_steps * PHYSICS_STEPS + jnp.minimum(index, PHYSICS_STEPS - 1)) * time_step


def fly(
    body: Motion, inertia: Array, start: Array, control_steps: Array, time_step: float
) -> Motion:
    """Gremlins [G, ...] after a control step in which they touch nothing."""
    added = added_inertia(inertia)

    def physics_step(index: Array, body: Motion) -> Motion:
        wanted = wanted_acceleration(body, start, target_time(control_steps, index, time_step))
        acceleration = (added * wanted + inertia * _FALL) / (added + inertia)
        velocity = body.velocity + time_step * acceleration
        centre = body.position[..., :3] + time_step * velocity[..., :3]
        quaternion = turned(body.position[..., 3:], time_step * velocity[..., 3:])
        return Motion(jnp.concatenate([centre, quaternion], axis=-1), velocity, acceleration)

    return jax.lax.fori_loop(0, PHYSICS_STEPS, physics_step, body)
