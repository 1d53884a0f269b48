"""Which things move in each physics step, and which of their parts could meet.

Each thing has an allowance of travel. Pairs are sought again once one has used it up, or has been
woken, so none is ever missed.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.backend.lanes import LANES, Real, bits_of, load
from fastc3po_envs.lite.dynamics.objects import flight_speed, fly_gremlins
from fastc3po_envs.lite.records import GREMLINS, VASES, Record, Scene
from fastc3po_envs.lite.vectors import (
    Vector,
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
        mover.stepped = mover.touches = thing.touching = False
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
def fastest(velocity: Vector, spin: Vector, radius: float) -> Real:
    """A bound on the speed of a thing's points."""
    return length(velocity) + radius * length(spin)


@compiled
def find_pairs(scene: Scene, foreseen: float) -> None:
    """The robot's allowance covers the travel that is `foreseen` for it."""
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
            speed = fastest(vector(thing.velocity), vector(thing.spin), mover.radius)
            if index >= gremlins.first:
                speed = max(speed, flight_speed(gremlins, thing, tally))
            mover.allowance = max(speed * time_left, 0.0 if index else foreseen) + _SLACK
        elif index >= first_loose and scene.world.age == 0:
            mover.allowance = _SLACK  # A layout can leave the corner of a box inside a pillar.
        tally.places[0, slot], tally.places[1, slot] = thing.centre[0], thing.centre[1]
        flies_level = index >= gremlins.first and not mover.stepped
        radius = _LEVEL_RADIUS * gremlins.half_size if flies_level else mover.radius
        tally.places[2, slot] = radius + mover.allowance

    tally.pair_count = 0
    for slot in range(model.solid_count):
        index = model.solids[slot]
        allowance = tally.movers[index].allowance
        for first in range(0, model.solid_count if allowance > 0.0 else 0, LANES):
            near, other_slot = _near(tally, slot, first), first
            near &= (1 << min(model.solid_count - first, LANES)) - 1
            while near:
                other = model.solids[other_slot]
                if near & 1 and other > 0:
                    margin = allowance + tally.movers[other].allowance
                    if other > index or other < first_loose:
                        _pair_parts(scene, index, other, margin)
                    elif tally.movers[other].allowance == 0.0:
                        _pair_parts(scene, other, index, margin)
                near, other_slot = near >> 1, other_slot + 1


@inlined
def _near(tally: Record, slot: int, first: int) -> int:
    """A bit for each other slot from `first` on."""
    x = load(tally.places[0, first:]) - tally.places[0, slot]
    y = load(tally.places[1, first:]) - tally.places[1, slot]
    reach = load(tally.places[2, first:]) + tally.places[2, slot]
    itself = 1 << (slot - first) if first <= slot < first + LANES else 0
    return bits_of(x * x + y * y < reach * reach) & ~itself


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
