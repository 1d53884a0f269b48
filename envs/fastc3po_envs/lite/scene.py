"""One control step of the robot, with S loose objects and K pairs of pieces, in N worlds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite import loose
from fastc3po_envs.lite.collide import Block, collide
from fastc3po_envs.lite.lanes import Vector, choose, product, turned_heading
from fastc3po_envs.lite.robots import LINKS, Car, Frame, Robot
from fastc3po_envs.lite.solver import Contacts, solve
from fastc3po_envs.physics.bodies import PHYSICS_STEPS, ROBOT_PARTS
from fastc3po_envs.physics.state import Motion


class Side(NamedTuple):
    """One piece of each pair."""

    in_slot: Array  # [S, K, N] bool. In none, a first piece is the robot's and a second is fixed.
    offset: Array  # [3, K, N], in its body
    half: Array  # [3, K, N]
    radius: Array  # [K, N]


class Cast(NamedTuple):
    """What a scene holds besides the robot."""

    slots: Motion  # [..., S, N]
    traits: loose.Traits  # [..., S, N]
    start: Array  # [5, S, N], where each was placed
    clock: Array  # [2, N], the cosine and sine of the time
    first: Side
    second: Side
    fixed: Array  # [5, K, N], the position of a second piece's body, if that is fixed
    link: Array  # [K, N], of the robot
    boxes: Array  # [K, N] bool
    mass: Array  # [K, N], reduced; 0 for no pair


def run(
    robot: Robot, friction: float, motion: Motion, action: Array, cast: Cast | None
) -> tuple[Motion, Motion | None]:
    """The robot and the slots after `action` [2, N]. Without a `cast`, the robot is alone."""
    slots = cast.slots if cast and cast.start.shape[1] else None

    def physics_step(index: Array, carry: tuple) -> tuple:
        motion, slots, clock = carry
        motion, slots = _accelerate(robot, friction, motion, action, slots, clock, cast)
        after = (robot.integrate(motion), None, clock)
        if cast and slots:
            turn = jnp.where(index < PHYSICS_STEPS - 1, robot.time_step, 0)
            moved = loose.integrate(slots, cast.traits, robot.time_step)
            after = (after[0], moved, turned_heading(clock[0], clock[1], turn))
        # The last pass only finds the accelerations that the sensors read.
        return choose(index < PHYSICS_STEPS, after, (motion, slots, clock))

    clock = tuple(cast.clock) if cast and slots else None
    return jax.lax.fori_loop(0, PHYSICS_STEPS + 1, physics_step, (motion, slots, clock))[:2]


def _accelerate(
    robot: Robot,
    friction: float,
    motion: Motion,
    action: Array,
    slots: Motion | None,
    clock: tuple[Array, Array],
    cast: Cast | None,
) -> tuple[Motion, Motion | None]:
    own, worlds = motion.velocity.shape
    frame, force = robot.frame(motion.position), robot.forces(motion, action)
    found = [_between_bodies(robot, frame, slots, cast)] if cast else []
    size = found[0].jacobian.shape[2] if found else own
    if isinstance(robot, Car):
        found.append(_with_floor(robot, frame, size))
    if not found:
        return motion._replace(acceleration=product(np.linalg.inv(robot.mass), force)), None

    contacts = Contacts(
        *(
            jnp.concatenate(each, axis)
            for each, axis in zip(zip(*found, strict=True), (0, 1, 0), strict=True)
        )
    )
    mass = jnp.asarray(np.pad(robot.mass, (0, size - own))[..., None], jnp.float32)
    velocity, start = motion.velocity, motion.acceleration
    if cast and slots:

        def joined(of_robot: Array, of_slots: Array) -> Array:
            return jnp.concatenate([of_robot, of_slots.reshape(-1, worlds)])

        inertia = jnp.asarray(cast.traits.inertia)
        mass += np.eye(size, dtype=np.float32)[..., None] * joined(jnp.zeros_like(force), inertia)
        force = joined(force, inertia * loose.acceleration(slots, cast.traits, cast.start, clock))
        velocity, start = joined(velocity, slots.velocity), joined(start, slots.acceleration)
    acceleration = solve(mass, force, velocity, contacts, friction, start)
    if slots:
        slots = slots._replace(acceleration=acceleration[own:].reshape(slots.velocity.shape))
    return motion._replace(acceleration=acceleration[:own]), slots


def _between_bodies(robot: Robot, frame: Frame, slots: Motion | None, cast: Cast) -> Contacts:
    first, second = cast.first, cast.second
    is_robot = ~first.in_slot.any(0)
    offset = Vector(*first.offset)
    a = Block(
        frame.origin.plus(frame.to_world(offset)), *frame.heading(), Vector(*first.half), first.radius
    )
    position = cast.fixed
    if slots:
        a = choose(is_robot, a, _placed(first, _of_slot(first, slots.position, 0)))
        position = _of_slot(second, slots.position, position)
    touch = collide(a, _placed(second, position), cast.boxes)

    # MuJoCo's pyramid has one level tangent, unless the normal is tilted and near the x axis.
    normal = touch.normal
    guide = choose(abs(normal.y) < 0.5, Vector(0.0, 1.0, 0.0), Vector(0.0, 0.0, 1.0))
    tangent = guide.plus(normal, -guide.dot(normal))
    length = jnp.sqrt(tangent.dot(tangent))
    tangent = Vector(*(each / length for each in tangent))
    axes = Vector(*map(jnp.stack, zip(normal, tangent, normal.cross(tangent), strict=True)))

    point = frame.to_local(touch.point.minus(frame.origin))
    columns = robot.row(point, frame.to_local(axes.times(-1.0 * is_robot)), cast.link)
    if slots:
        by_slot = []
        for slot, is_gremlin in enumerate(cast.traits.is_gremlin):
            sign = 1.0 * second.in_slot[slot] - first.in_slot[slot]
            arm = touch.point.minus(Vector(*slots.position[:3, slot]))
            third = jnp.where(is_gremlin, axes.z, arm.cross(axes).z)
            by_slot.append(Vector(axes.x, axes.y, third).times(sign))
        columns += [column for entry in zip(*by_slot, strict=True) for column in entry]
    return Contacts(touch.distance, jnp.stack(columns, axis=2), cast.mass * touch.points)


def _of_slot(side: Side, values: Array, otherwise: Array | float) -> Array:
    """From `values` [5, S, N], those [5, K, N] of each piece's slot."""
    for slot, inside in enumerate(side.in_slot):
        otherwise = jnp.where(inside, values[:, slot, None], otherwise)
    return jnp.asarray(otherwise)


def _placed(side: Side, position: Array) -> Block:
    x, y, z, cos, sin = position
    centre = Vector(x, y, z).plus(Vector(*side.offset).turned(cos, sin))
    return Block(centre, cos, sin, Vector(*side.half), side.radius)


def _with_floor(car: Car, frame: Frame, size: int) -> Contacts:
    """At both rims of each wheel, and under the caster."""
    feet = [
        (part.offset[0] + side * part.half_size[0], *part.offset[1:], part.half_size[2], part.link)
        for part in ROBOT_PARTS["car"]
        for side in {"box": (), "wheel": (-1, 1), "sphere": (0,)}[part.shape]
    ]
    *centre, radius = np.array([foot[:4] for foot in feet], np.float32).T[..., None]
    link = np.array([[LINKS.index(foot[4])] for foot in feet])
    mass = np.array([[1 / car.compliance[foot[4]]] for foot in feet], np.float32)

    along_x, along_y, up = (Vector(*entries) for entries in zip(*frame.axes, strict=True))
    lean = jnp.sqrt(up.y * up.y + up.z * up.z + 1e-12)
    spoke = choose(link == LINKS.index("caster"), up, Vector(0.0, up.y / lean, up.z / lean))
    lowest = Vector(*centre).plus(spoke, -radius)
    distance = frame.origin.z + up.dot(lowest)
    axes = Vector(*(jnp.stack(each)[:, None] for each in zip(up, along_x, along_y, strict=True)))
    columns = jnp.broadcast_arrays(*car.row(lowest.plus(up, -distance / 2), axes, link))
    columns += [jnp.zeros_like(columns[0])] * (size - len(columns))
    return Contacts(distance, jnp.stack(columns, axis=2), jnp.broadcast_to(mass, distance.shape))
