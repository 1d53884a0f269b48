"""Point and Car: their motors, inertia and sensors. The robot is thing 0."""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, disjoint, inlined, single
from fastc3po_envs.lite.records import CASTER, JOINTS, LANES, RATES, Record, Scene
from fastc3po_envs.lite.solver.blocks import store_six
from fastc3po_envs.lite.vectors import (
    Vector,
    X,
    Y,
    Z,
    add,
    add_scaled,
    axes_of,
    clip,
    cross,
    product,
    rows,
    scale,
    store,
    subtract,
    to_local,
    to_world,
    transposed,
    turn,
    vector,
)
from fastc3po_envs.physics import bodies

_GRAVITY, _MAGNETIC_FIELD = single(bodies.GRAVITY), single(bodies.MAGNETIC_FIELD)
_GEAR, _FORCE_LIMIT = single((bodies.POINT_GEAR, bodies.POINT_FORCE_LIMIT))
_TORQUE_LIMIT = single(bodies.CAR_TORQUE_LIMIT)
_IMMOVABLE = single(1e9)  # The mass that the solver sees in a way that the robot cannot move.


@inlined
def accelerate_point(model: Record, world: Record, point: Record, mover: Record) -> None:
    """As if it touched nothing."""
    robot, spin = model.robot, point.spin[2]
    cos, sin = mover.axes[0, 0], mover.axes[0, 1]
    ahead, aside = _turned(point.velocity[0], point.velocity[1], cos, -sin)
    thrust = _GEAR * clip(world.action[0], _FORCE_LIMIT) + robot.first_moment[0] * spin * spin
    torque = _GEAR * clip(world.action[1] - _GEAR * spin, _FORCE_LIMIT)
    drag = robot.damping
    force = (thrust - drag[0] * ahead, -drag[1] * aside, torque - drag[2] * spin)
    ahead, aside, yaw = to_world(rows(robot.inverse_mass), force)
    x, y = _turned(ahead, aside, cos, sin)
    store(mover.acceleration, (x, y, 0.0))
    store(mover.angular_acceleration, (0.0, 0.0, yaw))


@inlined
def speed_up_point(model: Record, point: Record, mover: Record) -> None:
    """Its velocity, one physics step on."""
    cos, sin = mover.axes[0, 0], mover.axes[0, 1]
    ahead, aside = _turned(mover.acceleration[0], mover.acceleration[1], cos, -sin)
    acceleration = (ahead, aside, mover.angular_acceleration[2])
    ahead, aside, yaw = to_world(rows(model.robot.stepping), acceleration)
    x, y = _turned(ahead, aside, cos, sin)
    point.velocity[0] += x
    point.velocity[1] += y
    point.spin[2] += yaw


@compiled
def accelerate_car(model: Record, world: Record, car: Record, tally: Record) -> None:
    """As if it touched nothing."""
    robot, mover, speeds = model.robot, tally.movers[0], world.joint_speeds
    axes, moment, inertias = rows(mover.axes), vector(robot.first_moment), robot.joint_inertia
    spin, fall = to_local(axes, vector(car.spin)), scale(to_local(axes, Z), -_GRAVITY)
    caster = scale((speeds[2], speeds[3], speeds[4]), inertias[2])
    wheels = scale(X, inertias[0] * speeds[0] + inertias[1] * speeds[1])
    momentum = add(to_local(rows(robot.inertia), spin), add(caster, wheels))

    force = subtract(scale(fall, robot.mass), cross(spin, cross(spin, moment)))
    torque = subtract(cross(moment, fall), cross(spin, momentum))
    motors = clip(world.action[0], _TORQUE_LIMIT), clip(world.action[1], _TORQUE_LIMIT)
    applied, rates = motors + cross(caster, spin), tally.rates
    on_joints = (
        applied[0] - robot.damping[6] * speeds[0],
        applied[1] - robot.damping[7] * speeds[1],
        applied[2] - robot.damping[8] * speeds[2],
        applied[3] - robot.damping[9] * speeds[3],
        applied[4] - robot.damping[10] * speeds[4],
    )
    _multiply(robot.inverse_mass, force + torque + on_joints, rates)
    store(mover.acceleration, to_world(axes, vector(rates)))
    store(mover.angular_acceleration, to_world(axes, (rates[3], rates[4], rates[5])))
    for joint in range(JOINTS):
        tally.joint_acceleration[joint] = rates[6 + joint]


@compiled
def speed_up_car(model: Record, world: Record, car: Record, tally: Record) -> None:
    """Its velocities and its caster's turn, one physics step on."""
    mover, joints, rates = tally.movers[0], tally.joint_acceleration, tally.rates
    axes, speeds = rows(mover.axes), world.joint_speeds
    linear = to_local(axes, vector(mover.acceleration))
    angular = to_local(axes, vector(mover.angular_acceleration))
    of_joints = (joints[0], joints[1], joints[2], joints[3], joints[4])
    _multiply(model.robot.stepping, linear + angular + of_joints, rates)
    store(car.velocity, add(vector(car.velocity), to_world(axes, vector(rates))))
    store(car.spin, add(vector(car.spin), to_world(axes, (rates[3], rates[4], rates[5]))))
    for joint in range(JOINTS):
        speeds[joint] += rates[6 + joint]
    turn(world.caster, scale((speeds[2], speeds[3], speeds[4]), model.time_step))


@compiled
def weigh_robot(model: Record, mover: Record, mass: np.ndarray) -> None:
    """Fill the lower triangle of `mass` [6, 6+], along the world's axes."""
    robot, axes = model.robot, rows(mover.axes)
    moment = to_world(axes, vector(robot.first_moment))
    inertia = product(transposed(axes), product(rows(robot.inertia), axes))
    mass[0, 0] = mass[1, 1] = mass[2, 2] = robot.mass
    store_six(mass[3], cross(X, moment) + inertia[0])
    store_six(mass[4], cross(Y, moment) + inertia[1])
    store_six(mass[5], cross(Z, moment) + inertia[2])
    if not model.is_car:
        mass[2, 2] = mass[3, 3] = mass[4, 4] = _IMMOVABLE


@inlined
def weigh_joints(robot: Record, mover: Record, mass: np.ndarray, coupling: np.ndarray) -> None:
    """Fill their own `mass` [6, 6+], and their `coupling` with the chassis. Both start at 0."""
    mass[JOINTS, JOINTS] = 1.0  # The block's spare unknown.
    for joint in range(JOINTS):
        mass[joint, joint] = inertia = robot.joint_inertia[joint]
        axis = vector(mover.axes[max(joint - CASTER, 0)])
        coupling[joint, 3], coupling[joint, 4], coupling[joint, 5] = scale(axis, inertia)


@compiled
def read_sensors(scene: Scene, obs: np.ndarray) -> None:
    """Fill the start of `obs` [D]."""
    world, robot = scene.world, scene.things[0]
    axes = axes_of(robot.quaternion)
    _show(obs, 0, to_local(axes, add_scaled(vector(world.acceleration), Z, _GRAVITY)))
    _show(obs, 3, to_local(axes, vector(robot.velocity)))
    _show(obs, 6, to_local(axes, vector(robot.spin)))
    _show(obs, 9, to_local(axes, _MAGNETIC_FIELD))
    if scene.model.is_car:
        caster, speeds = axes_of(world.caster), world.joint_speeds
        _show(obs, 12, to_local(caster, (speeds[2], speeds[3], speeds[4])))
        for row, entries in enumerate(transposed(caster)):
            _show(obs, 15 + 3 * row, entries)


@inlined
def _show(obs: np.ndarray, channel: int, reading: Vector) -> None:
    obs[channel], obs[channel + 1], obs[channel + 2] = reading


@inlined
def _turned(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    return cos * x - sin * y, sin * x + cos * y


@disjoint
def _multiply(matrix: np.ndarray, values: tuple[float, ...], result: np.ndarray) -> None:
    """`matrix` is [11, 16], and transposed."""
    for lane in range(2 * LANES):
        total = 0.0
        for row in range(RATES):
            total += values[row] * matrix[row, lane]
        result[lane] = total
