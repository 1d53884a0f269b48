"""One control step of the robot, with S loose objects and K pairs of parts, in N worlds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite import contacts, loose
from fastc3po_envs.lite.contacts import Pairs, Slots
from fastc3po_envs.lite.frames import turned_heading
from fastc3po_envs.lite.lanes import choose, concatenate, product, stack, stored
from fastc3po_envs.lite.robots import Robot
from fastc3po_envs.lite.solver import EDGES, solve
from fastc3po_envs.physics.bodies import PHYSICS_STEPS
from fastc3po_envs.physics.state import Motion


class Stepped(NamedTuple):
    robot: Motion
    slots: Any  # Their motion, or None where there are none.
    met: Any  # [K, N] bool, at any time; or None
    slack: Array  # [5, C, N], where the solver left it


def run(
    robot: Robot,
    friction: float,
    motion: Motion,
    action: Array,
    pairs: Pairs | None = None,
    slots: Slots | None = None,
) -> Stepped:
    """What `action` [2, N] leads to."""
    time_step = robot.time_step

    def physics_step(index: Array, carry: tuple[Stepped, Any]) -> tuple:
        now, clock = carry
        held = slots._replace(motion=now.slots, clock=clock) if slots else None
        found = _accelerate(robot, friction, now.robot, action, pairs, held, now.slack)
        after = (robot.integrate(found.robot), slots and loose.integrate(found.slots, time_step))
        if slots:
            turn = jnp.where(index < PHYSICS_STEPS - 1, time_step, 0)
            clock = stack(turned_heading(clock[0], clock[1], turn))
        # The last pass only finds the accelerations that the sensors read.
        of_robot, of_slots = choose(index < PHYSICS_STEPS, after, found[:2])
        return Stepped(
            of_robot, of_slots, now.met | found.met if pairs else None, found.slack
        ), clock

    slack = jnp.zeros((EDGES, contacts.count(robot, slots, pairs), action.shape[-1]))
    first = Stepped(motion, slots and slots.motion, pairs and jnp.zeros_like(pairs.boxes), slack)
    return jax.lax.fori_loop(0, PHYSICS_STEPS + 1, physics_step, (first, slots and slots.clock))[0]


def _accelerate(
    robot: Robot,
    friction: float,
    motion: Motion,
    action: Array,
    pairs: Pairs | None,
    slots: Slots | None,
    slack: Array,
) -> Stepped:
    """The same positions and velocities, with their accelerations."""
    own, worlds = motion.velocity.shape
    frame, force = stored(robot.frame(motion.position)), robot.forces(motion, action)
    found = contacts.find(robot, frame, slots, pairs)
    met = (found[0].distance < 0) & (pairs.mass > 0) if pairs else None
    if not found:
        acceleration = product(np.linalg.inv(robot.mass), force)
        return Stepped(motion._replace(acceleration=acceleration), None, None, slack)

    mass = jnp.asarray(robot.mass[..., None], jnp.float32)
    if not slots:
        _, velocity, start = motion
        acceleration, slack = solve(mass, force, velocity, found, friction, start, slack)
        return Stepped(motion._replace(acceleration=acceleration), None, met, slack)

    def joined(of_robot: Array, of_slots: Array) -> Array:
        return concatenate([of_robot, of_slots.reshape(-1, worlds)])

    body, traits, *where = slots
    inertia = joined(jnp.zeros_like(force), traits.inertia)
    added = ((0, len(inertia) - own),) * 2
    mass = np.pad(robot.mass, added)[..., None] + np.eye(len(inertia))[..., None] * inertia
    force = joined(force, traits.inertia * loose.free_acceleration(body, traits, *where))
    velocity, start = map(joined, motion[1:], body[1:])
    acceleration, slack = solve(mass, force, velocity, found, friction, start, slack)
    return Stepped(
        motion._replace(acceleration=acceleration[:own]),
        body._replace(acceleration=acceleration[own:].reshape(body.velocity.shape)),
        met,
        slack,
    )
