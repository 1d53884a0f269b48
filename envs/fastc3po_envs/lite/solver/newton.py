"""MuJoCo's soft contacts, solved by Newton's method on the edges that push.

The unknowns are what the contacts add to the accelerations, in a block for each thing that touches.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.dynamics.objects import weigh_object
from fastc3po_envs.lite.dynamics.robots import weigh_joints, weigh_robot
from fastc3po_envs.lite.records import JOINTS, NONE, REMEMBERED, Record, Scene
from fastc3po_envs.lite.solver.blocks import six, solve_blocks, store_six
from fastc3po_envs.lite.solver.pyramid import EDGES, edge, force_at, negative_edges, weights
from fastc3po_envs.lite.solver.system import add_edges, filled, slack_from_blocks
from fastc3po_envs.lite.vectors import (
    ZERO,
    add,
    add_scaled,
    rows,
    store,
    subtract,
    to_world,
    vector,
)
from fastc3po_envs.physics.contact import DAMPING
from fastc3po_envs.rules import PHYSICS_STEPS

_DAMPING = single(DAMPING)
_TOLERANCE = single(0.005)  # In m/s², on an edge that starts or stops pushing.
_MOST_ITERATIONS = 30
_WHOLE_STEPS = 3  # These mostly suffice. Later ones search along the line, so they cannot cycle.
_STAMPS = 2**20


@compiled
def solve_contacts(scene: Scene) -> None:
    """Add the contacts' effect to the accelerations of the members."""
    world, tally, contacts = scene.world, scene.tally, scene.contacts
    _open_blocks(scene)
    instant = world.age * (PHYSICS_STEPS + 1) + tally.physics_step
    for index in range(tally.contact_count):
        contact = contacts[index]
        _attach(scene, contact)
        store_six(contact.free_slack, slack_from_blocks(tally, contact))
        contact.free_slack[0] += contact.spring
        # The first guess is that the edges push as they just did.
        memory = world.remembered[contact.name % REMEMBERED]
        if memory >> EDGES == _stamp(contact, instant - 1):
            contact.pushing = memory % 2**EDGES
        else:
            contact.pushing = negative_edges(contact.free_slack)

    car_alone = scene.model.is_car and tally.movers[0].block == 0 and tally.block_count == 2
    for iteration in range(_MOST_ITERATIONS):
        for index in range(tally.contact_count):
            if contacts[index].assembled != contacts[index].pushing:
                add_edges(scene.cells, tally, contacts[index])
        solve_blocks(scene.cells, tally, car_alone)
        if not _find_next_slacks(scene) or (iteration > 0 and _surprise(scene) < _TOLERANCE):
            break
        step = 1.0 if iteration < _WHOLE_STEPS else _step_length(scene)
        for index in range(tally.contact_count):
            contact = contacts[index]
            if iteration < _WHOLE_STEPS - 1:
                contact.pushing = contact.next_pushing
            else:
                _move_guess(contact, step)

    for index in range(tally.contact_count):
        contact = contacts[index]
        memory = _stamp(contact, instant) << EDGES | contact.pushing
        world.remembered[contact.name % REMEMBERED] = memory
    _close_blocks(scene)


@inlined
def _stamp(contact: Record, instant: int) -> int:
    return (contact.name * 1021 + instant) % _STAMPS


@inlined
def _open_blocks(scene: Scene) -> None:
    """Give a block to each thing that touches. Its values are the motion that is opposed."""
    model, tally = scene.model, scene.tally
    for index in range(tally.contact_count):
        contact = scene.contacts[index]
        tally.movers[contact.body].block = 0
        if contact.other != NONE:
            tally.movers[contact.other].block = 0

    tally.block_count = 0
    for member in range(tally.member_count):
        index = tally.members[member]
        thing, mover = scene.things[index], tally.movers[index]
        if mover.block == NONE:
            continue
        mover.block = _open_block(scene.cells, tally)
        linear = add_scaled(vector(mover.acceleration), vector(thing.velocity), _DAMPING)
        angular = add_scaled(vector(mover.angular_acceleration), vector(thing.spin), _DAMPING)
        store_six(tally.blocks[mover.block].values, linear + angular)
        mass = scene.cells[mover.block, mover.block].entries
        if index > 0:
            weigh_object(model.kinds[model.kind_of[index]], mover, mass)
            continue
        weigh_robot(model, mover, mass)
        if model.is_car:
            values = tally.blocks[_open_block(scene.cells, tally)].values
            weigh_joints(
                model.robot, mover, scene.cells[1, 1].entries, filled(scene.cells[1, 0]).entries
            )
            for joint in range(JOINTS):
                speed = scene.world.joint_speeds[joint]
                values[joint] = tally.joint_acceleration[joint] + _DAMPING * speed


@inlined
def _open_block(cells: np.ndarray, tally: Record) -> int:
    block = tally.block_count
    tally.block_count += 1
    for column in range(block + 1):
        cells[block, column].filled = False
    filled(cells[block, block])
    store_six(tally.blocks[block].force, ZERO + ZERO)
    return block


@inlined
def _attach(scene: Scene, contact: Record) -> None:
    """Note its blocks and its arms."""
    movers, point, part = scene.tally.movers, vector(contact.point), scene.model.parts[contact.part]
    arm = subtract(point, vector(scene.things[contact.body].centre))
    contact.block, contact.joint, contact.assembled = movers[contact.body].block, part.joint, 0
    store(contact.arm, arm)
    if part.joint != NONE:
        store(contact.spoke, subtract(arm, to_world(rows(movers[0].axes), vector(part.centre))))
    if contact.other != NONE:
        contact.other_block = movers[contact.other].block
        store(contact.other_arm, subtract(point, vector(scene.things[contact.other].centre)))


@inlined
def _close_blocks(scene: Scene) -> None:
    tally = scene.tally
    if scene.model.is_car and tally.movers[0].block == 0:
        for joint in range(JOINTS):
            tally.joint_acceleration[joint] += tally.blocks[1].values[joint]
    for member in range(tally.member_count):
        mover = tally.movers[tally.members[member]]
        if mover.block != NONE:
            a, b, c, d, e, f = six(tally.blocks[mover.block].values)
            store(mover.acceleration, add(vector(mover.acceleration), (a, b, c)))
            store(mover.angular_acceleration, add(vector(mover.angular_acceleration), (d, e, f)))
            mover.block = NONE


@inlined
def _find_next_slacks(scene: Scene) -> bool:
    """Says if any edge does otherwise there than was assumed."""
    switched = 0
    for index in range(scene.tally.contact_count):
        contact = scene.contacts[index]
        store_six(contact.next_slack, slack_from_blocks(scene.tally, contact))
        for entry in range(6):
            contact.next_slack[entry] += contact.free_slack[entry]
        contact.next_pushing = negative_edges(contact.next_slack)
        switched |= contact.next_pushing ^ contact.pushing
    return switched != 0


@compiled
def _surprise(scene: Scene) -> float:
    """How far the worst of those edges is from 0. Rounding alone can switch one for ever."""
    worst = 0.0
    for index in range(scene.tally.contact_count):
        contact = scene.contacts[index]
        for bit in range(EDGES):
            if (contact.next_pushing ^ contact.pushing) >> bit & 1:
                worst = max(worst, abs(edge(contact.next_slack, bit)))
    return worst


@inlined
def _move_guess(contact: Record, step: float) -> None:
    row, diagonal = weights(contact, 0)
    next_force = force_at(row, diagonal, six(contact.next_slack))
    if step == 1.0:  # The first step has no guess before it.
        store_six(contact.slack, six(contact.next_slack))
        store_six(contact.force, next_force)
    else:
        for entry in range(6):
            contact.slack[entry] += step * (contact.next_slack[entry] - contact.slack[entry])
            contact.force[entry] += step * (next_force[entry] - contact.force[entry])
    contact.pushing = negative_edges(contact.slack)


@compiled
def _step_length(scene: Scene) -> float:
    """Where the cost is least on the way to the next slack, by Newton's method from its end."""
    # The cost of the accelerations has the slope `start + step * bend`. The edges add theirs.
    start = bend = 0.0
    for index in range(scene.tally.contact_count):
        contact = scene.contacts[index]
        row, diagonal = weights(contact, 0)
        next_force = force_at(row, diagonal, six(contact.next_slack))
        for entry in range(6):
            change = contact.next_slack[entry] - contact.slack[entry]
            start += change * contact.force[entry]
            bend += change * (next_force[entry] - contact.force[entry])

    step = 1.0
    for _ in range(2):
        slope, curvature = start + step * bend, bend
        for index in range(scene.tally.contact_count):
            contact = scene.contacts[index]
            for bit in range(EDGES):
                now = edge(contact.slack, bit)
                change = edge(contact.next_slack, bit) - now
                reached = now + step * change
                weighted = contact.stiffness * change if reached < 0.0 else 0.0
                slope, curvature = slope + weighted * reached, curvature + weighted * change
        step = min(max(step - slope / max(curvature, 1e-30), 1 / 64), 2.0)
    return step
