"""Arithmetic with the worlds on the last axis, which a CPU runs 8 or 16 at a time.

Plain `vmap` puts them first, and leaves only a vector's three entries to run side by side.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def worlds_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """From a `function` of arrays [..., N], the function of one world that `vmap` turns back."""

    @jax.custom_batching.custom_vmap
    def of_one(*arguments: Any) -> Any:
        results = function(*jax.tree.map(lambda x: x[..., None], arguments))
        return jax.tree.map(lambda x: x[..., 0], results)

    @of_one.def_vmap
    def of_many(worlds: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def moved(batched: bool, x: Array) -> Array:
            return jnp.moveaxis(x, 0, -1) if batched else jnp.repeat(x[..., None], worlds, -1)

        results = function(*jax.tree.map(moved, tuple(is_batched), arguments))
        results = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)
        return results, jax.tree.map(lambda _: True, results)

    return of_one


class Vector(NamedTuple):
    """Three arrays that broadcast together. Kept apart, they need no slicing or stacking."""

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

    def turned(self, cos: Any, sin: Any) -> "Vector":
        """About z."""
        return Vector(cos * self.x - sin * self.y, sin * self.x + cos * self.y, self.z)


def choose(condition: Any, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), yes, no)


def product(matrix: np.ndarray, vector: Array) -> Array:
    """A constant [V, V] times `vector` [V, N], spelt out so that it never runs as TF32."""
    return (matrix.T[..., None].astype(np.float32) * vector[:, None]).sum(0)


def cos_and_sinc(squared: Array) -> tuple[Array, Array]:
    """cos(a) and sin(a) / a, from a², for the small angle of one physics step."""
    return 1 - squared * (1 / 2 - squared / 24), 1 - squared * (1 / 6 - squared / 120)


def turned_heading(cos: Array, sin: Array, angle: Array) -> tuple[Array, Array]:
    """A unit vector in the plane, after a small turn."""
    by_cos, sinc = cos_and_sinc(angle * angle)
    x, y, _ = Vector(cos, sin, 0).turned(by_cos, sinc * angle)
    length = jnp.sqrt(x * x + y * y)
    return x / length, y / length
