"""Which things move in each physics step, and which of their parts could meet.

Each thing has an allowance of travel. Pairs are sought again once one has used it up, or has been
woken, so none is ever missed.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.dynamics.objects import flight_speed, fly_gremlins
from fastc3po_envs.lite.records import GREMLINS, NONE, VASES, Record, Scene
from fastc3po_envs.lite.solver.blocks import whole_lanes
from fastc3po_envs.lite.vectors import (
    add,
    axes_of,
    length,
    level,
    rows,
    store_rows,
    subtract,
    to_world,
    vector,
)
from fastc3po_envs.rules import PHYSICS_STEPS

_SLACK = single(0.01)  # Metres, for what a thing gains by speeding up.
_LEVEL_RADIUS = single(1.42)  # Of a level cube seen from above, in half sides.


@compiled
def gather_members(scene: Scene) -> None:
    """Start a control step with the robot and whatever is awake."""
    model, tally = scene.model, scene.tally
    tally.member_count = 0
    for slot in range(model.solid_count):
        index = model.solids[slot]
        thing, mover = scene.things[index], tally.movers[index]
        mover.radius = model.kinds[model.kind_of[index]].radius
        mover.stepped, mover.block, thing.touching = False, NONE, False
        if thing.awake:
            join(thing, index, tally)


@inlined
def join(thing: Record, index: int, tally: Record) -> None:
    """Make it a member, for the rest of this control step."""
    tally.movers[index].stepped = True
    store_rows(tally.movers[index].axes, axes_of(thing.quaternion))
    tally.members[tally.member_count] = index
    tally.member_count += 1


@inlined
def fastest(thing: Record, mover: Record) -> float:
    """A bound on the speed of its points."""
    return length(vector(thing.velocity)) + mover.radius * length(vector(thing.spin))


@compiled
def find_pairs(scene: Scene) -> None:
    model, things, tally = scene.model, scene.things, scene.tally
    gremlins, first_loose = model.kinds[GREMLINS], model.kinds[VASES].first
    if tally.flown < tally.physics_step:
        fly_gremlins(scene, tally.physics_step)
    time_left = np.float32(PHYSICS_STEPS - tally.physics_step) * model.time_step
    for slot in range(model.solid_count):
        index = model.solids[slot]
        thing, mover = things[index], tally.movers[index]
        mover.travel = mover.allowance = 0.0
        if mover.stepped or index >= gremlins.first:
            speed = fastest(thing, mover)
            if index >= gremlins.first:
                speed = max(speed, flight_speed(gremlins, thing, tally))
            mover.allowance = speed * time_left + _SLACK
        elif index >= first_loose and scene.world.age == 0:
            mover.allowance = _SLACK  # A layout can leave the corner of a box inside a pillar.
        tally.places[0, slot], tally.places[1, slot] = thing.centre[0], thing.centre[1]
        flies_level = index >= gremlins.first and not mover.stepped
        radius = _LEVEL_RADIUS * gremlins.half_size if flies_level else mover.radius
        tally.places[2, slot] = radius + mover.allowance

    tally.pair_count = 0
    for slot in range(model.solid_count):
        index = model.solids[slot]
        allowance, near = tally.movers[index].allowance, np.int32(0)
        if allowance == 0.0:
            continue
        for other_slot in range(whole_lanes(model.solid_count)):  # Most are near only themselves.
            is_real = other_slot < model.solid_count
            near = np.int32(near + (_near(tally, slot, other_slot) & is_real))
        for other_slot in range(1, model.solid_count if near > 1 else 0):
            other = model.solids[other_slot]
            if other != index and _near(tally, slot, other_slot):
                margin = allowance + tally.movers[other].allowance
                if other > index or other < first_loose:
                    _pair_parts(scene, index, other, margin)
                elif tally.movers[other].allowance == 0.0:
                    _pair_parts(scene, other, index, margin)


@inlined
def _near(tally: Record, slot: int, other: int) -> bool:
    x = tally.places[0, other] - tally.places[0, slot]
    y = tally.places[1, other] - tally.places[1, slot]
    reach = tally.places[2, other] + tally.places[2, slot]
    return x * x + y * y < reach * reach


@compiled
def _pair_parts(scene: Scene, first: int, second: int, margin: float) -> None:
    """List the parts of two things that are within `margin`, seen from above."""
    model, things, tally = scene.model, scene.things, scene.tally
    for index in (first, second):
        if not tally.movers[index].stepped:
            store_rows(tally.movers[index].axes, axes_of(things[index].quaternion))
            if model.kind_of[index] == GREMLINS:
                join(things[index], index, tally)

    own, others = model.kinds[model.kind_of[first]], model.kinds[model.kind_of[second]]
    axes, other_axes = rows(tally.movers[first].axes), rows(tally.movers[second].axes)
    apart = subtract(vector(things[second].centre), vector(things[first].centre))
    for second_part in range(others.first_part, others.end_part):
        b = model.parts[second_part]
        centre = add(apart, to_world(other_axes, vector(b.centre)))
        for first_part in range(own.first_part, own.end_part):
            a = model.parts[first_part]
            between = level(subtract(centre, to_world(axes, vector(a.centre))))
            gap = length(between) - a.radius - b.radius
            if gap < margin:
                pair = scene.pairs[tally.pair_count]
                pair.first, pair.second, pair.due = first, second, gap
                pair.first_part, pair.second_part = first_part, second_part
                tally.pair_count += 1
