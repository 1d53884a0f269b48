"""A contact's friction pyramid.

Its slack has six entries: along the normal, and then, each times its friction, along two tangents
and about all three. Its ten edges are the first entry plus and minus each other one. An edge pushes
as a spring while it is negative.
"""

from typing import NamedTuple

import numpy as np

from fastc3po_envs.lite.backend.jit import inlined
from fastc3po_envs.lite.records import Record
from fastc3po_envs.lite.solver.blocks import Six
from fastc3po_envs.lite.vectors import (
    Axes,
    Vector,
    add_scaled,
    dot,
    product,
    scale,
    to_local,
    to_world,
    transposed,
)

EDGES = 10
_DIFFERENCES, _SUMS = np.array([[0, 1, -1, 0], [0, 1, 1, 2]], np.float32)  # By two edges' bits.


class Springs(NamedTuple):
    """The pushing edges, as what they give back for a motion of the contact's point."""

    linear: Axes
    normal: Vector
    tilt: Vector  # The torque for a motion along the normal.
    angular: Axes


@inlined
def slack_of(frame: Axes, friction: Vector, linear: Vector, angular: Vector) -> Six:
    """What a motion of the contact's point adds to its slack."""
    sliding, twisting, rolling = friction
    (a, b, c), (d, e, f) = to_local(frame, linear), to_local(frame, angular)
    return a, sliding * b, sliding * c, twisting * d, rolling * e, rolling * f


@inlined
def wrench_of(frame: Axes, friction: Vector, force: Six) -> tuple[Vector, Vector]:
    """The force and torque in the world, from those on the entries of the slack."""
    (sliding, twisting, rolling), (a, b, c, d, e, f) = friction, force
    linear = to_world(frame, (a, sliding * b, sliding * c))
    return linear, to_world(frame, (twisting * d, rolling * e, rolling * f))


@inlined
def negative_edges(slack: np.ndarray) -> int:
    """A bit for each."""
    bits = 0
    for entry in range(1, 6):
        plus, minus = slack[0] + slack[entry], slack[0] - slack[entry]
        bits |= ((plus < 0.0) + 2 * (minus < 0.0)) << (2 * entry - 2)
    return bits


@inlined
def edge(slack: np.ndarray, index: int) -> float:
    other = slack[1 + (index >> 1)]
    return slack[0] - other if index & 1 else slack[0] + other


@inlined
def weights(contact: Record, without: int) -> tuple[Six, Six]:
    """The stiffness of the pushing edges less that of those `without`: its first row and diagonal.

    The rest of it is 0.
    """
    (b, bb), (c, cc) = _opposite(contact, without, 0), _opposite(contact, without, 2)
    (d, dd), (e, ee) = _opposite(contact, without, 4), _opposite(contact, without, 6)
    f, ff = _opposite(contact, without, 8)
    total = bb + cc + dd + ee + ff
    return (total, b, c, d, e, f), (total, bb, cc, dd, ee, ff)


@inlined
def force_at(row: Six, diagonal: Six, slack: Six) -> Six:
    """What edges with these `weights` give."""
    a, b, c, d, e, f = slack
    return (
        -(row[0] * a + row[1] * b + row[2] * c + row[3] * d + row[4] * e + row[5] * f),
        -(row[1] * a + diagonal[1] * b),
        -(row[2] * a + diagonal[2] * c),
        -(row[3] * a + diagonal[3] * d),
        -(row[4] * a + diagonal[4] * e),
        -(row[5] * a + diagonal[5] * f),
    )


@inlined
def springs_of(frame: Axes, friction: Vector, row: Six, diagonal: Six) -> Springs:
    (sliding, twisting, rolling), (normal, first, second) = friction, frame
    along_normal, tilt = wrench_of(frame, friction, row)
    along_first = scale(add_scaled(scale(normal, row[1]), first, sliding * diagonal[1]), sliding)
    along_second = scale(add_scaled(scale(normal, row[2]), second, sliding * diagonal[2]), sliding)
    about = (
        scale(normal, twisting * twisting * diagonal[3]),
        scale(first, rolling * rolling * diagonal[4]),
        scale(second, rolling * rolling * diagonal[5]),
    )
    linear = product(transposed(frame), (along_normal, along_first, along_second))
    return Springs(linear, normal, tilt, product(transposed(frame), about))


@inlined
def resistance(springs: Springs, linear: Vector, angular: Vector) -> tuple[Vector, Vector]:
    """The force and torque that it takes to give the contact's point this motion."""
    force = add_scaled(to_local(springs.linear, linear), springs.normal, dot(springs.tilt, angular))
    torque = add_scaled(
        to_local(springs.angular, angular), springs.tilt, dot(springs.normal, linear)
    )
    return force, torque


@inlined
def _opposite(contact: Record, without: int, index: int) -> tuple[float, float]:
    """The difference and the sum of the stiffness of two opposite edges."""
    now, before = contact.pushing >> index & 3, without >> index & 3
    difference = _DIFFERENCES[now] - _DIFFERENCES[before]
    return contact.stiffness * difference, contact.stiffness * (_SUMS[now] - _SUMS[before])
