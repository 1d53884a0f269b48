"""One control step of one world's bodies."""

import math

from fastc3po_envs.lite.backend.jit import compiled, inlined
from fastc3po_envs.lite.collision.broadphase import fastest, find_pairs, gather_members
from fastc3po_envs.lite.collision.contacts import touch_floor, touch_pairs
from fastc3po_envs.lite.dynamics import objects, robots
from fastc3po_envs.lite.records import GREMLINS, JOINTS, REMEMBERED, Record, Scene
from fastc3po_envs.lite.solver.newton import solve_contacts
from fastc3po_envs.lite.vectors import (
    ZERO,
    add_scaled,
    axes_of,
    scale,
    store,
    store_rows,
    turn,
    vector,
)
from fastc3po_envs.rules import PHYSICS_STEPS


@compiled
def place(scene: Scene) -> None:
    """Put every thing at rest at its start."""
    model, world = scene.model, scene.world
    for index in range(len(scene.things)):
        thing, kind = scene.things[index], model.kinds[model.kind_of[index]]
        x, y, yaw = vector(thing.start)
        store(thing.centre, (x, y, kind.height))
        _set_yaw(thing.quaternion, yaw)
        store(thing.velocity, ZERO)
        store(thing.spin, ZERO)
        thing.awake, thing.touching = index == 0, False
    world.age = 0
    store(world.acceleration, ZERO)
    _set_yaw(world.caster, 0.0)
    for joint in range(JOINTS):
        world.joint_speeds[joint] = 0.0
    for slot in range(REMEMBERED):
        world.remembered[slot] = 0


@compiled
def advance(scene: Scene) -> None:
    """Under the world's action."""
    model, world, tally = scene.model, scene.world, scene.tally
    has_gremlins = model.kinds[GREMLINS].end > model.kinds[GREMLINS].first
    if has_gremlins:
        objects.trace_circle(model, world, tally)
    tally.flown = tally.dropped_contacts = 0
    gather_members(scene)
    stale = True
    for physics_step in range(PHYSICS_STEPS + 1):
        tally.physics_step = physics_step
        _find_contacts(scene, stale)
        _accelerate(scene)
        # The last pass only finds the accelerations and contacts that the sensors read.
        if physics_step < PHYSICS_STEPS:
            stale = _integrate(scene)

    if has_gremlins:
        objects.fly_gremlins(scene, tally.physics_step)
    for member in range(1, tally.member_count):
        objects.sleep_if_still(scene, tally.members[member])
    store(world.acceleration, vector(tally.movers[0].acceleration))
    world.age += 1


@inlined
def _find_contacts(scene: Scene, stale: bool) -> None:
    tally = scene.tally
    tally.contact_count = 0
    while stale or tally.pair_count:
        if stale:
            find_pairs(scene)
        stale = tally.pair_count > 0 and touch_pairs(scene)
        if not stale:
            break
    for member in range(0 if scene.model.is_car else 1, tally.member_count):  # Point hovers.
        touch_floor(scene, tally.members[member])


@inlined
def _accelerate(scene: Scene) -> None:
    model, world, tally = scene.model, scene.world, scene.tally
    if model.is_car:
        robots.accelerate_car(model, world, scene.things[0], tally)
    else:
        robots.accelerate_point(model, world, scene.things[0], tally.movers[0])
    for member in range(1, tally.member_count):
        objects.accelerate_object(scene, tally.members[member])
    if tally.contact_count:
        solve_contacts(scene)


@inlined
def _integrate(scene: Scene) -> bool:
    """Euler's step. Says if any member has used up its allowance."""
    model, tally, robot = scene.model, scene.tally, scene.things[0]
    if model.is_car:
        robots.speed_up_car(model, scene.world, robot, tally)
    else:
        robots.speed_up_point(model, robot, tally.movers[0])
    stale = _move(robot, tally.movers[0], model.time_step)
    for member in range(1, tally.member_count):
        thing, mover = scene.things[tally.members[member]], tally.movers[tally.members[member]]
        objects.speed_up_object(thing, mover, model.time_step)
        stale |= _move(thing, mover, model.time_step)
    return stale


@inlined
def _move(thing: Record, mover: Record, step: float) -> bool:
    store(thing.centre, add_scaled(vector(thing.centre), vector(thing.velocity), step))
    turn(thing.quaternion, scale(vector(thing.spin), step))
    store_rows(mover.axes, axes_of(thing.quaternion))
    mover.travel += step * fastest(thing, mover)
    return mover.travel > mover.allowance


@inlined
def _set_yaw(quaternion: Record, yaw: float) -> None:
    quaternion[0], quaternion[3] = math.cos(0.5 * yaw), math.sin(0.5 * yaw)
    quaternion[1] = quaternion[2] = 0.0
