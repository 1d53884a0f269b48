"""The accelerations of a gang of cars on the floor: `newton`'s problem, with a lane for each world.

There are always five contacts, at the rims of both wheels and under the caster. One that is off the
floor has no stiffness.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import inlined, single
from fastc3po_envs.lite.backend.lanes import Mask, Real, bits_of, load_gang, most, put, select
from fastc3po_envs.lite.collision.contacts import downward, softness
from fastc3po_envs.lite.records import AGENT, CASTER, JOINTS, Record
from fastc3po_envs.lite.solver import chassis
from fastc3po_envs.lite.solver.chassis import Rates, Wrench, floor_motion
from fastc3po_envs.lite.solver.pyramid import (
    TOLERANCE,
    Six,
    Weights,
    load_gang_six,
    weights_of,
    with_friction,
)
from fastc3po_envs.lite.vectors import (
    Axes,
    Vector,
    X,
    Y,
    Z,
    add,
    add_scaled,
    cross,
    load_gang_vector,
    put_vector,
    scale,
    to_world,
    vector,
)
from fastc3po_envs.physics.contact import DAMPING

_DAMPING = single(DAMPING)
_MOST_ITERATIONS = 7  # Whole steps can cycle. Such a world is left to `newton`.
_BALL = 4  # The caster's contact, after the rims.


@inlined
def solve_rolling(
    model: Record, forecast: Record, now: Record, axes: Axes, forces: Rates, wanted: Mask
) -> Mask:
    """Fill the forecast's rates, and give the lanes that were solved, of those `wanted`."""
    robot, friction, waiting = model.robot, vector(model.floor_friction), wanted
    _find_contacts(model, forecast, now, axes)
    free, drives, rates = chassis.free_system(robot, axes, forces), forces[2], forecast.rates
    on_caster = to_world(axes, (drives[2], drives[3], drives[4]))
    for iteration in range(_MOST_ITERATIONS):
        system = free
        for wheel in range(CASTER):
            drive = drives[1] if wheel else drives[0]
            joint = chassis.free_joint(axes[0], robot.joint_inertia[wheel], drive)
            for rim in range(2 * wheel, 2 * wheel + 2):
                contact = forecast.contacts[rim]
                if _matters(contact, waiting):
                    weights, spoke = _weights(contact, friction), load_gang_vector(contact.spoke)
                    joint = chassis.add_to_joint(joint, contact, spoke, weights)
                    system = chassis.add_contact(system, contact, weights)
            system = chassis.eliminate(system, joint, forecast.joints[wheel])
        motion = chassis.solve(_add_caster(system, robot, forecast, friction, on_caster))

        # A lane that is solved keeps its answer while the others go on.
        _update(rates, motion[0] + motion[1], waiting)
        for index in range(JOINTS):
            rate = chassis.rate_of(forecast.joints[index], motion)
            put(rates[6 + index], select(waiting, rate, load_gang(rates[6 + index])))
        _note_spins(forecast, axes[0], rates[6:], load_gang_vector(rates[6 + CASTER :]))
        surprise = 0.0
        for index in range(_BALL + 1):
            contact = forecast.contacts[index]
            if _matters(contact, waiting):
                moved, still = _moved(forecast, index, motion), load_gang_six(contact.still)
                found = with_friction(
                    friction, add(moved[:3], still[:3]) + add(moved[3:], still[3:])
                )
                surprise = most(surprise, _surprise(contact, found))
                _update(contact.slack, found, waiting)
        waiting = waiting & (surprise > (TOLERANCE if iteration else 0.0))
        if not bits_of(waiting):
            break
    return wanted & ~waiting


@inlined
def _matters(contact: Record, waiting: Mask) -> bool:
    """Otherwise it would add exactly 0 to each lane that is waiting."""
    return bits_of(waiting & (load_gang(contact.stiffness) > 0.0)) != 0


@inlined
def _add_caster(
    system: chassis.System, robot: Record, forecast: Record, friction: Vector, drive: Vector
) -> chassis.System:
    """About the world's axes, none of its three joints acts on another."""
    ball, inertia = forecast.contacts[_BALL], robot.joint_inertia[CASTER]
    weights, down = _weights(ball, friction), (0.0, 0.0, load_gang(ball.spoke[2]))
    x = chassis.add_to_joint(chassis.free_joint(X, inertia, drive[0]), ball, down, weights)
    system = chassis.eliminate(system, x, forecast.joints[CASTER])
    y = chassis.add_to_joint(chassis.free_joint(Y, inertia, drive[1]), ball, down, weights)
    system = chassis.eliminate(system, y, forecast.joints[CASTER + 1])
    z = chassis.add_to_joint(chassis.free_joint(Z, inertia, drive[2]), ball, down, weights)
    system = chassis.eliminate(system, z, forecast.joints[CASTER + 2])
    return chassis.add_contact(system, ball, weights)


@inlined
def _find_contacts(model: Record, forecast: Record, now: Record, axes: Axes) -> None:
    friction, axle, first = vector(model.floor_friction), axes[0], model.kinds[AGENT].end_boxes
    caster = to_world(axes, load_gang_vector(now.joint_speeds[CASTER:]))
    _note_spins(forecast, axle, now.joint_speeds, caster)
    motion, down = (load_gang_vector(now.velocity), load_gang_vector(now.spin)), downward(axle)
    for index in range(_BALL + 1):
        contact, part = forecast.contacts[index], model.parts[first + index // 2]
        rim = part.core[2] if index % 2 else -part.core[2]
        x, y, z = add_scaled(add_scaled(scale(down, part.disc), axle, rim), Z, -part.ball)
        centre = to_world(axes, vector(part.centre))
        distance = load_gang(now.centre[2]) + centre[2] + z
        stiffness, spring = softness(distance, part.compliance, friction[0])
        is_new = load_gang(contact.stiffness) == 0.0
        put(contact.stiffness, select(distance < 0.0, stiffness, 0.0))
        put_vector(contact.spoke, (x, y, z - 0.5 * distance))
        put_vector(contact.arm, add(centre, (x, y, z - 0.5 * distance)))
        moved = _moved(forecast, index, motion)
        still = add_scaled((spring, 0.0, 0.0), moved[:3], _DAMPING) + scale(moved[3:], _DAMPING)
        put_vector(contact.still, still[:3])
        put_vector(contact.still[3:], still[3:])
        # The first guess is that the edges push as they just did, if they can have.
        _update(contact.slack, with_friction(friction, still), is_new)


@inlined
def _note_spins(forecast: Record, axle: Vector, wheels: np.ndarray, caster: Vector) -> None:
    for wheel in range(CASTER):
        put_vector(forecast.spins[wheel], scale(axle, load_gang(wheels[wheel])))
    put_vector(forecast.spins[CASTER], caster)


@inlined
def _moved(forecast: Record, index: int, motion: Wrench) -> Six:
    """How a contact's point moves with this motion of the chassis, and the forecast's spins."""
    contact, spin = forecast.contacts[index], load_gang_vector(forecast.spins[index // 2])
    linear = add(motion[0], cross(motion[1], load_gang_vector(contact.arm)))
    linear = add(linear, cross(spin, load_gang_vector(contact.spoke)))
    return floor_motion(linear, add(motion[1], spin))


@inlined
def _weights(contact: Record, friction: Vector) -> Weights:
    """They include the friction, and so apply to a motion."""
    (a, b, c, d, e, f), k = load_gang_six(contact.slack), load_gang(contact.stiffness)
    plus = _push(a, -b, k), _push(a, -c, k), _push(a, -d, k), _push(a, -e, k), _push(a, -f, k)
    minus = _push(a, b, k), _push(a, c, k), _push(a, d, k), _push(a, e, k), _push(a, f, k)
    (row, diagonal), (sliding, twisting, rolling) = weights_of(plus, minus), friction
    squares = (sliding * sliding, twisting * twisting, rolling * rolling)
    return with_friction(friction, row), with_friction(squares, diagonal)


@inlined
def _push(first: Real, entry: Real, stiffness: Real) -> Real:
    """For the edge that is `first` less `entry`."""
    return select(first < entry, stiffness, 0.0)


@inlined
def _surprise(contact: Record, found: Six) -> Real:
    """How far from 0 the worst edge is, of those that do otherwise than was guessed."""
    guess, worst = load_gang_six(contact.slack), 0.0
    for entry in range(1, 6):
        plus, minus = found[0] + found[entry], found[0] - found[entry]
        worst = most(worst, select(guess[0] < -guess[entry], plus, -plus))
        worst = most(worst, select(guess[0] < guess[entry], minus, -minus))
    return select(load_gang(contact.stiffness) > 0.0, worst, 0.0)


@inlined
def _update(array: np.ndarray, values: Six, mask: Mask) -> None:
    for entry in range(6):
        put(array[entry], select(mask, values[entry], load_gang(array[entry])))
