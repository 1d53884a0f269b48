"""Arithmetic with the worlds on the last axis, which a CPU runs 8 or 16 at a time.

Plain `vmap` puts them first, and leaves only a vector's three entries to run side by side.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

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


def choose(condition: Any, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), yes, no)


def stored(values: Any) -> Any:
    """Has XLA compute `values` once, and not again in each loop that reads them."""
    return jax.lax.optimization_barrier(values)


def stack(arrays: Iterable[Array], axis: int = 0) -> Array:
    return concatenate([jnp.expand_dims(each, axis) for each in arrays], axis)


def concatenate(arrays: Iterable[Array], axis: int = 0) -> Array:
    """Stored on both sides, since its branches would keep any loop around it out of the lanes."""
    return stored(jnp.concatenate(stored(list(arrays)), axis))


def inner(a: Any, b: Any, axis: int = 0) -> Array:
    """The sum of products along `axis`, spelt out.

    So the worlds stay the innermost loop, and a GPU never uses TF32.
    """
    return reduce(jax.lax.add, map(jnp.multiply, *(jnp.unstack(x, axis=axis) for x in (a, b))))


def product(matrix: np.ndarray, vector: Array) -> Array:
    """A constant [U, V] times `vector` [V, N]."""
    return stored(inner(matrix.T[..., None].astype(np.float32), vector))
