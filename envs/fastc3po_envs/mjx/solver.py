"""Newton's method on MuJoCo's convex contact problem, with V velocities and R pyramid edges.

It finds the minimum that MJX's solver finds, in about half the time, and judges each velocity on
its own scale: in MJX's test of the total cost, float32 loses a vase beside a Car.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fastc3po_envs.mjx.linear import solve_definite

_MOST_ITERATIONS = 12
_TOLERANCE = 0.05  # Unbalanced force over inertia, in m/s² or rad/s².


class Problem(NamedTuple):
    """Minimise ½ aᵀ mass a - forceᵀ a + ½ Σ stiffness · min(0, jacobian a - reference)²."""

    mass: Array  # [V, V]
    force: Array  # [V]
    jacobian: Array  # [R, V]
    reference: Array  # [R]
    stiffness: Array  # [R]


class _Guess(NamedTuple):
    acceleration: Array  # [V]
    slack: Array  # [R], negative where an edge pushes
    gradient: Array  # [V]


def solve(problem: Problem, start: Array) -> Array:
    """The acceleration [V] at the minimum, from the guess `start` [V]."""
    mass, force, jacobian, reference, stiffness = problem
    transposed = jacobian.T

    def guess(acceleration: Array, slack: Array) -> _Guess:
        pushes = transposed @ (stiffness * jnp.minimum(slack, 0))
        return _Guess(acceleration, slack, mass @ acceleration - force + pushes)

    def improve(carry: tuple[Array, _Guess]) -> tuple[Array, _Guess]:
        iteration, now = carry
        hessian = mass + (transposed * (stiffness * (now.slack < 0))) @ jacobian
        direction = -solve_definite(hessian, now.gradient, lower=True)
        change = jacobian @ direction
        step = _step_length(problem, now, direction, change)
        return iteration + 1, guess(now.acceleration + step * direction, now.slack + step * change)

    def unsolved(carry: tuple[Array, _Guess]) -> Array:
        iteration, now = carry
        unbalanced = (jnp.abs(now.gradient) > _TOLERANCE * jnp.diag(mass)).any()
        return (iteration == 0) | (unbalanced & (iteration < _MOST_ITERATIONS))

    first = guess(start, jacobian @ start - reference)
    return jax.lax.while_loop(unsolved, improve, (jnp.array(0), first))[1].acceleration


def _step_length(problem: Problem, now: _Guess, direction: Array, change: Array) -> Array:
    """One Newton step along the line, from 1, which is exact unless an edge starts or stops."""
    slack, weighted = now.slack + change, problem.stiffness * change
    bend = direction @ problem.mass @ direction
    pushed = weighted @ (jnp.minimum(slack, 0) - jnp.minimum(now.slack, 0))
    slope = now.gradient @ direction + bend + pushed
    curvature = bend + weighted @ (change * (slack < 0))
    return jnp.clip(1 - slope / (curvature + 1e-30), 1 / 16, 4)
