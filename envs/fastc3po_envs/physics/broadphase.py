"""Which parts can touch during the next control step, and which of them a scene takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fastc3po_envs.physics.collide import least_gap
from fastc3po_envs.physics.geometry import length
from fastc3po_envs.physics.parts import Parts
from fastc3po_envs.physics.state import Motion, Physics

_SLACK = 0.01  # Metres, for what a body gains by speeding up within the step.


class Nearby(NamedTuple):
    gaps: Array  # [Q], for each of Parts.pairs; infinite for those that cannot meet
    bodies: Array  # [L] bool, the loose objects that need a place in the scene


class Cast(NamedTuple):
    """What one scene holds."""

    slots: Array  # [S], loose objects; L for an empty slot
    pairs: Array  # [K], rows of Parts.pairs; Q for none


def gaps_between(parts: Parts, chassis: Motion, physics: Physics) -> Array:
    """A lower bound on the distance within each of `parts.pairs`: [Q]."""
    poses = jnp.vstack([chassis.position, physics.loose.position, physics.start[parts.loose :]])
    shapes = parts.shapes.placed(poses[parts.body])
    return least_gap(shapes.take(parts.pairs[:, 0]), shapes.take(parts.pairs[:, 1]))


def find_nearby(parts: Parts, chassis: Motion, physics: Physics, duration: float) -> Nearby:
    """What can touch within `duration` seconds."""
    fixed = len(parts.kinds) - parts.loose
    velocity = jnp.vstack([chassis.velocity, physics.loose.velocity, jnp.zeros((fixed, 6))])
    travel = duration * (length(velocity[:, :3]) + length(velocity[:, 3:]) * parts.radius)
    moving = jnp.concatenate([jnp.array([True]), physics.awake, jnp.zeros(fixed, bool)])
    first, second = parts.body[parts.pairs].T
    gaps = physics.gaps - _SLACK

    def within_reach(moving: Array, travel: Array) -> tuple[Array, Array]:
        near = (gaps < travel[first] + travel[second]) & (moving[first] | moving[second])
        return near, (near[:, None] & parts.pair_has_body).any(axis=0)

    # What is struck can move as fast as the fastest body, and strike in turn.
    struck = within_reach(moving, travel)[1].at[1 + parts.loose :].set(False)
    near, met = within_reach(moving | struck, jnp.where(struck, travel.max(), travel))
    sliding = physics.awake & ~parts.is_gremlin
    return Nearby(jnp.where(near, physics.gaps, jnp.inf), met[1 : 1 + parts.loose] | sliding)


def choose_cast(parts: Parts, nearby: Nearby, distances: Array, slots: int, pairs: int) -> Cast:
    """The loose objects nearest the robot, by `distances` [L], and the closest pairs among them."""
    chosen = least(jnp.where(nearby.bodies, distances, jnp.inf), slots)
    absent = (
        jnp.zeros(1 + len(parts.kinds), bool)
        .at[1 : 1 + parts.loose]
        .set((jnp.arange(parts.loose)[:, None] != chosen).all(axis=1))
    )
    gaps = jnp.where(absent[parts.body[parts.pairs]].any(axis=1), jnp.inf, nearby.gaps)
    return Cast(chosen, least(gaps, pairs))


def least(values: Array, count: int) -> Array:
    """The indices [count] of the least finite `values`, filled up with their length."""
    negated, indices = jax.lax.top_k(-values, count)
    return jnp.where(negated > -jnp.inf, indices, len(values))
