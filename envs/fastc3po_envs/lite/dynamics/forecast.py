"""Car's control step as it would be if it touched only the floor, for a gang of worlds at once.

Mostly it does. A world follows its lane until its car touches something, and is then stepped alone.
A lane's numbers do not depend on the other lanes.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined
from fastc3po_envs.lite.backend.lanes import Real, bits_of, load_gang, put, select
from fastc3po_envs.lite.collision.broadphase import fastest
from fastc3po_envs.lite.collision.contacts import drop
from fastc3po_envs.lite.dynamics.robots import Joints, car_forces
from fastc3po_envs.lite.records import AGENT, CASTER, JOINTS, RATES, Record, Scene
from fastc3po_envs.lite.solver.rolling import solve_rolling
from fastc3po_envs.lite.vectors import (
    Axes,
    Quaternion,
    Vector,
    Z,
    add,
    add_scaled,
    axes_of,
    load_gang_vector,
    put_vector,
    scale,
    store_rows,
    to_local,
    to_world,
    turned,
    vector,
)
from fastc3po_envs.rules import PHYSICS_STEPS


@inlined
def enter(forecast: Record, lane: int, world: Record, car: Record) -> None:
    """Give the world's car and action a lane."""
    start = forecast.instants[0]
    for axis in range(3):
        start.centre[axis, lane], start.spin[axis, lane] = car.centre[axis], car.spin[axis]
        start.velocity[axis, lane] = car.velocity[axis]
    for entry in range(4):
        start.quaternion[entry, lane] = car.quaternion[entry]
        start.caster[entry, lane] = world.caster[entry]
    for joint in range(JOINTS):
        start.joint_speeds[joint, lane] = world.joint_speeds[joint]
    forecast.action[0, lane], forecast.action[1, lane] = world.action[0], world.action[1]
    start.travel[lane], forecast.known[lane] = 0.0, 1.0


@inlined
def follow(scene: Scene, lane: int, since: int) -> None:
    """Bring the world's car from the physics step `since` to the present one."""
    world, car, tally = scene.world, scene.things[0], scene.tally
    now = tally.forecast.instants[tally.physics_step]
    for axis in range(3):
        car.centre[axis], car.spin[axis] = now.centre[axis, lane], now.spin[axis, lane]
        car.velocity[axis] = now.velocity[axis, lane]
    for entry in range(4):
        car.quaternion[entry] = now.quaternion[entry, lane]
        world.caster[entry] = now.caster[entry, lane]
    for joint in range(JOINTS):
        world.joint_speeds[joint] = now.joint_speeds[joint, lane]
    store_rows(tally.movers[0].axes, axes_of(car.quaternion))
    tally.movers[0].travel += travel_between(tally.forecast, lane, since, tally.physics_step)


@inlined
def travel_between(forecast: Record, lane: int, since: int, until: int) -> float:
    return forecast.instants[until].travel[lane] - forecast.instants[since].travel[lane]


@compiled
def make_forecast(model: Record, forecast: Record) -> None:
    """A lane ends early if its chassis nears the floor, or its forces are slow to settle."""
    holds, known, rates = load_gang(forecast.known) > 0.0, 0.0, forecast.rates
    action = load_gang(forecast.action[0]), load_gang(forecast.action[1])
    for index in range(len(forecast.contacts)):  # Nothing is remembered from another gang.
        put(forecast.contacts[index].stiffness, 0.0)
    for physics_step in range(PHYSICS_STEPS + 1):
        now = forecast.instants[physics_step]
        axes, speeds = axes_of(_load_quaternion(now.quaternion)), _load_joints(now.joint_speeds)
        lowest = drop(to_local(axes, Z), vector(model.kinds[AGENT].hull))
        holds = holds & (load_gang(now.centre[2]) >= lowest)
        if not bits_of(holds):
            break
        forces = car_forces(model.robot, axes, load_gang_vector(now.spin), speeds, action)
        holds = solve_rolling(model, forecast, now, axes, forces, holds)
        known = known + select(holds, 1.0, 0.0)
        if physics_step < PHYSICS_STEPS:
            local = (
                to_local(axes, load_gang_vector(rates))
                + to_local(axes, load_gang_vector(rates[3:]))
                + (load_gang(rates[6]), load_gang(rates[7]))
                + to_local(axes, load_gang_vector(rates[6 + CASTER :]))
            )
            _integrate(model, axes, local, now, forecast.instants[physics_step + 1])
    put(forecast.known, known)


@inlined
def _integrate(
    model: Record, axes: Axes, rates: tuple[Real, ...], now: Record, then: Record
) -> None:
    stepping, step = model.robot.stepping, model.time_step
    velocity = add(load_gang_vector(now.velocity), to_world(axes, _gains(stepping, rates, 0)))
    spin = add(load_gang_vector(now.spin), to_world(axes, _gains(stepping, rates, 3)))
    for joint in range(JOINTS):
        speed = load_gang(now.joint_speeds[joint]) + _gain(stepping, rates, 6 + joint)
        put(then.joint_speeds[joint], speed)
    put_vector(then.velocity, velocity)
    put_vector(then.spin, spin)
    put_vector(then.centre, add_scaled(load_gang_vector(now.centre), velocity, step))
    _turn(now.quaternion, scale(spin, step), then.quaternion)
    _turn(now.caster, scale(load_gang_vector(then.joint_speeds[CASTER:]), step), then.caster)
    travel = step * fastest(velocity, spin, model.kinds[AGENT].radius)
    put(then.travel, load_gang(now.travel) + travel)


@inlined
def _gain(stepping: np.ndarray, rates: tuple[Real, ...], column: int) -> Real:
    gain = 0.0
    for row in range(RATES):
        gain = gain + stepping[row, column] * rates[row]
    return gain


@inlined
def _gains(stepping: np.ndarray, rates: tuple[Real, ...], first: int) -> Vector:
    second, third = _gain(stepping, rates, first + 1), _gain(stepping, rates, first + 2)
    return _gain(stepping, rates, first), second, third


@inlined
def _turn(before: np.ndarray, angle: Vector, after: np.ndarray) -> None:
    w, x, y, z = turned(_load_quaternion(before), angle)
    put_vector(after, (w, x, y))
    put(after[3], z)


@inlined
def _load_quaternion(array: np.ndarray) -> Quaternion:
    w, x, y = load_gang_vector(array)
    return w, x, y, load_gang(array[3])


@inlined
def _load_joints(array: np.ndarray) -> Joints:
    left, right, x = load_gang_vector(array)
    return left, right, x, load_gang(array[3]), load_gang(array[4])
