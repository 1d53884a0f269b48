"""Between contacts and blocks: the linear system of one Newton step, and what its solution means.

If the robot touches anything, it is block 0, and Car's joints are block 1.
"""

import numpy as np

from fastc3po_envs.lite.backend.jit import compiled, inlined
from fastc3po_envs.lite.collision.contacts import FLOOR_FRAME
from fastc3po_envs.lite.records import CASTER, NONE, Record
from fastc3po_envs.lite.solver.blocks import Six, clear, six
from fastc3po_envs.lite.solver.pyramid import (
    Springs,
    force_at,
    resistance,
    slack_of,
    springs_of,
    weights,
    wrench_of,
)
from fastc3po_envs.lite.vectors import (
    ZERO,
    Vector,
    X,
    Y,
    Z,
    add,
    cross,
    dot,
    rows,
    scale,
    subtract,
    to_local,
    to_world,
    vector,
)

Wrench = tuple[Vector, Vector]  # A force, and a torque about the contact's point.


@inlined
def slack_from_blocks(tally: Record, contact: Record) -> Six:
    """What the motion in the blocks' values adds to the contact's slack."""
    linear, angular = _motion(tally.blocks[contact.block].values, vector(contact.arm))
    if contact.joint != NONE:
        axes, rates = rows(tally.movers[0].axes), tally.blocks[1].values
        if contact.joint == CASTER:
            spin = to_world(axes, (rates[CASTER], rates[CASTER + 1], rates[CASTER + 2]))
        else:
            spin = scale(axes[0], rates[contact.joint])
        linear, angular = add(linear, cross(spin, vector(contact.spoke))), add(angular, spin)
    if contact.on_floor:
        return slack_of(FLOOR_FRAME, vector(contact.friction), linear, angular)
    if contact.other != NONE:
        other = _motion(tally.blocks[contact.other_block].values, vector(contact.other_arm))
        linear, angular = subtract(linear, other[0]), subtract(angular, other[1])
    return slack_of(rows(contact.frame), vector(contact.friction), linear, angular)


@compiled
def add_edges(cells: np.ndarray, tally: Record, contact: Record) -> None:
    """Bring the cells' springs and the blocks' forces up to date with the edges that push."""
    (row, diagonal), friction = weights(contact, contact.assembled), vector(contact.friction)
    contact.assembled, force = contact.pushing, force_at(row, diagonal, six(contact.free_slack))
    if contact.on_floor:  # The commonest case is far cheaper with its constants known.
        springs = springs_of(FLOOR_FRAME, friction, row, diagonal)
        _add_to_body(cells, tally, contact, springs, wrench_of(FLOOR_FRAME, friction, force))
    else:
        frame = rows(contact.frame)
        springs, push = (
            springs_of(frame, friction, row, diagonal),
            wrench_of(frame, friction, force),
        )
        _add_to_body(cells, tally, contact, springs, push)
        if contact.other != NONE:
            _add_to_other(cells, tally, contact, springs, push)


@inlined
def _add_to_body(
    cells: np.ndarray, tally: Record, contact: Record, springs: Springs, push: Wrench
) -> None:
    block, arm = contact.block, vector(contact.arm)
    _add_wrench(tally.blocks[block].force, push, arm, 1.0, 6)
    _add_springs(cells[block, block].entries, springs, arm, arm, True)
    if contact.joint == NONE:
        return
    axes, spoke = rows(tally.movers[0].axes), vector(contact.spoke)
    coupling, own, force = cells[1, 0].entries, cells[1, 1].entries, tally.blocks[1].force
    for index in range(3 if contact.joint == CASTER else 1):
        joint, axis = contact.joint + index, vector(tally.movers[0].axes[index])
        force[joint] += dot(axis, _torque(push, spoke))
        wrench = resistance(springs, cross(axis, spoke), axis)
        _add_wrench(coupling[joint], wrench, arm, 1.0, 6)
        # A wheel's other two fall above the diagonal, where nothing is read.
        about_x, about_y, about_z = to_local(axes, _torque(wrench, spoke))
        own[joint, contact.joint] += about_x
        own[joint, contact.joint + 1] += about_y
        own[joint, contact.joint + 2] += about_z


@inlined
def _add_to_other(
    cells: np.ndarray, tally: Record, contact: Record, springs: Springs, push: Wrench
) -> None:
    own, own_arm = contact.block, vector(contact.arm)
    block, arm = contact.other_block, vector(contact.other_arm)
    _add_wrench(tally.blocks[block].force, push, arm, -1.0, 6)
    _add_springs(cells[block, block].entries, springs, arm, arm, True)
    moved, pushed = (own_arm, arm) if own > block else (arm, own_arm)
    _add_springs(
        filled(cells[max(own, block), min(own, block)]).entries, springs, moved, pushed, False
    )
    if contact.joint != NONE:
        coupling = filled(cells[block, 1]).entries
        for index in range(3 if contact.joint == CASTER else 1):
            axis = vector(tally.movers[0].axes[index])
            wrench = resistance(springs, cross(axis, vector(contact.spoke)), axis)
            _add_wrench(coupling[:, contact.joint + index], wrench, arm, -1.0, 6)


@inlined
def filled(cell: Record) -> Record:
    """The cell, with zeros if it was empty."""
    if not cell.filled:
        cell.filled = True
        clear(cell.entries)
    return cell


@inlined
def _add_springs(
    cell: np.ndarray, springs: Springs, moved: Vector, pushed: Vector, same: bool
) -> None:
    """A row for each way to move the thing whose arm is `moved`, with its push on the other.

    If the two are the `same`, only the lower triangle is needed.
    """
    sign, skipped = (1.0, 1) if same else (-1.0, 0)
    _add_wrench(cell[0], resistance(springs, X, ZERO), pushed, sign, 6 - 5 * skipped)
    _add_wrench(cell[1], resistance(springs, Y, ZERO), pushed, sign, 6 - 4 * skipped)
    _add_wrench(cell[2], resistance(springs, Z, ZERO), pushed, sign, 6 - 3 * skipped)
    _add_wrench(cell[3], resistance(springs, cross(X, moved), X), pushed, sign, 6 - 2 * skipped)
    _add_wrench(cell[4], resistance(springs, cross(Y, moved), Y), pushed, sign, 6 - skipped)
    _add_wrench(cell[5], resistance(springs, cross(Z, moved), Z), pushed, sign, 6)


@inlined
def _add_wrench(row: np.ndarray, wrench: Wrench, arm: Vector, sign: float, entries: int) -> None:
    """Its first `entries`, as a force and a torque about the start of `arm`."""
    values = wrench[0] + _torque(wrench, arm)
    for entry in range(entries):
        row[entry] += sign * values[entry]


@inlined
def _torque(wrench: Wrench, arm: Vector) -> Vector:
    return add(cross(arm, wrench[0]), wrench[1])


@inlined
def _motion(values: np.ndarray, arm: Vector) -> tuple[Vector, Vector]:
    """Of the point at `arm`, on a body with these rates [6]."""
    a, b, c, d, e, f = six(values)
    return add((a, b, c), cross((d, e, f), arm)), (d, e, f)
