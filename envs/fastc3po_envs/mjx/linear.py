"""Solves the small positive definite systems of a physics step."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve


def solve_definite(matrix: Array, vector: Array, lower: bool = False) -> Array:
    """x [V] with `matrix` [V, V] x = `vector` [V]. `lower` picks the factor, and so the rounding.

    On a GPU, Cholesky's method calls cuSOLVER. XLA cannot put that call in a graph, so every loop
    around it would ask the host about each turn.
    """
    by_cholesky = partial(_by_cholesky, lower=lower)
    return jax.lax.platform_dependent(matrix, vector, cpu=by_cholesky, default=_by_elimination)


def _by_cholesky(matrix: Array, vector: Array, lower: bool) -> Array:
    return cho_solve(cho_factor(matrix, lower=lower), vector)


def _by_elimination(matrix: Array, vector: Array) -> Array:
    """Gauss and Jordan's, which needs no pivoting on such a matrix."""

    def clear_column(column: Array, rows: Array) -> Array:
        pivot = rows[column] / rows[column, column]
        is_pivot = (jnp.arange(len(rows)) == column)[:, None]
        return jnp.where(is_pivot, pivot, rows - rows[:, column, None] * pivot)

    rows = jnp.column_stack([matrix, vector])
    return jax.lax.fori_loop(0, len(rows), clear_column, rows, unroll=True)[:, -1]
