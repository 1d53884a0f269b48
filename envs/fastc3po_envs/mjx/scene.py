"""One control step of the robot, with as many objects and contacts as a scene has room for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.mjx import gremlins, robots
from fastc3po_envs.mjx.broadphase import Nearby, Selection, select_contacts
from fastc3po_envs.mjx.contacts import Stage, deepest
from fastc3po_envs.mjx.dynamics import Dynamics, Loads
from fastc3po_envs.mjx.geometry import length
from fastc3po_envs.mjx.parts import Parts
from fastc3po_envs.mjx.state import Motion, Physics, Scales
from fastc3po_envs.physics.bodies import ROBOT_PARTS
from fastc3po_envs.rules import PHYSICS_STEPS, TIME_STEP
from fastc3po_envs.task import Task


class Room(NamedTuple):
    slots: int  # For loose objects.
    pairs: int  # Of parts.
    contacts: int


class Outcome(NamedTuple):
    robot: Motion
    loose: Motion  # [L, ...], meaningful where `moved`
    moved: Array  # [L] bool
    watched: Array  # [Q] bool, the pairs of parts whose contacts were sought
    touching: Array  # [L + F] bool, the robot
    overflow: Array  # [] int32, the most contacts that found no room at once


class Scene:
    def __init__(self, task: Task, parts: Parts, room: Room) -> None:
        self.room, self._robot, self._parts = room, task.robot, parts
        self._dynamics = Dynamics(task, room.slots)
        # Point hovers. Car's chassis meets the floor only if Car falls over, in a crowded scene.
        rolls = [part.link != "chassis" for part in ROBOT_PARTS[task.robot]]
        self._on_floor = np.flatnonzero(np.array(rolls) | (any(rolls) and room.pairs > 0))

    def run(
        self, physics: Physics, nearby: Nearby, action: Array, scales: Scales | None
    ) -> Outcome:
        parts, room = self._parts, self.room
        distances = length(physics.loose.position[:, :3] - physics.robot.position[:3])
        selection = select_contacts(parts, nearby, distances, room.slots, room.pairs)
        stage = Stage(parts, selection, physics.start, self._on_floor)
        slots, start, inertia, welded = self._fill_slots(physics, selection)
        added_inertia = welded * gremlins.added_inertia(inertia)

        def physics_step(
            carry: tuple[Motion, Motion], index: Array
        ) -> tuple[tuple[Motion, Motion], Any]:
            robot, slots = carry
            poses = jnp.vstack([robots.chassis(self._robot, robot).position, slots.position])
            candidates, met = stage.with_floor(poses), jnp.zeros(0, bool)
            if room.pairs:
                candidates.append(stage.between_bodies(poses))
                met = (candidates[-1].distance < 0).any(axis=1)
            contacts, overflow = deepest(candidates, room.contacts) if candidates else (None, 0)

            time = gremlins.target_time(physics.steps, index, TIME_STEP[self._robot])
            weld = added_inertia * gremlins.wanted_acceleration(slots, start, time)
            motors = robots.motor_forces(self._robot, robot, action)
            loads = Loads(motors, inertia, added_inertia, weld, scales)
            after = self._dynamics.step(robot, slots, loads, contacts)
            # The last pass only finds the accelerations and contacts that the sensors read.
            last = index == PHYSICS_STEPS
            robot, slots = (
                new._replace(
                    position=jnp.where(last, old.position, new.position),
                    velocity=jnp.where(last, old.velocity, new.velocity),
                )
                for old, new in zip(carry, after, strict=True)
            )
            return (robot, slots), (met, overflow)

        (robot, slots), (met, overflow) = jax.lax.scan(
            physics_step, (physics.robot, slots), jnp.arange(PHYSICS_STEPS + 1)
        )

        objects = np.arange(len(parts.kinds))
        struck = touching = jnp.zeros(len(objects), bool)
        if room.pairs:
            involved = (stage.bodies[..., None] == 1 + objects).any(axis=1)  # [K, L + F]
            struck = (involved & met.any(axis=0)[:, None]).any(axis=0)
            touching = (involved & (met[-1] & (stage.bodies[:, 0] == 0))[:, None]).any(axis=0)
        present = (objects[: parts.loose, None] == selection.slots).any(axis=1)
        return Outcome(
            robot=robot,
            loose=jax.tree.map(
                lambda whole, part: whole.at[selection.slots].set(part, mode="drop"),
                physics.loose,
                slots,
            ),
            moved=present & (physics.awake | struck[: parts.loose]),
            watched=selection.watched(parts),
            touching=touching,
            overflow=overflow.max().astype(jnp.int32),
        )

    def _fill_slots(
        self, physics: Physics, selection: Selection
    ) -> tuple[Motion, Array, Array, Array]:
        """Each slot's motion, start [S, 7], inertia [S, 6] and whether it is welded [S, 1].

        An empty slot holds a copy of the last object, which touches nothing and is thrown away.
        """
        parts = self._parts
        tables = (physics.loose, physics.start, parts.inertia, parts.is_gremlin[:, None])
        chosen = jnp.minimum(selection.slots, parts.loose - 1)
        return jax.tree.map(lambda x: jnp.asarray(x)[chosen] if len(chosen) else x[:0], tables)
