"""Between things, contacts and tiles: the linear system of one Newton step.

The unknowns are what the contacts add to the accelerations of the things that touch. Each has a
lane, and a thing's lanes are in one tile. The robot's are its own rates, and come first.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined, single
from fastc3po_envs.lite.backend.lanes import (
    LANES,
    Lanes,
    Mask,
    lanes_of,
    load,
    mask_of,
    put,
    select,
    totals,
)
from fastc3po_envs.lite.records import KEPT_JACOBIANS, NONE, Record, Scene
from fastc3po_envs.lite.solver.pyramid import Six, force_at, inner, slack_of, weights_of
from fastc3po_envs.lite.vectors import (
    ZERO,
    Vector,
    add,
    add_scaled,
    cross,
    dot,
    load_vector,
    put_vector,
    rows,
    scale,
    store,
    subtract,
    to_world,
    vector,
)
from fastc3po_envs.physics.contact import DAMPING

_DAMPING = single(DAMPING)
_SPARE = KEPT_JACOBIANS - 1
_FREE_BODY = 2**6 - 1  # The bits of its lanes.


@inlined
def open_tiles(scene: Scene) -> None:
    """Give lanes to each thing that touches. Their values are the motion that is opposed."""
    tally = scene.tally
    for index in range(tally.contact_count):
        contact = scene.contacts[index]
        tally.movers[contact.body].touches = True
        if contact.other != NONE:
            tally.movers[contact.other].touches = True

    tally.tile_count = 0
    _open_tile(scene)
    if tally.movers[0].touches:
        _add_robot(scene)
    for member in range(1, tally.member_count):
        if tally.movers[tally.members[member]].touches:
            if scene.tiles[tally.tile_count - 1].used + 6 > LANES:
                _open_tile(scene)
            _add_object(scene, tally.members[member])


@inlined
def close_tiles(scene: Scene) -> None:
    """Add the values to the accelerations."""
    tally = scene.tally
    if tally.movers[0].touches:
        put(tally.rates, load(tally.rates) + load(scene.tiles[0].values))
    tally.movers[0].touches = False
    for member in range(1, tally.member_count):
        mover = tally.movers[tally.members[member]]
        if mover.touches:
            a, b, c, d, e, f = _six(scene.tiles[mover.tile].values[mover.lane :])
            store(mover.acceleration, add(vector(mover.acceleration), (a, b, c)))
            store(mover.angular_acceleration, add(vector(mover.angular_acceleration), (d, e, f)))
            mover.touches = False


@inlined
def attach(scene: Scene, index: int) -> None:
    """Note the tiles that a contact acts on."""
    contact, movers = scene.contacts[index], scene.tally.movers
    contact.tiles[0] = movers[contact.body].tile
    contact.tiles[1] = contact.tiles[0] if contact.other == NONE else movers[contact.other].tile
    contact.sides, contact.assembled = 1 + (contact.tiles[0] != contact.tiles[1]), 0
    for side in range(2 * (contact.sides - 1)):
        cell = scene.cells[contact.tiles[side], contact.tiles[1 - side]]
        for column in range(0 if cell.filled else scene.tiles[contact.tiles[side]].used):
            put(cell.entries[column], 0.0)
        cell.filled = True
    if index < _SPARE:
        _find_jacobian(scene, contact, scene.tally.jacobians[index])


@inlined
def slack_from_tiles(scene: Scene, index: int) -> Lanes:
    """What the motion in the tiles' values adds to a contact's slack, as `totals` holds six."""
    contact, jacobian = scene.contacts[index], scene.tally.jacobians[_slot_of(scene, index)]
    slack = _times(jacobian[0], load(scene.tiles[contact.tiles[0]].values))
    if contact.sides == 2:
        slack = slack + _times(jacobian[1], load(scene.tiles[contact.tiles[1]].values))
    return slack


@inlined
def add_edges(scene: Scene, index: int) -> None:
    """Bring the cells' springs and the tiles' forces up to date with a contact's pushing edges."""
    contact, jacobian = scene.contacts[index], scene.tally.jacobians[_slot_of(scene, index)]
    change = scene.tally.weights
    put(change, stiffness_of(contact, contact.pushing) - stiffness_of(contact, contact.assembled))
    contact.assembled = contact.pushing
    weights = weights_of(_six(change)[1:], _six(change[LANES // 2 :])[1:])
    for side in range(contact.sides):
        tile, answer = contact.tiles[side], force_at(weights, _load_six(jacobian[side]))
        force = scene.tiles[tile].force
        put(force, load(force) + inner(answer, _six(contact.free_slack)))
        for other_side in range(contact.sides):
            other = contact.tiles[other_side]
            entries = scene.cells[other, tile].entries
            for column in range(scene.tiles[other].used):
                moved = _six(jacobian[other_side, :, column])
                put(entries[column], load(entries[column]) - inner(answer, moved))


@inlined
def stiffness_of(contact: Record, edges: int) -> Lanes:
    return select(mask_of(edges), contact.stiffness, 0.0)


@inlined
def _open_tile(scene: Scene) -> None:
    number, tile = scene.tally.tile_count, scene.tiles[scene.tally.tile_count]
    scene.tally.tile_count, tile.used = number + 1, 0
    for other in range(number + 1):
        scene.cells[number, other].filled = scene.cells[other, number].filled = other == number
    put(tile.force, 0.0)


@inlined
def _add_robot(scene: Scene) -> None:
    robot, thing, mover = scene.model.robot, scene.things[0], scene.tally.movers[0]
    tile, axes, speeds = scene.tiles[0], rows(mover.axes), scene.world.joint_speeds
    mover.tile, mover.lane, tile.used = 0, 0, robot.rate_count
    slides, turns = (
        to_world(axes, load_vector(robot.slides)),
        to_world(axes, load_vector(robot.turns)),
    )
    put_vector(tile.slides, slides)
    put_vector(tile.turns, turns)
    put_vector(tile.pivots, add(vector(thing.centre), to_world(axes, load_vector(robot.pivots))))
    for rate in range(robot.rate_count):
        put(scene.cells[0, 0].entries[rate], load(robot.masses[rate]))

    of_chassis = dot(slides, vector(thing.velocity)) + dot(turns, vector(thing.spin))
    of_joints = lanes_of(ZERO + ZERO + (speeds[0], speeds[1], speeds[2], speeds[3], speeds[4]))
    velocity = select(mask_of(_FREE_BODY), of_chassis, of_joints)
    own = mask_of((1 << robot.rate_count) - 1)  # Point sets only three of the tally's rates.
    put(tile.values, select(own, load(scene.tally.rates) + _DAMPING * velocity, 0.0))


@inlined
def _add_object(scene: Scene, index: int) -> None:
    thing, mover, number = (
        scene.things[index],
        scene.tally.movers[index],
        scene.tally.tile_count - 1,
    )
    kind, tile = scene.model.kinds[scene.model.kind_of[index]], scene.tiles[number]
    mover.tile, mover.lane = number, tile.used
    lane, earlier = mover.lane, mask_of((1 << mover.lane) - 1)
    tile.used += 6
    slides, turns = _unit_rates(lane), _unit_rates(lane + 3)
    linear = add_scaled(vector(mover.acceleration), vector(thing.velocity), _DAMPING)
    angular = add_scaled(vector(mover.angular_acceleration), vector(thing.spin), _DAMPING)
    _append(tile.values, earlier, dot(slides, linear) + dot(turns, angular))

    entries, upright = scene.cells[number, number].entries, vector(mover.axes[2])
    extra = (kind.upright_moment - kind.moment) * dot(turns, upright)
    for axis in range(3):
        _append(tile.slides[axis], earlier, slides[axis])
        _append(tile.turns[axis], earlier, turns[axis])
        _append(tile.pivots[axis], earlier, thing.centre[axis])
        put(entries[lane + axis], kind.mass * slides[axis])
        put(entries[lane + 3 + axis], kind.moment * turns[axis] + extra * upright[axis])


@inlined
def _unit_rates(lane: int) -> Vector:
    """X, Y and Z in three lanes."""
    x = select(mask_of(1 << lane), 1.0, 0.0)
    return x, select(mask_of(2 << lane), 1.0, 0.0), select(mask_of(4 << lane), 1.0, 0.0)


@inlined
def _append(row: np.ndarray, earlier: Mask, value: Lanes) -> None:
    put(row, select(earlier, load(row), value))


@inlined
def _slot_of(scene: Scene, index: int) -> int:
    """Of a contact's Jacobian. Those for which there is no room take turns in the last."""
    if index < _SPARE:
        return index
    _find_spare_jacobian(scene, scene.contacts[index])
    return _SPARE


@compiled
def _find_spare_jacobian(scene: Scene, contact: Record) -> None:
    _find_jacobian(scene, contact, scene.tally.jacobians[_SPARE])


@inlined
def _find_jacobian(scene: Scene, contact: Record, jacobian: np.ndarray) -> None:
    """What each rate adds to each entry of the slack: [2, 6, LANES]."""
    movers = scene.tally.movers
    own = scene.model.parts[contact.part].moved_by << movers[contact.body].lane
    others = 0 if contact.other == NONE else _FREE_BODY << movers[contact.other].lane
    for side in range(contact.sides):
        tile = scene.tiles[contact.tiles[side]]
        sign = select(mask_of(others if side == contact.sides - 1 else 0), -1.0, 0.0)
        sign = select(mask_of(own if side == 0 else 0), 1.0, sign)
        angular = scale(load_vector(tile.turns), sign)
        arm = subtract(vector(contact.point), load_vector(tile.pivots))
        linear = add_scaled(cross(angular, arm), load_vector(tile.slides), sign)
        slack = slack_of(rows(contact.frame), vector(contact.friction), linear, angular)
        for entry in range(6):
            put(jacobian[side, entry], slack[entry])


@inlined
def _times(jacobian: np.ndarray, values: Lanes) -> Lanes:
    a, b, c, d, e, f = _load_six(jacobian)
    return totals((a * values, b * values, c * values, d * values, e * values, f * values))


@inlined
def _six(array: np.ndarray) -> Six:
    return array[0], array[1], array[2], array[3], array[4], array[5]


@inlined
def _load_six(array: np.ndarray) -> Six:
    return load_vector(array) + load_vector(array[3:])
