"""Contacts between upright boxes with rounded edges, which stand for every solid shape."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fastc3po_envs.lite.lanes import Vector, choose


class Block(NamedTuple):
    """A box swept by a ball. All its arrays have one shape."""

    centre: Vector
    cos: Array  # Of its yaw.
    sin: Array
    half: Vector
    radius: Array


class Touch(NamedTuple):
    distance: Array  # Negative where there is a contact.
    point: Vector
    normal: Vector  # From the first block to the second.
    points: Array  # How many of MuJoCo's contacts this one stands for.


class _View(NamedTuple):
    """Another block, in the frame of an owner."""

    centre: Vector
    cos: Array
    sin: Array
    extent: Vector  # Of its box, along the owner's axes.
    excess: Vector  # The gap between the boxes along each axis.
    gap: Array  # A lower bound, which is exact if the other is round.


def gap(a: Block, b: Block) -> Array:
    """A lower bound on the distance, which is negative only if they overlap."""
    return jnp.maximum(_view(a, b).gap, _view(b, a).gap) - a.radius - b.radius


def collide(a: Block, b: Block, boxes: Array) -> Touch:
    """One contact for each pair. Where both are `boxes`, it stands for MuJoCo's two or four."""
    from_a, from_b = _view(a, b), _view(b, a)
    a_owns = from_a.gap >= from_b.gap
    owner, other, view = choose(a_owns, (a, b, from_a), (b, a, from_b))

    # Cores that are apart meet along the line between them; others along their least overlap.
    excess = view.excess
    along_x = excess.x >= jnp.maximum(excess.y, excess.z)
    along_y = ~along_x & (excess.y >= excess.z)
    least = Vector(along_x, along_y, ~along_x & ~along_y)
    outward = Vector(
        *(
            jnp.where(view.gap > 0, jnp.maximum(apart, 0) / view.gap, is_least)
            * jnp.where(centre < 0, -1, 1)
            for apart, is_least, centre in zip(excess, least, view.centre, strict=True)
        )
    )
    middle = Vector(
        *(
            (jnp.maximum(-half, centre - extent) + jnp.minimum(half, centre + extent)) / 2
            for half, centre, extent in zip(owner.half, view.centre, view.extent, strict=True)
        )
    )
    point = middle.plus(outward, (owner.radius - other.radius) / 2)
    distance = view.gap - a.radius - b.radius

    sideways, ends = _pressed_edge(owner, other, view, along_x)
    on_side = ~least.z & (owner.radius + other.radius == 0)
    point = point._replace(
        x=jnp.where(on_side & along_y, sideways, point.x),
        y=jnp.where(on_side & along_x, sideways, point.y),
    )
    return Touch(
        # MuJoCo 2.3.3 reports half the depth between boxes.
        distance=jnp.where(boxes, distance / 2, distance),
        point=owner.centre.plus(point.turned(owner.cos, owner.sin)),
        normal=outward.turned(owner.cos, owner.sin).times(jnp.where(a_owns, 1, -1)),
        points=jnp.where(boxes, jnp.where(on_side, 2 * ends, 4), 1),
    )


def _view(owner: Block, other: Block) -> _View:
    centre = other.centre.minus(owner.centre).turned(owner.cos, -owner.sin)
    cos, sin, _ = Vector(other.cos, other.sin, 0).turned(owner.cos, -owner.sin)
    x, y, z = other.half
    extent = Vector(x * abs(cos) + y * abs(sin), x * abs(sin) + y * abs(cos), z)
    excess = Vector(*map(abs, centre)).minus(extent).minus(owner.half)
    apart = Vector(*(jnp.maximum(each, 0) for each in excess))
    overlap = jnp.minimum(jnp.maximum(jnp.maximum(excess.x, excess.y), excess.z), 0)
    return _View(centre, cos, sin, extent, excess, jnp.sqrt(apart.dot(apart)) + overlap)


def _pressed_edge(owner: Block, other: Block, view: _View, along_x: Array) -> tuple[Array, Array]:
    """Where along the owner's face the other's side presses, and with how many of its two ends.

    Each end weighs by its depth, as two springs would.
    """

    def to_face(x: Array, y: Array) -> tuple[Array, Array]:
        return jnp.where(along_x, x, y), jnp.where(along_x, y, x)

    out, across = to_face(view.centre.x, view.centre.y)
    height, width = to_face(owner.half.x, owner.half.y)
    side = jnp.where(out < 0, -1, 1)
    axes = []  # The other's, each turned to point out of the face.
    for (x, y), half in (((view.cos, view.sin), other.half.x), ((-view.sin, view.cos), other.half.y)):
        rise, run = to_face(x, y)
        axes.append((abs(rise), jnp.where(rise * side < 0, -run, run), half))
    (rise, run, half), (steep, steep_run, steep_half) = choose(
        axes[0][0] < axes[1][0], axes, axes[::-1]
    )

    middle, depth = across - steep_run * steep_half, height - abs(out) + steep * steep_half
    ends = [jnp.clip(middle + sign * run * half, -width, width) for sign in (-1, 1)]
    first, second = (jnp.maximum(depth - (end - middle) * rise / run, 0) for end in ends)
    share = second / (first + second + 1e-12)
    return ends[0] + share * (ends[1] - ends[0]), 1 + (first * second > 0)
