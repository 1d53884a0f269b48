"""The contacts of N scenes at one instant, each with the robot, S slots and K pairs of parts.

A Jacobian has the robot's columns, and then those of the slots, by rate and then by slot.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite.collide import Block, collide
from fastc3po_envs.lite.frames import Frame, Vector, free_frame
from fastc3po_envs.lite.lanes import choose, stack, stored
from fastc3po_envs.lite.loose import Traits
from fastc3po_envs.lite.robots import LINKS, Car, Robot
from fastc3po_envs.lite.solver import Contacts
from fastc3po_envs.physics.bodies import ROBOT_PARTS
from fastc3po_envs.physics.geometry import DIAGONALS
from fastc3po_envs.physics.state import Motion

# The centre, radius and link of each of Car's.
_FEET = [
    (part.offset[0] + side * part.half_size[0], *part.offset[1:], part.half_size[2], part.link)
    for part in ROBOT_PARTS["car"]
    for side in {"box": (), "wheel": (-1, 1), "sphere": (0,)}[part.shape]
]
_FLOOR_AXES = Vector(*np.eye(3, dtype=np.float32)[:, [2, 0, 1], None, None])


class Slots(NamedTuple):
    """Loose objects, each array [..., S, N]."""

    motion: Motion
    traits: Traits
    start: Array  # [7, S, N], where each was placed
    clock: Array  # [2, N], the cosine and sine of the time

    @property
    def turn(self) -> bool:
        """If not, all are gremlins, which never meet the floor."""
        return len(self.motion.velocity) > 3


class Side(NamedTuple):
    """One part of each pair."""

    in_slot: Array  # [S, K, N] bool. In none, a first part is the robot's and a second is fixed.
    offset: Array  # [3, K, N], in its body
    half: Array  # [3, K, N]
    rounding: Array  # [K, N]


class Pairs(NamedTuple):
    first: Side
    second: Side
    fixed: Array  # [7, K, N], the position of a second part's body, if that is fixed
    link: Array  # [K, N], of the robot
    is_column: Array  # [K, N] bool, the second part
    boxes: Array  # [K, N] bool, both parts
    mass: Array  # [K, N], reduced; 0 for no pair


def count(robot: Robot, slots: Slots | None, pairs: Pairs | None) -> int:
    """How many contacts `find` gives."""
    corners = len(DIAGONALS) * slots.traits.footing[..., 0].size if slots and slots.turn else 0
    return (len(pairs.mass) if pairs else 0) + len(_FEET) * isinstance(robot, Car) + corners


def find(robot: Robot, frame: Frame, slots: Slots | None, pairs: Pairs | None) -> list[Contacts]:
    """Those of the pairs first, then those with the floor."""
    found = [_between_bodies(robot, frame, slots.motion if slots else None, pairs)] if pairs else []
    if isinstance(robot, Car):
        found.append(_car_with_floor(robot, frame))
    if slots and slots.turn:
        found.append(_slots_with_floor(robot, slots.motion, slots.traits))
    return found


def _between_bodies(robot: Robot, frame: Frame, slots: Motion | None, pairs: Pairs) -> Contacts:
    first, second = pairs.first, pairs.second
    is_robot, carrier, position = ~first.in_slot.any(0), frame, pairs.fixed
    if slots:
        carrier = choose(is_robot, frame, free_frame(_of_slot(first, slots.position, position)))
        position = _of_slot(second, slots.position, position)
    a, b = (
        Block(body.moved(Vector(*side.offset)), Vector(*side.half), side.rounding)
        for side, body in ((first, carrier), (second, free_frame(position)))
    )
    touch = collide(a, b, pairs.is_column, pairs.boxes)

    # MuJoCo's friction pyramid is aligned with these tangents.
    normal = touch.normal
    guide = choose(abs(normal.y) < 0.5, Vector(0.0, 1.0, 0.0), Vector(0.0, 0.0, 1.0))
    tangent = stored(guide.plus(normal, -guide.dot(normal)).unit())
    axes = Vector(*map(stack, zip(normal, tangent, normal.cross(tangent), strict=True)))

    point = stored(frame.to_local(touch.point.minus(frame.origin)))
    columns = robot.row(point, stored(frame.to_local(axes.times(-1.0 * is_robot))), pairs.link)
    of_slots = None
    if slots:
        signs = (1.0 * second.in_slot - first.in_slot).swapaxes(0, 1)
        arms = Vector(*(each[:, None] for each in touch.point)).minus(Vector(*slots.position[:3]))
        directions = Vector(*(each[:, :, None] for each in axes)).times(signs)
        of_slots = [*directions, *arms.cross(directions)][: len(slots.velocity)]
    return Contacts(
        touch.distance,
        [*(each[:, :, None] for each in columns), *(of_slots or ())],
        pairs.mass * touch.points,
    )


def _car_with_floor(car: Robot, frame: Frame) -> Contacts:
    """At both rims of each wheel, and under the caster."""
    *centre, radius = np.array([foot[:4] for foot in _FEET], np.float32).T[..., None]
    link = np.array([[LINKS.index(foot[4])] for foot in _FEET])
    mass = np.array([[1 / car.compliance[foot[4]]] for foot in _FEET], np.float32)

    up = Vector(*(axis.z for axis in frame.axes))
    spoke = choose(link == LINKS.index("caster"), up, up._replace(x=0.0).unit())
    lowest = stored(Vector(*centre).plus(spoke, -radius))
    distance = frame.origin.z + up.dot(lowest)
    point, axes = stored((lowest.plus(up, -distance / 2), frame.to_local(_FLOOR_AXES)))
    columns = [each[:, :, None] for each in car.row(point, axes, link)]
    return Contacts(distance, columns, jnp.broadcast_to(mass, distance.shape))


def _slots_with_floor(robot: Robot, slots: Motion, traits: Traits) -> Contacts:
    """At the four lowest corners of each of their boxes."""
    count, worlds = slots.position.shape[1:]
    corners = len(DIAGONALS) * len(traits.footing)
    frame = free_frame(slots.position)
    arms = Vector(*(traits.half[:, None] * DIAGONALS.T[..., None, None, None]))
    arms = stored(frame.to_world(arms))
    arms = Vector(*(jnp.where(arms.z > 0, -each, each).reshape(-1, 1, worlds) for each in arms))
    distance = jnp.tile(frame.origin.z, (corners, 1)) + arms.z[:, 0]
    arms = stored(arms._replace(z=arms.z - distance[:, None] / 2))

    own = np.tile(np.eye(count, dtype=np.float32), (corners, 1))[..., None]
    directions = Vector(*(each[..., None] * own for each in _FLOOR_AXES))
    columns = [
        np.zeros((1, 1, len(robot.mass), 1), np.float32),
        *directions,
        *arms.cross(directions),
    ]
    return Contacts(distance, columns, jnp.tile(traits.footing.reshape(-1, worlds), (4, 1)))


def _of_slot(side: Side, values: Array, otherwise: Array) -> Array:
    """From `values` [7, S, N], those [7, K, N] of each part's slot."""
    for slot, inside in enumerate(side.in_slot):
        otherwise = jnp.where(inside, values[:, slot, None], otherwise)
    return stored(otherwise)
