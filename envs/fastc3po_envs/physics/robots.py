"""Each robot's coordinates, motors and sensors.

Point's coordinates are x, y and yaw. Car's are those of a free body (7 positions, 6 velocities),
its left and right wheels (1, 1) and its caster (4, 3).
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.physics.bodies import GRAVITY, MAGNETIC_FIELD, ROBOT_HEIGHT
from fastc3po_envs.physics.geometry import axes_of, to_local, yaw_quaternion
from fastc3po_envs.physics.state import Motion
from fastc3po_envs.task import Task

_POINT_GEAR = 0.3
_POINT_FORCE_LIMIT = 0.05
_CAR_TORQUE_LIMIT = 0.02


def damping(task: Task) -> np.ndarray:
    """Of each velocity [V]. Point's slides stand for its friction with the floor."""
    if task.robot == "point":
        return np.array([0.01 * task.friction_scale] * 2 + [0.005], np.float32)
    return np.array([0.0] * 6 + [0.001] * 5, np.float32)


def at_rest(robot: str, pose: Array) -> Motion:
    """The robot at `pose` [3]: x, y, yaw."""
    if robot == "point":
        return Motion(pose, jnp.zeros(3), jnp.zeros(3))
    chassis = [pose[:2], jnp.array([ROBOT_HEIGHT]), yaw_quaternion(pose[2])]
    position = jnp.concatenate([*chassis, jnp.array([0.0, 0, 1, 0, 0, 0])])
    return Motion(position, jnp.zeros(11), jnp.zeros(11))


def chassis(robot: str, motion: Motion) -> Motion:
    """The motion of the robot's own frame, as that of a free body."""
    if robot == "car":
        return Motion(motion.position[:7], motion.velocity[:6], motion.acceleration[:6])
    x, y, yaw = motion.position
    position = jnp.concatenate([jnp.array([x, y, ROBOT_HEIGHT]), yaw_quaternion(yaw)])
    rates = (jnp.array([rate[0], rate[1], 0, 0, 0, rate[2]]) for rate in motion[1:])
    return Motion(position, *rates)


def motor_forces(robot: str, motion: Motion, action: Array) -> Array:
    """On each velocity [V], under `action` [2]."""
    if robot == "car":
        return jnp.pad(car_motors(action), (6, 3))
    yaw = motion.position[2]
    thrust, torque = point_motors(action, motion.velocity[2])
    return jnp.array([thrust * jnp.cos(yaw), thrust * jnp.sin(yaw), torque])


def point_motors(action: Array, spin: Array) -> Array:
    """Its thrust and torque [2, ...] under `action` [2, ...]."""
    asked = jnp.array([action[0], action[1] - _POINT_GEAR * spin])
    return _POINT_GEAR * jnp.clip(asked, -_POINT_FORCE_LIMIT, _POINT_FORCE_LIMIT)


def car_motors(action: Array) -> Array:
    """Its wheels' torques [2, ...] under `action` [2, ...]."""
    return jnp.clip(action, -_CAR_TORQUE_LIMIT, _CAR_TORQUE_LIMIT)


def sensors(robot: str, motion: Motion) -> Array:
    """The start of the observation: [12] for Point, [24] for Car."""
    position, velocity, acceleration = chassis(robot, motion)
    axes = axes_of(position[3:])
    channels = [
        to_local(axes, acceleration[:3] + jnp.array([0, 0, GRAVITY])),
        to_local(axes, velocity[:3]),
        velocity[3:],
        to_local(axes, jnp.array(MAGNETIC_FIELD)),
    ]
    if robot == "car":
        channels += [motion.velocity[8:], axes_of(motion.position[9:]).T.ravel()]
    return jnp.concatenate(channels)
