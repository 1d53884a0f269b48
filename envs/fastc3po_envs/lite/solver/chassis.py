"""The linear system of one Newton step, for a gang of cars on the floor, along the world's axes.

Each joint is eliminated alone, which leaves the six equations of the chassis.
"""

from fastc3po_envs.lite.backend.jit import inlined
from fastc3po_envs.lite.backend.lanes import Real, load_gang, put
from fastc3po_envs.lite.collision.contacts import FLOOR_FRAME
from fastc3po_envs.lite.dynamics.robots import Joints
from fastc3po_envs.lite.records import Record
from fastc3po_envs.lite.solver.pyramid import Six, Weights, force_at, inner, load_gang_six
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

Rates = tuple[Vector, Vector, Joints]  # As `car_forces` gives them.
Wrench = tuple[Vector, Vector]  # A force and its torque, or a linear and an angular motion.
# The chassis's equations: the force for each way to move it, the force and the torque for each way
# to turn it, and the force and the torque that drive it.
System = tuple[Axes, Axes, Axes, Vector, Vector]
# A joint's: its axis, what turning it takes of the chassis and of itself, and what drives it.
Joint = tuple[Vector, Wrench, Real, Real]


@inlined
def free_system(robot: Record, axes: Axes, forces: Rates) -> System:
    moment, mass = to_world(axes, vector(robot.first_moment)), robot.mass
    return (
        (scale(X, mass), scale(Y, mass), scale(Z, mass)),
        (cross(X, moment), cross(Y, moment), cross(Z, moment)),
        product(transposed(axes), product(rows(robot.inertia), axes)),
        to_world(axes, forces[0]),
        to_world(axes, forces[1]),
    )


@inlined
def free_joint(axis: Vector, inertia: float, drive: Real) -> Joint:
    return axis, (ZERO, scale(axis, inertia)), inertia, drive


@inlined
def floor_motion(linear: Vector, angular: Vector) -> Six:
    """A slack, without its friction."""
    return to_local(FLOOR_FRAME, linear) + to_local(FLOOR_FRAME, angular)


@inlined
def add_contact(system: System, contact: Record, weights: Weights) -> System:
    linear, mixed, angular, on_centre, about_centre = system
    arm = load_gang_vector(contact.arm)
    slid = (
        _answer(weights, floor_motion(X, ZERO), arm)[0],
        _answer(weights, floor_motion(Y, ZERO), arm)[0],
        _answer(weights, floor_motion(Z, ZERO), arm)[0],
    )
    x = _answer(weights, floor_motion(cross(X, arm), X), arm)
    y = _answer(weights, floor_motion(cross(Y, arm), Y), arm)
    z = _answer(weights, floor_motion(cross(Z, arm), Z), arm)
    force, torque = _answer(weights, load_gang_six(contact.still), arm)
    return (
        _less(linear, slid),
        _less(mixed, (x[0], y[0], z[0])),
        _less(angular, (x[1], y[1], z[1])),
        add(on_centre, force),
        add(about_centre, torque),
    )


@inlined
def add_to_joint(joint: Joint, contact: Record, spoke: Vector, weights: Weights) -> Joint:
    axis, (force, torque), inertia, drive = joint
    moved = floor_motion(cross(axis, spoke), axis)
    pushed, answer = (
        force_at(weights, moved),
        _answer(weights, moved, load_gang_vector(contact.arm)),
    )
    return (
        axis,
        (subtract(force, answer[0]), subtract(torque, answer[1])),
        inertia - inner(pushed, moved),
        drive + inner(pushed, load_gang_six(contact.still)),
    )


@inlined
def _answer(weights: Weights, motion: Six, arm: Vector) -> Wrench:
    """What the edges give to a motion of their point, about the start of `arm`."""
    pushed = force_at(weights, motion)
    force = to_world(FLOOR_FRAME, pushed[:3])
    return force, add(cross(arm, force), to_world(FLOOR_FRAME, pushed[3:]))


@inlined
def eliminate(system: System, joint: Joint, kept: Record) -> System:
    linear, mixed, angular, on_centre, about_centre = system
    (force, torque), ease, drive = joint[1], 1.0 / joint[2], joint[3]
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
def rate_of(joint: Record, chassis: Wrench) -> Real:
    by_moving = dot(load_gang_vector(joint.force), chassis[0])
    return load_gang(joint.free) - by_moving - dot(load_gang_vector(joint.torque), chassis[1])


@inlined
def solve(system: System) -> Wrench:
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
