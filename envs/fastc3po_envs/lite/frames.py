"""Vectors and turns in space, on arrays that broadcast together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Vector(NamedTuple):
    """Three arrays. Kept apart, they need no slicing or stacking."""

    x: Any
    y: Any
    z: Any

    def plus(self, other: "Vector", times: Any = None) -> "Vector":
        other = other if times is None else other.times(times)
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def minus(self, other: "Vector") -> "Vector":
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def times(self, factor: Any) -> "Vector":
        return Vector(self.x * factor, self.y * factor, self.z * factor)

    def dot(self, other: "Vector") -> Array:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other: "Vector") -> "Vector":
        return Vector(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )

    def length(self) -> Array:
        return jnp.sqrt(self.dot(self))

    def unit(self) -> "Vector":
        return self.times(1 / (self.length() + 1e-12))

    def turned(self, cos: Any, sin: Any) -> "Vector":
        """About z."""
        return Vector(cos * self.x - sin * self.y, sin * self.x + cos * self.y, self.z)


class Frame(NamedTuple):
    origin: Vector
    axes: tuple[Vector, ...]  # Its own three, in the world.

    def to_local(self, direction: Vector) -> Vector:
        return Vector(*(axis.dot(direction) for axis in self.axes))

    def to_world(self, local: Vector) -> Vector:
        x, y, z = self.axes
        return x.times(local.x).plus(y, local.y).plus(z, local.z)

    def moved(self, local: Vector) -> "Frame":
        return Frame(self.origin.plus(self.to_world(local)), self.axes)


def free_frame(position: Array) -> Frame:
    """Of a body at `position` [7, ...]: its centre, then its quaternion."""
    return Frame(Vector(*position[:3]), axes_of(position[3:]))


def axes_of(quaternion: Array) -> tuple[Vector, ...]:
    w, x, y, z = quaternion
    return (
        Vector(1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        Vector(2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        Vector(2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


def turn(spin: Vector, seconds: float) -> tuple[Array, ...]:
    """The quaternion of one physics step's turn."""
    half = spin.times(seconds / 2)
    cos, sinc = _cos_and_sinc(half.dot(half))
    return cos, *half.times(sinc)


def multiply(p: Sequence[Array], q: Sequence[Array]) -> list[Array]:
    """The product of quaternions, at unit length."""
    u, v = Vector(*p[1:]), Vector(*q[1:])
    scalar, vector = p[0] * q[0] - u.dot(v), u.cross(v).plus(u, q[0]).plus(v, p[0])
    scale = 1 / jnp.sqrt(scalar * scalar + vector.dot(vector))
    return [scalar * scale, *vector.times(scale)]


def turned_heading(cos: Array, sin: Array, angle: Array) -> tuple[Array, Array]:
    """A unit vector in the plane, after one physics step's turn."""
    by_cos, sinc = _cos_and_sinc(angle * angle)
    return Vector(cos, sin, 0.0).turned(by_cos, sinc * angle).unit()[:2]


def _cos_and_sinc(squared: Array) -> tuple[Array, Array]:
    """cos(a) and sin(a) / a, from a small a². A CPU takes sines one world at a time."""
    return 1 - squared * (1 / 2 - squared / 24), 1 - squared * (1 / 6 - squared / 120)
