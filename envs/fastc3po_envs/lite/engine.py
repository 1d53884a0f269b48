"""Gives each world the smallest scene that holds all it can touch."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.compaction import when
from fastc3po_envs.engine import Readings
from fastc3po_envs.layout import Layout
from fastc3po_envs.lite import loose, scene
from fastc3po_envs.lite.collide import Block, gap, gap_to_column
from fastc3po_envs.lite.contacts import Pairs, Side, Slots
from fastc3po_envs.lite.frames import Vector, free_frame
from fastc3po_envs.lite.lanes import choose, concatenate, stored, worlds_last
from fastc3po_envs.lite.pieces import Pieces
from fastc3po_envs.lite.robots import Car, Point
from fastc3po_envs.physics import broadphase
from fastc3po_envs.physics.bodies import PHYSICS_STEPS
from fastc3po_envs.physics.broadphase import Cast, Nearby
from fastc3po_envs.physics.state import Motion
from fastc3po_envs.task import Task


class Physics(NamedTuple):
    """One world, with L loose objects, F fixed ones and Q pairs of parts."""

    robot: Motion
    loose: Motion  # [..., L]
    awake: Array  # [L] bool
    start: Array  # [7, L + F], where each object was placed
    steps: Array  # [] int32, control steps since then
    gaps: Array  # [Q]
    dropped_contacts: Array  # [] int32, in the last control step


class _Room(NamedTuple):
    slots: int
    pairs: int
    cpu_chunk: int
    gpu_share: float


class _Outcome(NamedTuple):
    robot: Motion
    loose: Motion  # [..., L], meaningful where `moved`
    moved: Array  # [L] bool
    watched: Array  # [Q] bool


class LiteEngine:
    cpu_options: Mapping[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        # The second would undo `lanes.stored`, and the third cannot compile it.
        "xla_disable_hlo_passes": (
            "cpu-parallel-task-assigner,cse_barrier_expander,small-while-loop-hoisting"
        ),
    }

    def __init__(self, task: Task) -> None:
        self._robot = Car(task) if task.robot == "car" else Point(task)
        self._pieces = pieces = Pieces(task, self._robot)
        self._run = worlds_last(partial(scene.run, self._robot, pieces.sliding_friction))
        self._gaps = worlds_last(self._gaps_in_lanes)
        self._rooms = _rooms(pieces)
        self.bytes_per_world = 20_000 + 100 * len(pieces.pairs)

    def place(self, layout: Layout) -> Physics:
        pieces = self._pieces
        start = pieces.poses(layout).T
        robot = self._robot.at_rest(layout["agent"][0])
        still, zero = jnp.zeros((pieces.rates, pieces.loose)), jnp.zeros((), jnp.int32)
        gaps = self._gaps(robot.position, start)
        awake = pieces.is_gremlin | broadphase.overlapping(pieces, gaps)
        objects = Motion(start[:, : pieces.loose], still, still)
        return Physics(robot, objects, awake, start, zero, gaps, zero)

    def advance(self, physics: Physics, action: Array) -> Physics:
        pieces, time_step = self._pieces, self._robot.time_step
        time = physics.steps * (PHYSICS_STEPS * time_step)
        clock = stored(jnp.array([jnp.cos(time), jnp.sin(time)]))
        outcome = self._run_smallest_scene(physics, action, clock)

        objects = physics.loose
        if pieces.is_gremlin.any():
            fly = worlds_last(partial(loose.fly, time_step=time_step))
            flown = fly(objects, physics.start[:, : pieces.loose], clock)
            objects = choose(pieces.is_gremlin, flown, objects)
        objects = choose(outcome.moved, outcome.loose, objects)
        awake = broadphase.stays_awake(pieces, *map(self._fastest, objects[1:]))
        objects = Motion(objects.position, *(rate * awake for rate in objects[1:]))

        gaps = self._gaps(outcome.robot.position, self._positions(objects, physics.start))
        stalled = broadphase.stalled(pieces, physics.awake, outcome.moved)
        dropped = broadphase.missed_contacts(physics.gaps, gaps, outcome.watched) + stalled
        return Physics(
            outcome.robot, objects, awake, physics.start, physics.steps + 1, gaps, dropped
        )

    def read(self, physics: Physics) -> Readings:
        pieces, frame = self._pieces, self._robot.frame(physics.robot.position)
        centres = self._positions(physics.loose, physics.start)[:3].T
        speeds = Vector(*physics.loose.velocity[:3]).length()
        with_robot = pieces.pair_has_body[:, 1:] & pieces.pair_has_body[:, :1]
        return Readings(
            position=jnp.array(frame.origin),
            rotation=jnp.array(frame.axes).T,
            sensors=jnp.array(self._robot.sensors(physics.robot)),
            centres=pieces.by_kind(centres),
            speeds=pieces.by_kind(jnp.pad(speeds, (0, len(centres) - pieces.loose))),
            touching=pieces.by_kind(broadphase.sums(physics.gaps < 0, with_robot) > 0),
            dropped_contacts=physics.dropped_contacts,
        )

    def _run_smallest_scene(self, physics: Physics, action: Array, clock: Array) -> _Outcome:
        pieces = self._pieces
        linear, angular = self._robot.rates(physics.robot.velocity)
        speeds = linear.length() + pieces.radius[0] * angular.length()
        speeds = jnp.append(speeds, self._fastest(physics.loose.velocity))
        travel = stored(PHYSICS_STEPS * self._robot.time_step * speeds)
        nearby = broadphase.find_nearby(pieces, physics.gaps, travel, physics.awake)

        settled = nearby.fits(0, 0)
        robot = when(
            settled,
            lambda inputs: self._run(*inputs).robot,
            (physics.robot, action),
            physics.robot,
            cpu_chunk=64 if isinstance(self._robot, Car) else 256,
            gpu_share=1,
        )
        nothing = (jnp.zeros(pieces.loose, bool), jnp.zeros(len(pieces.pairs), bool))
        outcome = _Outcome(robot, physics.loose, *nothing)
        for room in self._rooms:
            fits = nearby.fits(room.slots, room.pairs) | (room is self._rooms[-1])
            outcome = when(
                fits & ~settled,
                lambda inputs, room=room: self._meet(room, *inputs),  # type: ignore[misc]
                (physics, nearby, action, clock),
                outcome,
                cpu_chunk=room.cpu_chunk,
                gpu_share=room.gpu_share,
            )
            settled |= fits
        return outcome

    def _meet(
        self, room: _Room, physics: Physics, nearby: Nearby, action: Array, clock: Array
    ) -> _Outcome:
        pieces = self._pieces
        x, y = physics.loose.position[:2] - physics.robot.position[:2, None]
        cast = broadphase.choose_cast(pieces, nearby, x * x + y * y, room.slots, room.pairs)
        pairs, slots = self._pairs(cast, physics.start), None
        if room.slots:  # An empty one holds a copy, which touches nothing and is thrown away.
            tables = (physics.loose, pieces.traits, physics.start[:, : pieces.loose])
            take = partial(jnp.take, indices=cast.slots, axis=-1, mode="clip")
            motion, traits, start = jax.tree.map(take, tables)
            slots = Slots(motion, traits, start, clock)
        stepped = self._run(physics.robot, action, pairs, slots)

        objects, moved = physics.loose, jnp.zeros(pieces.loose, bool)
        struck = ((pairs.first.in_slot | pairs.second.in_slot) & stepped.met).any(axis=1)
        for slot in range(room.slots):
            here = np.arange(pieces.loose) == cast.slots[slot]
            objects = choose(
                here, Motion(*(each[:, slot, None] for each in stepped.slots)), objects
            )
            moved |= here & (physics.awake | struck[slot])
        return _Outcome(stepped.robot, objects, moved, cast.watched(pieces))

    def _pairs(self, cast: Cast, start: Array) -> Pairs:
        pieces = self._pieces

        def chosen(values: np.ndarray) -> Array:
            return jnp.take(values, cast.pairs, axis=0, mode="clip").T

        def side(parts: np.ndarray) -> Side:
            objects = chosen(pieces.body[parts]) - 1
            in_slot = (objects == cast.slots[:, None]) & (objects < pieces.loose)
            shapes = (pieces.offset, pieces.half, pieces.rounding)
            return Side(in_slot, *(chosen(table[parts]) for table in shapes))

        first, second = pieces.pairs.T
        mass = chosen(1 / (pieces.compliance[first] + pieces.compliance[second]))
        return Pairs(
            side(first),
            side(second),
            fixed=start[:, chosen(pieces.body[second] - 1)],
            link=chosen(pieces.link[first]),
            is_column=chosen(pieces.shape[second] == "column"),
            boxes=chosen((pieces.shape[pieces.pairs] == "box").all(axis=1)),
            mass=jnp.where(cast.pairs < len(pieces.pairs), mass, 0),
        )

    def _gaps_in_lanes(self, robot: Array, objects: Array) -> Array:
        """Within each pair [Q, N], from the positions of the robot and the `objects`."""
        pieces, worlds = self._pieces, robot.shape[-1]
        if not len(pieces.pairs):
            return jnp.zeros((0, worlds))
        own = pieces.body == 0
        bodies = (self._robot.frame(robot), free_frame(stored(objects[:, pieces.body[~own] - 1])))
        placed = [
            jax.tree.map(
                partial(jnp.broadcast_to, shape=(rows.sum(), worlds)),
                body.moved(Vector(*pieces.offset[rows].T[..., None])),
            )
            for body, rows in zip(bodies, (own, ~own), strict=True)
        ]
        frames = jax.tree.map(lambda *both: concatenate(both), *placed)

        def blocks(parts: np.ndarray) -> Block:
            frame = jax.tree.map(lambda entry: entry[parts], frames)
            return Block(
                frame, Vector(*pieces.half[parts].T[..., None]), pieces.rounding[parts, None]
            )

        # In one formula for both kinds, XLA would store every operand, at ten times the cost.
        is_column = pieces.shape[pieces.pairs[:, 1]] == "column"
        if not is_column.any():
            return stored(gap(*map(blocks, pieces.pairs.T)))
        gaps = concatenate(
            measure(*map(blocks, pieces.pairs[rows].T))
            for measure, rows in ((gap, ~is_column), (gap_to_column, is_column))
        )
        return stored(gaps[np.argsort(np.argsort(is_column, kind="stable"))])

    def _fastest(self, rates: Array) -> Array:
        """A bound [L] over the points of each loose object, from its `rates` [3 or 6, L]."""
        linear, radius = Vector(*rates[:3]).length(), self._pieces.radius[1 : 1 + rates.shape[1]]
        return linear + radius * Vector(*rates[3:]).length() if len(rates) > 3 else linear

    def _positions(self, objects: Motion, start: Array) -> Array:
        return jnp.concatenate([objects.position, start[:, self._pieces.loose :]], axis=1)


def _rooms(pieces: Pieces) -> list[_Room]:
    """The scenes that a task needs besides the robot alone, smallest first."""
    small = _Room(1, 4 if "push_box" in pieces.rows else 3, 32 if pieces.rates > 3 else 64, 1 / 2)
    rooms: list[_Room] = []
    for room in (small, _Room(3, 8, 16, 1 / 16)) if len(pieces.pairs) else ():
        room = room._replace(
            slots=min(room.slots, pieces.loose), pairs=min(room.pairs, len(pieces.pairs))
        )
        if not rooms or room[:2] != rooms[-1][:2]:
            rooms.append(room)
    return rooms
