"""Vases, the box and gremlins: free bodies, of which gremlins are welded to a circling target."""

import math

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.records import GREMLINS, Record, Scene
from fastc3po_envs.lite.vectors import (
    ZERO,
    Vector,
    X,
    Y,
    Z,
    add,
    add_scaled,
    cross,
    dot,
    length,
    scale,
    store,
    subtract,
    to_world,
    vector,
)
from fastc3po_envs.physics import bodies, contact
from fastc3po_envs.rules import PHYSICS_STEPS

_GRAVITY, _TRAVEL = single((bodies.GRAVITY, bodies.GREMLIN_TRAVEL))
_DAMPING, _STIFFNESS = single((contact.DAMPING, contact.WELD_STIFFNESS))
_WELDED = single(contact.WELD_MASS / (1 + contact.WELD_MASS))  # The weld's share of the mass.
_WELD_MOMENT = single(contact.WELD_MOMENT / (1 + contact.WELD_MASS))  # Per unit of that mass.
_STILL_SPEED, _STILL_ACCELERATION = single((contact.STILL_SPEED, contact.STILL_ACCELERATION))
_TURN = single(2 * math.pi)


@compiled
def trace_circle(model: Record, world: Record, tally: Record) -> None:
    """Where the targets will be in this control step. The pass after its last moves none."""
    step = model.time_step
    time = np.float32(world.age * PHYSICS_STEPS) * step
    time -= _TURN * np.float32(np.int32(time / _TURN))  # A GPU's sine is poor for large angles.
    x, y = _TRAVEL * math.sin(time), _TRAVEL * math.cos(time)
    cos = 1.0 - 0.5 * step * step
    for index in range(PHYSICS_STEPS + 1):
        tally.circle[index, 0], tally.circle[index, 1] = x, y
        if index < PHYSICS_STEPS - 1:
            x, y = cos * x + step * y, cos * y - step * x


@compiled
def accelerate_object(scene: Scene, index: int) -> None:
    """As if it touched nothing."""
    name, thing, mover = scene.model.kind_of[index], scene.things[index], scene.tally.movers[index]
    kind, spin = scene.model.kinds[name], vector(thing.spin)
    if name == GREMLINS:
        error = _lag(kind, thing, scene.tally)
        store(mover.acceleration, _pulled(error, vector(thing.velocity)))
        share = _WELD_MOMENT * kind.mass / kind.moment
        store(mover.angular_acceleration, scale(_wanted(_twist(thing), spin), share))
    else:
        upright = vector(mover.axes[2])
        wobble = (1.0 - kind.upright_moment / kind.moment) * dot(spin, upright)
        store(mover.acceleration, scale(Z, -_GRAVITY))
        store(mover.angular_acceleration, scale(cross(spin, upright), wobble))


@inlined
def speed_up_object(thing: Record, mover: Record, step: float) -> None:
    store(thing.velocity, add_scaled(vector(thing.velocity), vector(mover.acceleration), step))
    store(thing.spin, add_scaled(vector(thing.spin), vector(mover.angular_acceleration), step))


@compiled
def fly_gremlins(scene: Scene, until: int) -> None:
    """Bring those that are not members, and so touch nothing, to the physics step `until`."""
    tally, kind, step = scene.tally, scene.model.kinds[GREMLINS], scene.model.time_step
    # Flight is linear: that of one which starts still, plus shares of its own offset and velocity.
    offset, velocity, shares, rate_shares = ZERO, ZERO, X, Y
    for physics_step in range(tally.flown, until):
        error = subtract(
            offset, (tally.circle[physics_step, 0], tally.circle[physics_step, 1], 0.0)
        )
        velocity = add_scaled(velocity, _pulled(error, velocity), step)
        rate_shares = add_scaled(rate_shares, _wanted(shares, rate_shares), _WELDED * step)
        offset, shares = add_scaled(offset, velocity, step), add_scaled(shares, rate_shares, step)
    for index in range(kind.first, kind.end):
        if not tally.movers[index].stepped:
            gremlin = scene.things[index]
            middle = _middle(kind, gremlin)
            own = (subtract(vector(gremlin.centre), middle), vector(gremlin.velocity), ZERO)
            store(gremlin.centre, add(middle, add(offset, to_world(own, shares))))
            store(gremlin.velocity, add(velocity, to_world(own, rate_shares)))
    tally.flown = until


@inlined
def flight_speed(kind: Record, gremlin: Record, tally: Record) -> float:
    """The most that its overdamped weld can give a gremlin, beyond the speed that it has."""
    return length(_lag(kind, gremlin, tally)) * (_STIFFNESS / _DAMPING)


@compiled
def sleep_if_still(scene: Scene, index: int) -> None:
    """So that rounding never makes a vase cost. A gremlin need only have stopped turning."""
    thing, mover = scene.things[index], scene.tally.movers[index]
    speed = mover.radius * length(vector(thing.spin))
    acceleration = mover.radius * length(vector(mover.angular_acceleration))
    flies = scene.model.kind_of[index] == GREMLINS
    if not flies:
        speed += length(vector(thing.velocity))
        acceleration += length(vector(mover.acceleration))
    thing.awake = speed >= _STILL_SPEED or acceleration >= _STILL_ACCELERATION
    if not thing.awake:
        store(thing.spin, ZERO)
        if not flies:
            store(thing.velocity, ZERO)


@inlined
def _middle(kind: Record, gremlin: Record) -> Vector:
    """Of its target's circle."""
    return gremlin.start[0], gremlin.start[1], 2.0 * kind.height


@inlined
def _lag(kind: Record, gremlin: Record, tally: Record) -> Vector:
    """From its target to its centre."""
    circling = (tally.circle[tally.physics_step, 0], tally.circle[tally.physics_step, 1], 0.0)
    return subtract(vector(gremlin.centre), add(_middle(kind, gremlin), circling))


@inlined
def _twist(gremlin: Record) -> Vector:
    """How far it has turned from the yaw that its weld holds."""
    cos, sin = math.cos(0.5 * gremlin.start[2]), math.sin(0.5 * gremlin.start[2])
    w, x, y, z = (
        gremlin.quaternion[0],
        gremlin.quaternion[1],
        gremlin.quaternion[2],
        gremlin.quaternion[3],
    )
    return scale((cos * x - sin * y, cos * y + sin * x, cos * z - sin * w), 2.0)


@inlined
def _wanted(error: Vector, velocity: Vector) -> Vector:
    """The acceleration that the weld asks for."""
    return add_scaled(scale(velocity, -_DAMPING), error, -_STIFFNESS)


@inlined
def _pulled(error: Vector, velocity: Vector) -> Vector:
    return add_scaled(scale(_wanted(error, velocity), _WELDED), Z, (_WELDED - 1.0) * _GRAVITY)
