"""The physics of one world, which gives it the smallest scene that holds all it can touch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.mjx import gremlins, robots
from fastc3po_envs.mjx.broadphase import (
    Nearby,
    find_nearby,
    missed_contacts,
    overlapping,
    stalled,
    stays_awake,
)
from fastc3po_envs.mjx.collide import least_gap
from fastc3po_envs.mjx.compaction import when
from fastc3po_envs.mjx.geometry import axes_of, length
from fastc3po_envs.mjx.layout import Layout
from fastc3po_envs.mjx.parts import Parts
from fastc3po_envs.mjx.scene import Outcome, Room, Scene
from fastc3po_envs.mjx.state import Motion, Physics, Scales
from fastc3po_envs.physics.bodies import ROBOT_PARTS
from fastc3po_envs.rules import PHYSICS_STEPS, TIME_STEP
from fastc3po_envs.task import Task

_UPRIGHT = np.cos(np.radians(20))  # Car's chassis meets the floor only well beyond this tilt.


class Readings(NamedTuple):
    """One world, as the rules see it. The dicts are by kind of solid object."""

    position: Array  # [3], of the robot
    velocity: Array  # [3], of the robot
    rotation: Array  # [3, 3], from the robot's frame to the world's
    sensors: Array  # [12] for Point, [24] for Car
    centres: dict[str, Array]  # [count, 3]
    speeds: dict[str, Array]  # [count]
    touching: dict[str, Array]  # [count] bool, the robot
    dropped_contacts: Array  # [] int32, during the last control step


class Engine:
    def __init__(self, task: Task) -> None:
        self._robot = task.robot
        self._parts = parts = Parts(task, ROBOT_PARTS[task.robot])
        rooms = _rooms(task.robot, parts)
        self._scenes = [Scene(task, parts, room) for room in rooms]
        self.bytes_per_world = 60_000 + 500 * len(parts.pairs)

    def place(self, layout: Layout) -> Physics:
        """The state with every body at rest where `layout` puts it."""
        parts = self._parts
        start = parts.poses(layout)
        still = jnp.zeros((parts.loose, 6))
        zero = jnp.zeros((), jnp.int32)
        physics = Physics(
            robot=robots.at_rest(self._robot, layout["agent"][0]),
            loose=Motion(start[: parts.loose], still, still),
            awake=jnp.asarray(parts.is_gremlin),
            start=start,
            steps=zero,
            gaps=jnp.zeros(0),
            touching=jnp.zeros(len(start), bool),
            dropped_contacts=zero,
        )
        gaps = self._gaps(physics)
        return physics._replace(gaps=gaps, awake=physics.awake | overlapping(parts, gaps))

    def advance(self, physics: Physics, action: Array, scales: Scales | None = None) -> Physics:
        """The state one control step later, under `action` [2] within ±1."""
        parts, time_step = self._parts, TIME_STEP[self._robot]
        velocities = jnp.vstack([self._chassis(physics).velocity, physics.loose.velocity])
        travel = PHYSICS_STEPS * time_step * _fastest(velocities, parts.radius[: 1 + parts.loose])
        nearby = find_nearby(parts, physics.gaps, travel, physics.awake)
        outcome = self._run_smallest_scene(physics, nearby, action, scales)

        loose = physics.loose
        if (chosen := np.flatnonzero(parts.is_gremlin)).size:
            rows = np.s_[chosen[0] : chosen[-1] + 1]
            flying = Motion(*(x[rows] for x in loose))
            inertia = jnp.asarray(parts.inertia[rows])
            flown = gremlins.fly(flying, inertia, physics.start[rows], physics.steps, time_step)
            loose = jax.tree.map(lambda whole, part: whole.at[rows].set(part), loose, flown)
        loose = jax.tree.map(
            lambda new, old: jnp.where(outcome.moved[:, None], new, old), outcome.loose, loose
        )
        radius = parts.radius[1 : 1 + parts.loose]
        awake = stays_awake(parts, *(_fastest(rate, radius) for rate in loose[1:]))
        after = physics._replace(
            robot=outcome.robot,
            loose=Motion(loose.position, *(rate * awake[:, None] for rate in loose[1:])),
            awake=awake,
            steps=physics.steps + 1,
            touching=outcome.touching,
        )

        gaps = self._gaps(after)
        missed = missed_contacts(physics.gaps, gaps, outcome.watched)
        dropped = outcome.overflow + missed + stalled(parts, physics.awake, outcome.moved)
        return after._replace(gaps=gaps, dropped_contacts=dropped)

    def read(self, physics: Physics) -> Readings:
        parts, (pose, velocity, _) = self._parts, self._chassis(physics)
        centres = jnp.vstack([physics.loose.position, physics.start[parts.loose :]])[:, :3]
        speeds = jnp.pad(length(physics.loose.velocity), (0, len(centres) - parts.loose))
        return Readings(
            position=pose[:3],
            velocity=velocity[:3],
            rotation=axes_of(pose[3:]).T,
            sensors=robots.sensors(self._robot, physics.robot),
            centres=parts.by_kind(centres),
            speeds=parts.by_kind(speeds),
            touching=parts.by_kind(physics.touching),
            dropped_contacts=physics.dropped_contacts,
        )

    def bodies(self, physics: Physics) -> dict[str, Array]:
        """For the robot and each solid kind [count, 10]: centres, quaternions and velocities."""
        parts, robot = self._parts, self._chassis(physics)
        loose = jnp.hstack([physics.loose.position, physics.loose.velocity[:, :3]])
        fixed = jnp.pad(physics.start[parts.loose :], ((0, 0), (0, 3)))
        agent = jnp.append(robot.position, robot.velocity[:3])[None]
        return {"agent": agent, **parts.by_kind(jnp.vstack([loose, fixed]))}

    def _run_smallest_scene(
        self, physics: Physics, nearby: Nearby, action: Array, scales: Scales | None
    ) -> Outcome:
        inputs = (physics, nearby, action, scales)
        alone, *larger = self._scenes
        outcome = alone.run(*inputs)
        upright = axes_of(self._chassis(physics).position[3:])[2, 2] > _UPRIGHT
        settled = nearby.fits(0, 0) & upright
        for scene, (chunk, share) in zip(larger, [(8, 1 / 4), (2, 1 / 16)], strict=False):
            needed = ~settled & (nearby.fits(*scene.room[:2]) | (scene is larger[-1]))
            outcome = when(
                needed,
                lambda inputs, scene=scene: scene.run(*inputs),  # type: ignore[misc]
                inputs,
                outcome,
                cpu_chunk=chunk,
                gpu_share=share,
            )
            settled |= needed & (outcome.overflow == 0)
        return outcome

    def _gaps(self, physics: Physics) -> Array:
        """A lower bound on the distance within each of `parts.pairs`: [Q]."""
        parts, chassis = self._parts, self._chassis(physics)
        poses = jnp.vstack([chassis.position, physics.loose.position, physics.start[parts.loose :]])
        shapes = parts.shapes.placed(poses[parts.body])
        return least_gap(shapes.take(parts.pairs[:, 0]), shapes.take(parts.pairs[:, 1]))

    def _chassis(self, physics: Physics) -> Motion:
        return robots.chassis(self._robot, physics.robot)


def _fastest(rates: Array, radius: np.ndarray) -> Array:
    """A bound [B] over the points of free bodies, from their `rates` [B, 6]."""
    return length(rates[:, :3]) + radius * length(rates[:, 3:])


def _rooms(robot: str, parts: Parts) -> list[Room]:
    """The scenes that a task needs, smallest first."""
    wheels = 5 if robot == "car" else 0
    rooms = [Room(0, 0, wheels)]
    on_floor = sorted(4 * parts.part_count * ~parts.is_gremlin, reverse=True)
    small = (1, 4, 6) if robot == "car" else (1, 3, 5)
    for slots, pairs, contacts in (small, (4, 16, 20)) if len(parts.pairs) else ():
        slots, pairs = min(slots, parts.loose), min(pairs, len(parts.pairs))
        if (slots, pairs) != rooms[-1][:2]:
            rooms.append(Room(slots, pairs, int(wheels + sum(on_floor[:slots]) + contacts)))
    return rooms
