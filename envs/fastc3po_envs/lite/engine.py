"""Gives each world the smallest scene that holds all it can touch."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.compaction import when
from fastc3po_envs.costs import MOVING_SPEED
from fastc3po_envs.engine import Readings
from fastc3po_envs.layout import Layout
from fastc3po_envs.lite import loose, scene
from fastc3po_envs.lite.collide import Block, gap
from fastc3po_envs.lite.lanes import Vector, choose, turned_heading, worlds_last
from fastc3po_envs.lite.pieces import Pieces
from fastc3po_envs.lite.robots import Car, Point
from fastc3po_envs.physics.bodies import PHYSICS_STEPS
from fastc3po_envs.physics.broadphase import least
from fastc3po_envs.physics.state import Motion
from fastc3po_envs.task import Task

_SLACK = 0.005  # Metres, for what a body gains by speeding up within the step.
_DEEP = 1e-4


class Physics(NamedTuple):
    """One world, with L loose objects, F fixed ones and Q pairs of pieces."""

    robot: Motion
    loose: Motion  # [..., L]
    start: Array  # [5, L + F], where each object was placed
    steps: Array  # [] int32, control steps since then
    gaps: Array  # [Q]
    dropped_contacts: Array  # [] int32, in the last control step


class _Room(NamedTuple):
    slots: int
    pairs: int
    cpu_chunk: int
    gpu_share: float


class LiteEngine:
    cpu_options: Mapping[str, Any] = {"xla_cpu_prefer_vector_width": 512}

    def __init__(self, task: Task) -> None:
        self._robot = Car(task) if task.robot == "car" else Point(task)
        self._pieces = pieces = Pieces(task, self._robot)
        self._run = worlds_last(partial(scene.run, self._robot, pieces.friction))
        self._rooms = _rooms(pieces)
        self.bytes_per_world = 20_000 + 100 * len(pieces.pairs)

    def place(self, layout: Layout) -> Physics:
        pieces = self._pieces
        x, y, yaw = jnp.vstack([jnp.zeros((0, 3)), *(layout[kind] for kind in self._kinds())]).T
        start = jnp.stack([x, y, pieces.height, jnp.cos(yaw), jnp.sin(yaw)])
        robot, still = self._robot.at_rest(layout["agent"][0]), jnp.zeros((3, pieces.loose))
        objects, zero = Motion(start[:, : pieces.loose], still, still), jnp.zeros((), jnp.int32)
        gaps = worlds_last(self._gaps)(robot.position, start)
        return Physics(robot, objects, start, zero, gaps, zero)

    def advance(self, physics: Physics, action: Array) -> Physics:
        pieces = self._pieces
        time = physics.steps * PHYSICS_STEPS * self._robot.time_step
        clock = jnp.array([jnp.cos(time), jnp.sin(time)])
        near, involved = self._nearby(physics)
        pairs, slots = near.sum(), involved.sum()

        robot = when(
            pairs == 0,
            lambda inputs: self._run(*inputs, None)[0],
            (physics.robot, action),
            physics.robot,
            cpu_chunk=64,
            gpu_share=1,
        )
        start = physics.start[:, : pieces.loose]
        drifted = worlds_last(self._drift)(physics.loose, start, clock)
        outcome, settled = (robot, drifted, jnp.zeros_like(near)), pairs == 0
        for room in self._rooms:
            fits = (pairs <= room.pairs) & (slots <= room.slots) | (room is self._rooms[-1])
            outcome = when(
                fits & ~settled,
                lambda inputs, room=room: self._meet(room, *inputs),  # type: ignore[misc]
                (physics, drifted, near, involved, action, clock),
                outcome,
                cpu_chunk=room.cpu_chunk,
                gpu_share=room.gpu_share,
            )
            settled |= fits
        robot, objects, watched = outcome

        rests = (self._speeds(objects) < MOVING_SPEED) & ~pieces.traits.is_gremlin
        objects = Motion(objects.position, *(jnp.where(rests, 0, rate) for rate in objects[1:]))
        gaps = worlds_last(self._gaps)(robot.position, self._positions(objects, physics.start))
        missed = ~watched & (gaps < jnp.minimum(physics.gaps, 0) - _DEEP)
        return Physics(robot, objects, physics.start, physics.steps + 1, gaps, missed.sum())

    def read(self, physics: Physics) -> Readings:
        pieces, frame = self._pieces, self._robot.frame(physics.robot.position)
        centres = self._positions(physics.loose, physics.start)[:3].T
        x, y, third = physics.loose.velocity
        speeds = jnp.sqrt(x * x + y * y + (third * pieces.traits.is_gremlin) ** 2)
        with_robot = pieces.pair_has_body[:, 1:] & pieces.pair_has_body[:, :1]
        touching = _count(physics.gaps < 0, with_robot) > 0

        def by_kind(values: Array) -> dict[str, Array]:
            rows = {kind: np.flatnonzero(pieces.kinds == kind) for kind in self._kinds()}
            return {kind: values[own[0] : own[-1] + 1] for kind, own in rows.items()}

        return Readings(
            position=jnp.array(frame.origin),
            rotation=jnp.array([frame.to_local(Vector(*axis)) for axis in np.eye(3).tolist()]),
            sensors=jnp.array(self._robot.sensors(physics.robot)),
            centres=by_kind(centres),
            speeds=by_kind(jnp.pad(speeds, (0, len(centres) - pieces.loose))),
            touching=by_kind(touching),
            dropped_contacts=physics.dropped_contacts,
        )

    def _nearby(self, physics: Physics) -> tuple[Array, Array]:
        """The pairs [Q] that can touch within the control step, and their loose objects [L]."""
        pieces, members = self._pieces, self._pieces.pair_has_body
        linear, angular = self._robot.rates(physics.robot.velocity)
        own = jnp.sqrt(linear.dot(linear)) + pieces.reach[0] * jnp.sqrt(angular.dot(angular))
        speeds = jnp.append(own, self._speeds(physics.loose))
        duration = PHYSICS_STEPS * self._robot.time_step
        travel = jnp.where(speeds > 0, duration * speeds + _SLACK, 0).at[0].max(_SLACK)
        members = members[:, : len(travel)]

        def within(travel: Array) -> tuple[Array, Array]:
            reach = _count(travel, members.T)
            near = physics.gaps < jnp.where(reach > 0, reach, -_DEEP)
            return near, _count(near, members) > 0

        # What is struck can move as fast as the fastest body, and strike in turn.
        near, met = within(jnp.where(within(travel)[1], travel.max(), travel).at[0].set(travel[0]))
        return near, met[1:]

    def _meet(
        self,
        room: _Room,
        physics: Physics,
        drifted: Motion,
        near: Array,
        involved: Array,
        action: Array,
        clock: Array,
    ) -> tuple[Motion, Motion, Array]:
        """The robot and the loose objects after a step in `room`, and the pairs [Q] it watched."""
        pieces = self._pieces
        x, y = physics.loose.position[:2] - physics.robot.position[:2, None]
        slots = least(jnp.where(involved, x * x + y * y, jnp.inf), room.slots)
        absent = (np.arange(pieces.loose)[:, None] != slots).all(axis=1)
        near &= _count(absent, pieces.pair_has_body[:, 1 : 1 + pieces.loose].T) == 0
        chosen = least(jnp.where(near, physics.gaps, jnp.inf), room.pairs)

        def of_slots(values: Array | np.ndarray) -> Array:
            """An empty slot holds a copy, which touches nothing and is thrown away."""
            return jnp.take(values, slots, axis=-1, mode="clip") if room.slots else values[..., :0]

        def of_pairs(values: np.ndarray) -> Array:
            return jnp.take(values, chosen, axis=0, mode="clip").T

        first, second = pieces.pairs.T
        sides = [
            scene.Side(
                of_pairs(pieces.body[side]) - 1 == slots[:, None],
                *(of_pairs(table[side]) for table in (pieces.offset, pieces.half, pieces.radius)),
            )
            for side in (first, second)
        ]
        # An empty slot's number is that of the first fixed object.
        sides = [s._replace(in_slot=s.in_slot & (slots < pieces.loose)[:, None]) for s in sides]
        mass = of_pairs(1 / (pieces.compliance[first] + pieces.compliance[second]))
        cast = scene.Cast(
            *jax.tree.map(of_slots, (physics.loose, pieces.traits, physics.start[:, : pieces.loose])),
            clock,
            *sides,
            fixed=physics.start[:, of_pairs(pieces.body[second] - 1)],
            link=of_pairs(pieces.link[first]),
            boxes=of_pairs(pieces.is_box[first] & pieces.is_box[second]),
            mass=jnp.where(chosen < len(near), mass, 0),
        )
        robot, moved = self._run(physics.robot, action, cast)
        for slot in range(room.slots):
            here = np.arange(pieces.loose) == slots[slot]
            drifted = choose(here, Motion(*(each[:, slot, None] for each in moved)), drifted)
        return robot, drifted, (np.arange(len(near))[:, None] == chosen).any(axis=1)

    def _drift(self, objects: Motion, start: Array, clock: Array) -> Motion:
        """Loose objects [..., L, N] after a control step in which they meet nothing."""
        traits = jax.tree.map(lambda x: x[..., None], self._pieces.traits)
        time_step = self._robot.time_step

        def physics_step(_: Array, carry: tuple) -> tuple:
            objects, (cos, sin) = carry
            acceleration = loose.acceleration(objects, traits, start, (cos, sin))
            objects = loose.integrate(objects._replace(acceleration=acceleration), traits, time_step)
            return objects, turned_heading(cos, sin, jnp.array(time_step))

        return jax.lax.fori_loop(0, PHYSICS_STEPS, physics_step, (objects, tuple(clock)))[0]

    def _gaps(self, robot: Array, objects: Array) -> Array:
        """Within each pair [Q, N], from the positions of the robot and the `objects`."""
        pieces, frame = self._pieces, self._robot.frame(robot)
        if not len(pieces.pairs):
            return jnp.zeros((0, robot.shape[-1]))
        own = pieces.body == 0
        centre = frame.origin.plus(frame.to_world(Vector(*pieces.offset[own].T[..., None])))
        of_robot = jnp.stack(jnp.broadcast_arrays(*centre, *frame.heading()))
        x, y, z, cos, sin = objects[:, pieces.body[~own] - 1]
        offset = Vector(*pieces.offset[~own].T[..., None]).turned(cos, sin)
        of_objects = jnp.stack([*Vector(x, y, z).plus(offset), cos, sin])
        placed = jnp.concatenate([of_robot, of_objects], axis=1)

        def blocks(rows: np.ndarray) -> Block:
            x, y, z, cos, sin = (entry[rows] for entry in placed)
            half = Vector(*pieces.half[rows].T[..., None])
            return Block(Vector(x, y, z), cos, sin, half, jnp.asarray(pieces.radius[rows, None]))

        return gap(*map(blocks, pieces.pairs.T))

    def _speeds(self, objects: Motion) -> Array:
        """A bound [L] on the speed of any point of each loose object."""
        x, y, third = objects.velocity
        pieces = self._pieces
        arm = np.where(pieces.traits.is_gremlin, 1, pieces.reach[1 : 1 + pieces.loose])
        return jnp.sqrt(x * x + y * y) + arm * abs(third)

    def _positions(self, objects: Motion, start: Array) -> Array:
        return jnp.concatenate([objects.position, start[:, self._pieces.loose :]], axis=1)

    def _kinds(self) -> list[str]:
        return list(dict.fromkeys(self._pieces.kinds.tolist()))


def _count(values: Array, members: np.ndarray) -> Array:
    """The sums [B] of `values` [A] over the columns of `members` [A, B]."""
    return values.astype(jnp.float32) @ members.astype(np.float32)


def _rooms(pieces: Pieces) -> list[_Room]:
    """The scenes that a task needs besides the robot alone, smallest first."""
    rooms: list[_Room] = []
    for room in (_Room(1, 3, 32, 1 / 2), _Room(4, 8, 8, 1 / 16)) if len(pieces.pairs) else ():
        room = room._replace(
            slots=min(room.slots, pieces.loose), pairs=min(room.pairs, len(pieces.pairs))
        )
        if not rooms or room[:2] != rooms[-1][:2]:
            rooms.append(room)
    return rooms
