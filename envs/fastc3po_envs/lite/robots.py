"""Point and Car, with all velocities along the chassis's own axes, where their mass is constant.

Point has x, y and yaw. Car has three linear and three angular velocities, its wheels' two and its
caster's three. Arrays are [..., N], or those of one world.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.lite.frames import (
    Frame,
    Vector,
    axes_of,
    free_frame,
    multiply,
    turn,
    turned_heading,
)
from fastc3po_envs.lite.lanes import concatenate, product, stack, stored
from fastc3po_envs.physics import robots
from fastc3po_envs.physics.bodies import (
    GRAVITY,
    MAGNETIC_FIELD,
    ROBOT_DENSITY,
    ROBOT_HEIGHT,
    ROBOT_PARTS,
    TIME_STEP,
    Part,
)
from fastc3po_envs.physics.state import Motion
from fastc3po_envs.task import Task

LINKS = ("chassis", "left", "right", "caster")


class Robot(ABC):
    """What Point and Car share."""

    def __init__(self, task: Task, free: list[int]) -> None:
        """`free` says which of Car's 11 velocities this robot has."""
        self.time_step = TIME_STEP[task.robot]
        self.damping = robots.damping(task)
        parts = ROBOT_PARTS[task.robot]
        density = ROBOT_DENSITY[task.robot] * task.mass_scale
        inertias = [density * _inertia(part) for part in parts]
        jacobians = [_jacobian(part)[:, free] for part in parts]
        self.mass = np.einsum("pki,pk,pkj->ij", jacobians, inertias, jacobians)
        # Euler's step is implicit in the damping.
        self._stepping = self.time_step * np.linalg.solve(
            self.mass + self.time_step * np.diag(self.damping), self.mass
        )

        # MuJoCo softens a contact by how readily the centre of each link gives way.
        self.compliance = {}
        for link in {part.link for part in parts}:
            own = [index for index, part in enumerate(parts) if part.link == link]
            weights = [inertias[index][0] for index in own]
            centre = np.average([jacobians[index][:3] for index in own], axis=0, weights=weights)
            self.compliance[link] = np.trace(centre @ np.linalg.solve(self.mass, centre.T)) / 3

    @abstractmethod
    def at_rest(self, pose: Array) -> Motion:
        """At `pose` [3]: x, y, yaw."""

    @abstractmethod
    def frame(self, position: Array) -> Frame:
        """Of the chassis."""

    @abstractmethod
    def rates(self, velocity: Array) -> tuple[Vector, Vector]:
        """The chassis's linear and angular parts of a velocity or an acceleration [V, ...]."""

    @abstractmethod
    def forces(self, motion: Motion, action: Array) -> Array:
        """All [V, N] but those of contacts, under `action` [2, N]."""

    @abstractmethod
    def row(self, point: Vector, direction: Vector, link: Any) -> list[Array]:
        """How fast each velocity moves `point`, on one of `LINKS`, along `direction`. All local."""

    @abstractmethod
    def integrate(self, motion: Motion) -> Motion:
        """One physics step on, at its acceleration."""

    def sensors(self, motion: Motion) -> list[Array]:
        """The start of the observation."""
        frame = self.frame(motion.position)
        felt = self.rates(motion.acceleration)[0].plus(frame.to_local(Vector(0, 0, GRAVITY)))
        linear, angular = self.rates(motion.velocity)
        return [*felt, *linear, *angular, *frame.to_local(Vector(*MAGNETIC_FIELD))]


class Point(Robot):
    """Its position is x, y, and its yaw's cosine and sine."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, [0, 1, 5])

    def at_rest(self, pose: Array) -> Motion:
        position = jnp.array([pose[0], pose[1], jnp.cos(pose[2]), jnp.sin(pose[2])])
        return Motion(position, jnp.zeros(3), jnp.zeros(3))

    def frame(self, position: Array) -> Frame:
        x, y, cos, sin = position
        return Frame(
            Vector(x, y, ROBOT_HEIGHT),
            (Vector(cos, sin, 0.0), Vector(-sin, cos, 0.0), Vector(0.0, 0.0, 1.0)),
        )

    def rates(self, velocity: Array) -> tuple[Vector, Vector]:
        return Vector(velocity[0], velocity[1], 0.0), Vector(0.0, 0.0, velocity[2])

    def forces(self, motion: Motion, action: Array) -> Array:
        spin = motion.velocity[2]
        thrust, torque = robots.point_motors(action, spin)
        # Its centre of mass is ahead of its axis.
        applied = [thrust + float(self.mass[1, 2]) * spin**2, jnp.zeros_like(spin), torque]
        return stack(applied) - self.damping[:, None] * motion.velocity

    def row(self, point: Vector, direction: Vector, link: Any) -> list[Array]:
        return [direction.x, direction.y, point.cross(direction).z]

    def integrate(self, motion: Motion) -> Motion:
        x, y, cos, sin = motion.position
        ahead, aside, spin = motion.velocity + product(self._stepping, motion.acceleration)
        moved = Vector(ahead, aside, 0).turned(cos, sin)
        cos, sin = stored(turned_heading(cos, sin, self.time_step * spin))
        position = [x + self.time_step * moved.x, y + self.time_step * moved.y, cos, sin]
        ahead, aside, _ = moved.turned(cos, -sin)
        return Motion(stack(position), stack([ahead, aside, spin]), motion.acceleration)


class Car(Robot):
    """Its position is its centre, its quaternion, and that of its caster from the chassis."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, list(range(11)))
        self._hubs = {part.link: Vector(*part.offset) for part in ROBOT_PARTS["car"]}
        # The centre of mass times the mass.
        self._moment = Vector(*map(float, (self.mass[1, 5], self.mass[2, 3], self.mass[0, 4])))

    def at_rest(self, pose: Array) -> Motion:
        position = robots.at_rest("car", pose).position
        return Motion(jnp.append(position[:7], position[9:]), jnp.zeros(11), jnp.zeros(11))

    def frame(self, position: Array) -> Frame:
        return free_frame(position[:7])

    def rates(self, velocity: Array) -> tuple[Vector, Vector]:
        return Vector(*velocity[:3]), Vector(*velocity[3:6])

    def forces(self, motion: Motion, action: Array) -> Array:
        spin, caster = Vector(*motion.velocity[3:6]), Vector(*motion.velocity[8:])
        fall = self.frame(motion.position).to_local(Vector(0, 0, -GRAVITY))
        momentum = Vector(*product(self.mass[3:6, 3:], motion.velocity[3:]))
        applied = [
            *fall.times(float(self.mass[0, 0])).minus(spin.cross(spin.cross(self._moment))),
            *self._moment.cross(fall).minus(spin.cross(momentum)),
            *robots.car_motors(action),
            *caster.cross(spin).times(float(self.mass[8, 8])),
        ]
        return stack(applied) - self.damping[:, None] * motion.velocity

    def row(self, point: Vector, direction: Vector, link: Any) -> list[Array]:
        left, right, caster = (
            point.minus(self._hubs[name]).cross(direction.times(link == LINKS.index(name)))
            for name in LINKS[1:]
        )
        return [*direction, *point.cross(direction), left.x, right.x, *caster]

    def integrate(self, motion: Motion) -> Motion:
        frame, step = self.frame(motion.position), self.time_step
        velocity = motion.velocity + product(self._stepping, motion.acceleration)
        moved = frame.to_world(Vector(*velocity[:3]))
        chassis = multiply(tuple(motion.position[3:7]), turn(Vector(*velocity[3:6]), step))
        caster = multiply(turn(Vector(*velocity[8:]), step), tuple(motion.position[7:]))
        position = stack([*frame.origin.plus(moved, step), *chassis, *caster])
        linear = stack(self.frame(position).to_local(moved))
        return Motion(position, concatenate([linear, velocity[3:]]), motion.acceleration)

    def sensors(self, motion: Motion) -> list[Array]:
        axes = axes_of(motion.position[7:])
        spin = [axis.dot(Vector(*motion.velocity[8:])) for axis in axes]
        return [*super().sensors(motion), *spin, *(axis[i] for i in range(3) for axis in axes)]


def _inertia(part: Part) -> np.ndarray:
    """At density 1, about its own centre: its mass thrice, then its moments."""
    half = np.array(part.half_size)
    filled, spread = {
        "box": (1, half**2 / 3),
        "sphere": (np.pi / 6, half**2 / 5),
        "wheel": (np.pi / 4, half**2 / [3, 4, 4]),
    }[part.shape]
    return 8 * filled * half.prod() * np.concatenate([np.ones(3), spread.sum() - spread])


def _jacobian(part: Part) -> np.ndarray:
    """From Car's velocities to the part's linear and angular ones: [6, 11]."""
    jacobian = np.eye(6, 11)
    jacobian[:3, 3:6] = np.cross(np.eye(3), part.offset).T
    jacobian[3, 6:8] = part.link == "left", part.link == "right"
    jacobian[3:, 8:] = np.eye(3) * (part.link == "caster")
    return jacobian
