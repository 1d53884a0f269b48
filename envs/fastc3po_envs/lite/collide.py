"""One contact between two boxes with rounded edges, which stand for every solid shape.

Only faces and the line between two cores separate them, so edges that cross meet a little early.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from fastc3po_envs.lite.frames import Frame, Vector
from fastc3po_envs.lite.lanes import choose, stored

_UPRIGHT = 0.05  # Within this many radians, a side meets a column between its two ends.


class Block(NamedTuple):
    """A box swept by a ball. All arrays broadcast together."""

    frame: Frame
    half: Vector
    radius: Any


class Touch(NamedTuple):
    distance: Array  # Negative where there is a contact.
    point: Vector
    normal: Vector  # From the first block to the second.
    points: Array  # How many of MuJoCo's contacts this one stands for.


class _View(NamedTuple):
    """The box around another's core, along the axes of an owner."""

    centre: Vector
    extent: Vector

    def excess(self, half: Vector) -> Vector:
        """The gaps to the owner's core."""
        return Vector(*map(abs, self.centre)).minus(self.extent).minus(half)

    def overlap(self, half: Vector) -> list[tuple[Array, Array]]:
        """The two ends of what both cores cover, along each axis."""
        return [
            (jnp.maximum(-own, centre - extent), jnp.minimum(own, centre + extent))
            for own, centre, extent in zip(half, self.centre, self.extent, strict=True)
        ]


def gap(a: Block, b: Block) -> Array:
    """The distance that `collide` finds, and no more. It is a lower bound."""
    gaps = (_gap(_view(own, other).excess(own.half)) for own, other in ((a, b), (b, a)))
    return jnp.maximum(*gaps) - a.radius - b.radius


def gap_to_column(a: Block, column: Block) -> Array:
    """As `gap`. A column's core is a point, of which `a` has an exact view."""
    centre = _level_with(a, column, True).frame.origin
    seen = a.frame.to_local(centre.minus(a.frame.origin))
    return _gap(Vector(*map(abs, seen)).minus(a.half)) - a.radius - column.radius


def collide(a: Block, b: Block, is_column: Array, boxes: Array) -> Touch:
    """Where both are `boxes`, the contact stands for all those of MuJoCo's polygon."""
    a, b = stored((a, _level_with(a, b, is_column)))
    from_a, from_b = stored((_view(a, b), _view(b, a)))
    gaps = stored([_gap(from_a.excess(a.half)), _gap(from_b.excess(b.half))])
    # The owner has the face that separates them best. Its view is exact if the other is round.
    a_owns, between_cores = gaps[0] >= gaps[1], jnp.maximum(*gaps)
    owner, view, other, back = choose(a_owns, (a, from_a, b, from_b), (b, from_b, a, from_a))

    excess = view.excess(owner.half)
    along_x = excess.x >= jnp.maximum(excess.y, excess.z)
    along_y = ~along_x & (excess.y >= excess.z)
    least = (along_x, along_y, ~along_x & ~along_y)
    outward = Vector(
        *(
            jnp.where(between_cores > 0, jnp.maximum(apart, 0) / between_cores, is_least)
            * jnp.where(centre < 0, -1, 1)
            for apart, is_least, centre in zip(excess, least, view.centre, strict=True)
        )
    )
    outward = stored(owner.frame.to_world(stored(outward)))

    # Along each of the other's axes, the overlap's two ends weigh by their depth, as springs do.
    depth, pressed, points = jnp.maximum(-between_cores, 1e-9), [], jnp.ones_like(between_cores)
    for (low, high), rise in zip(
        back.overlap(other.half), other.frame.to_local(outward), strict=True
    ):
        shallow = jnp.maximum(depth - abs(rise) * jnp.maximum(high - low, 0), 0)
        share = shallow / (depth + shallow)
        inside = low + (high - low) * jnp.where(rise < 0, 1 - share, share)
        pressed.append(inside)
        points *= 1 + ((shallow > 0) & (abs(rise) < 0.7))
    pressed = [jnp.clip(each, -half, half) for each, half in zip(pressed, other.half, strict=True)]
    on_other = stored(other.frame.moved(Vector(*stored(pressed))).origin)
    seen = owner.frame.to_local(on_other.minus(owner.frame.origin))
    on_owner = Vector(
        *(jnp.clip(each, -half, half) for each, half in zip(seen, owner.half, strict=True))
    )
    distance = between_cores - a.radius - b.radius
    surface = jnp.where(between_cores > 0, owner.radius + distance / 2, 0)
    point = owner.frame.moved(stored(on_owner)).origin.plus(outward, surface)

    normal = outward.times(jnp.where(a_owns, 1, -1))
    normal = normal._replace(z=jnp.where(is_column, 0, normal.z)).unit()
    # MuJoCo 2.3.3 reports half the depth between boxes.
    return stored(
        Touch(jnp.where(boxes, distance / 2, distance), point, normal, jnp.where(boxes, points, 1))
    )


def _level_with(a: Block, b: Block, is_column: Array | bool) -> Block:
    """A column is a ball, at the height at which `a` leans nearest to it."""
    way = a.frame.to_local(b.frame.origin.minus(a.frame.origin)._replace(z=0.0).unit())
    nearest = (
        half * jnp.clip(each / _UPRIGHT, -1, 1) for half, each in zip(a.half, way, strict=True)
    )
    height = a.frame.moved(Vector(*nearest)).origin.z
    origin = b.frame.origin._replace(z=jnp.where(is_column, height, b.frame.origin.z))
    return b._replace(frame=b.frame._replace(origin=origin))


def _view(owner: Block, other: Block) -> _View:
    extent = (
        other.half.dot(Vector(*map(abs, other.frame.to_local(axis)))) for axis in owner.frame.axes
    )
    return _View(
        owner.frame.to_local(other.frame.origin.minus(owner.frame.origin)), Vector(*extent)
    )


def _gap(excess: Vector) -> Array:
    apart = Vector(*(jnp.maximum(each, 0) for each in excess))
    return apart.length() + jnp.minimum(jnp.maximum(jnp.maximum(excess.x, excess.y), excess.z), 0)
