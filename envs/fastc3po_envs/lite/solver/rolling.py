"""The accelerations of a gang of cars on the floor: `newton`'s problem, as straight-line code.

Each lane is a world. There are always five contacts, at the rims of both wheels and under the
caster, and one that is off the floor has no stiffness. Along the world's axes, no joint acts on
another, so each is eliminated alone.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import inlined, single
from fastc3po_envs.lite.backend.lanes import Mask, Real, bits_of, load_gang, most, put, select
from fastc3po_envs.lite.collision.contacts import FLOOR_FRAME, downward, softness
from fastc3po_envs.lite.dynamics.robots import Joints
from fastc3po_envs.lite.records import AGENT, CASTER, JOINTS, Record
from fastc3po_envs.lite.solver.pyramid import (
    TOLERANCE,
    Six,
    Weights,
    force_at,
    inner,
    slack_of,
    weights_of,
)
from fastc3po_envs.lite.vectors import (
    ZERO,
    Axes,
    Vector,
    X,
    Y,
    Z,
    add,
    add_scaled,
    cross,
    dot,
    load_gang_vector,
    product,
    put_vector,
    rows,
    scale,
    subtract,
    to_local,
    to_world,
    transposed,
    vector,
)
from fastc3po_envs.physics.contact import DAMPING

Rates = tuple[Vector, Vector, Joints]  # As `car_forces` gives them.
Wrench = tuple[Vector, Vector]  # A force, and its torque.
# The chassis's equations: the force for each way to move it, the force and the torque for each way
# to turn it, and the force and the torque that drive it.
System = tuple[Axes, Axes, Axes, Vector, Vector]
# A joint's: its axis, what turning it takes of the chassis and of itself, and what drives it.
Joint = tuple[Vector, Wrench, Real, Real]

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
    free, drives = _free_system(robot, axes, forces), forces[2]
    on_caster = to_world(axes, (drives[2], drives[3], drives[4]))
    for iteration in range(_MOST_ITERATIONS):
        system = free
        for wheel in range(CASTER):
            joint = _joint(axes[0], robot.joint_inertia[wheel], drives[1] if wheel else drives[0])
            for rim in range(2 * wheel, 2 * wheel + 2):
                contact = forecast.contacts[rim]
                weights, spoke = _weights(contact), load_gang_vector(contact.spoke)
                joint = _add_to_joint(joint, friction, contact, spoke, weights)
                system = _add_to_chassis(system, friction, contact, weights)
            system = _eliminate(system, joint, forecast.joints[wheel])
        ball, inertia = forecast.contacts[_BALL], robot.joint_inertia[CASTER]
        weights, down = _weights(ball), (0.0, 0.0, load_gang(ball.spoke[2]))
        x = _add_to_joint(_joint(X, inertia, on_caster[0]), friction, ball, down, weights)
        system = _eliminate(system, x, forecast.joints[CASTER])
        y = _add_to_joint(_joint(Y, inertia, on_caster[1]), friction, ball, down, weights)
        system = _eliminate(system, y, forecast.joints[CASTER + 1])
        z = _add_to_joint(_joint(Z, inertia, on_caster[2]), friction, ball, down, weights)
        system = _eliminate(system, z, forecast.joints[CASTER + 2])
        chassis = _solve(_add_to_chassis(system, friction, ball, weights))

        # A lane that is solved keeps its answer while the others go on.
        rates = forecast.rates
        _update(rates, chassis[0] + chassis[1], waiting)
        for index in range(JOINTS):
            rate = _rate(forecast.joints[index], chassis)
            put(rates[6 + index], select(waiting, rate, load_gang(rates[6 + index])))
        _note_spins(forecast, axes[0], rates[6:], load_gang_vector(rates[6 + CASTER :]))
        surprise = 0.0
        for index in range(_BALL + 1):
            contact = forecast.contacts[index]
            found = _slack(friction, contact, chassis, load_gang_vector(forecast.spins[index // 2]))
            surprise = most(surprise, _surprise(contact, found))
            _update(contact.slack, found, waiting)
        waiting = waiting & (surprise > (TOLERANCE if iteration else 0.0))
        if not bits_of(waiting):
            break
    return wanted & ~waiting


@inlined
def _find_contacts(model: Record, forecast: Record, now: Record, axes: Axes) -> None:
    friction, axle, first = vector(model.floor_friction), axes[0], model.kinds[AGENT].end_boxes
    caster = to_world(axes, load_gang_vector(now.joint_speeds[CASTER:]))
    _note_spins(forecast, axle, now.joint_speeds, caster)
    velocity, spin, down = (
        load_gang_vector(now.velocity),
        load_gang_vector(now.spin),
        downward(axle),
    )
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
        own = load_gang_vector(forecast.spins[index // 2])
        a, b, c, d, e, f = _moved(friction, contact, (velocity, spin), own)
        slack = add_scaled((spring, 0.0, 0.0), (a, b, c), _DAMPING) + scale((d, e, f), _DAMPING)
        put_vector(contact.still_slack, slack[:3])
        put_vector(contact.still_slack[3:], slack[3:])
        # The first guess is that the edges push as they just did, if they can have.
        _update(contact.slack, slack, is_new)


@inlined
def _note_spins(forecast: Record, axle: Vector, wheels: np.ndarray, caster: Vector) -> None:
    for wheel in range(CASTER):
        put_vector(forecast.spins[wheel], scale(axle, load_gang(wheels[wheel])))
    put_vector(forecast.spins[CASTER], caster)


@inlined
def _moved(friction: Vector, contact: Record, chassis: Wrench, spin: Vector) -> Six:
    """What this motion of the chassis, and `spin` of the contact's own part, add to its slack."""
    linear = add(chassis[0], cross(chassis[1], load_gang_vector(contact.arm)))
    linear = add(linear, cross(spin, load_gang_vector(contact.spoke)))
    return slack_of(FLOOR_FRAME, friction, linear, add(chassis[1], spin))


@inlined
def _slack(friction: Vector, contact: Record, chassis: Wrench, spin: Vector) -> Six:
    moved, still = _moved(friction, contact, chassis, spin), _load_six(contact.still_slack)
    return add(moved[:3], still[:3]) + add(moved[3:], still[3:])


@inlined
def _weights(contact: Record) -> Weights:
    (a, b, c, d, e, f), k = _load_six(contact.slack), load_gang(contact.stiffness)
    plus = (
        _pushes(-b, a, k),
        _pushes(-c, a, k),
        _pushes(-d, a, k),
        _pushes(-e, a, k),
        _pushes(-f, a, k),
    )
    minus = _pushes(b, a, k), _pushes(c, a, k), _pushes(d, a, k), _pushes(e, a, k), _pushes(f, a, k)
    return weights_of(plus, minus)


@inlined
def _pushes(entry: Real, first: Real, stiffness: Real) -> Real:
    """For the edge that is `first` less `entry`."""
    return select(first < entry, stiffness, 0.0)


@inlined
def _surprise(contact: Record, found: Six) -> Real:
    """How far from 0 the worst edge is, of those that do otherwise than was guessed."""
    guess, worst = _load_six(contact.slack), 0.0
    for entry in range(1, 6):
        plus, minus = found[0] + found[entry], found[0] - found[entry]
        worst = most(worst, select(guess[0] < -guess[entry], plus, -plus))
        worst = most(worst, select(guess[0] < guess[entry], minus, -minus))
    return select(load_gang(contact.stiffness) > 0.0, worst, 0.0)


@inlined
def _free_system(robot: Record, axes: Axes, forces: Rates) -> System:
    moment, mass = to_world(axes, vector(robot.first_moment)), robot.mass
    return (
        (scale(X, mass), scale(Y, mass), scale(Z, mass)),
        (cross(X, moment), cross(Y, moment), cross(Z, moment)),
        product(transposed(axes), product(rows(robot.inertia), axes)),
        to_world(axes, forces[0]),
        to_world(axes, forces[1]),
    )


@inlined
def _joint(axis: Vector, inertia: float, drive: Real) -> Joint:
    return axis, (ZERO, scale(axis, inertia)), inertia, drive


@inlined
def _push(friction: Vector, weights: Weights, slack: Six) -> Wrench:
    """What the edges give at this slack, about the contact's point."""
    (sliding, twisting, rolling), (a, b, c, d, e, f) = friction, force_at(weights, slack)
    force = to_world(FLOOR_FRAME, (a, sliding * b, sliding * c))
    return force, to_world(FLOOR_FRAME, (twisting * d, rolling * e, rolling * f))


@inlined
def _answer(friction: Vector, weights: Weights, axis: Vector, arm: Vector) -> Wrench:
    """What they give to a turn about `axis`, through the start of `arm`."""
    return _push(friction, weights, slack_of(FLOOR_FRAME, friction, cross(axis, arm), axis))


@inlined
def _torque(wrench: Wrench, arm: Vector) -> Vector:
    return add(cross(arm, wrench[0]), wrench[1])


@inlined
def _add_to_chassis(system: System, friction: Vector, contact: Record, weights: Weights) -> System:
    arm, push = (
        load_gang_vector(contact.arm),
        _push(friction, weights, _load_six(contact.still_slack)),
    )
    linear, mixed, angular, on_centre, about_centre = system
    slid = (
        _push(friction, weights, slack_of(FLOOR_FRAME, friction, X, ZERO))[0],
        _push(friction, weights, slack_of(FLOOR_FRAME, friction, Y, ZERO))[0],
        _push(friction, weights, slack_of(FLOOR_FRAME, friction, Z, ZERO))[0],
    )
    x = _answer(friction, weights, X, arm)
    y = _answer(friction, weights, Y, arm)
    z = _answer(friction, weights, Z, arm)
    return (
        _less(linear, slid),
        _less(mixed, (x[0], y[0], z[0])),
        _less(angular, (_torque(x, arm), _torque(y, arm), _torque(z, arm))),
        add(on_centre, push[0]),
        add(about_centre, _torque(push, arm)),
    )


@inlined
def _add_to_joint(
    joint: Joint, friction: Vector, contact: Record, spoke: Vector, weights: Weights
) -> Joint:
    (axis, (force, torque), inertia, drive), arm = joint, load_gang_vector(contact.arm)
    moved = slack_of(FLOOR_FRAME, friction, cross(axis, spoke), axis)
    pushed, answer = force_at(weights, moved), _push(friction, weights, moved)
    return (
        axis,
        (subtract(force, answer[0]), subtract(torque, _torque(answer, arm))),
        inertia - inner(pushed, moved),
        drive + inner(pushed, _load_six(contact.still_slack)),
    )


@inlined
def _eliminate(system: System, joint: Joint, kept: Record) -> System:
    (linear, mixed, angular, on_centre, about_centre), (_, (force, torque), inertia, drive) = (
        system,
        joint,
    )
    ease = 1.0 / inertia
    per_force, per_torque = scale(force, ease), scale(torque, ease)
    put_vector(kept.force, per_force)
    put_vector(kept.torque, per_torque)
    put(kept.free, drive * ease)
    return (
        _less(linear, _outer(per_force, force)),
        _less(mixed, _outer(per_torque, force)),
        _less(angular, _outer(per_torque, torque)),
        add_scaled(on_centre, per_force, -drive),
        add_scaled(about_centre, per_torque, -drive),
    )


@inlined
def _rate(joint: Record, chassis: Wrench) -> Real:
    by_moving = dot(load_gang_vector(joint.force), chassis[0])
    return load_gang(joint.free) - by_moving - dot(load_gang_vector(joint.torque), chassis[1])


@inlined
def _solve(system: System) -> Wrench:
    """The chassis's linear and angular accelerations."""
    linear, mixed, angular, on_centre, about_centre = system
    ease = _inverse(linear)
    moved, free = product(mixed, ease), to_local(ease, on_centre)
    angular = _less(angular, product(moved, transposed(mixed)))
    turn = to_local(_inverse(angular), subtract(about_centre, to_local(mixed, free)))
    return subtract(free, to_world(moved, turn)), turn


@inlined
def _inverse(symmetric: Axes) -> Axes:
    """It reads only the lower triangle, so the compiler drops all work on the upper."""
    a, (b, d, _), (c, e, f) = symmetric[0][0], symmetric[1], symmetric[2]
    first = (d * f - e * e, c * e - b * f, b * e - c * d)
    per = 1.0 / dot((a, b, c), first)
    x, y, z = scale(first, per)
    across = (b * c - a * e) * per
    return (x, y, z), (y, (a * f - c * c) * per, across), (z, across, (a * d - b * b) * per)


@inlined
def _outer(a: Vector, b: Vector) -> Axes:
    return scale(b, a[0]), scale(b, a[1]), scale(b, a[2])


@inlined
def _less(a: Axes, b: Axes) -> Axes:
    return subtract(a[0], b[0]), subtract(a[1], b[1]), subtract(a[2], b[2])


@inlined
def _load_six(array: np.ndarray) -> Six:
    return load_gang_vector(array) + load_gang_vector(array[3:])


@inlined
def _update(array: np.ndarray, values: Six, mask: Mask) -> None:
    for entry in range(6):
        put(array[entry], select(mask, values[entry], load_gang(array[entry])))
