"""The soft weld that drags a gremlin after its circling target.

A weld is always active, so MuJoCo's solver treats it exactly as an added inertia and a force.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.physics.bodies import GRAVITY, GREMLIN_SOLREF, GREMLIN_TRAVEL, PHYSICS_STEPS
from fastc3po_envs.physics.geometry import multiply, turned
from fastc3po_envs.physics.state import Motion

IMPEDANCE = 0.95  # MuJoCo's largest: a gremlin always lags its target by over a millimetre.
_TIME, _RATIO = GREMLIN_SOLREF
_DAMPING = 2 / (IMPEDANCE * _TIME)
STIFFNESS = 1 / (IMPEDANCE * _TIME**2 * _RATIO**2)
_FALL = np.array([0, 0, -GRAVITY, 0, 0, 0], np.float32)


def added_inertia(inertia: Array) -> Array:
    """What the weld adds [..., 6] to a body's `inertia` [..., 6].

    MuJoCo 2.3.3 scales all six of a weld's rows by the mass, so a gremlin hardly turns. It measures
    turns by half angles, hence the quarter.
    """
    rows = np.repeat(np.array([1, 1 / 4], np.float32), 3)
    return inertia[..., :1] * rows * (IMPEDANCE / (1 - IMPEDANCE))


def wanted_acceleration(body: Motion, start: Array, time: Array) -> Array:
    """What the weld asks [..., 6] of bodies placed at `start` [..., 7], `time` seconds on."""
    circling = GREMLIN_TRAVEL * jnp.array([jnp.sin(time), jnp.cos(time), 0])
    target = start[..., :3] * jnp.array([1, 1, 2]) + circling
    turn = multiply(start[..., 3:] * jnp.array([1, -1, -1, -1]), body.position[..., 3:])
    error = jnp.concatenate([body.position[..., :3] - target, 2 * turn[..., 1:]], axis=-1)
    return pull(error, body.velocity)


def pull(error: Any, velocity: Any) -> Any:
    """The acceleration that the weld asks of a coordinate which is `error` past its target."""
    return -_DAMPING * velocity - STIFFNESS * error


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
