"""Which parts can touch during the next control step, and which of them a scene takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.mjx.parts import Parts
from fastc3po_envs.physics.contact import STILL_ACCELERATION, STILL_SPEED

_SLACK = 0.01  # Metres, for what a body gains by speeding up within the step.
_MISSED_DEPTH = 1e-4


class Nearby(NamedTuple):
    gaps: Array  # [Q], for each of Parts.pairs; infinite for those that cannot meet
    bodies: Array  # [L] bool, the loose objects that need a place in the scene

    def fits(self, slots: int, pairs: int) -> Array:
        return (self.bodies.sum() <= slots) & (jnp.isfinite(self.gaps).sum() <= pairs)


class Selection(NamedTuple):
    """What one scene holds."""

    slots: Array  # [S], loose objects; L for an empty slot
    pairs: Array  # [K], rows of Parts.pairs; Q for none

    def watched(self, parts: Parts) -> Array:
        """Whether it holds each pair [Q]."""
        return (np.arange(len(parts.pairs))[:, None] == self.pairs).any(axis=1)


def find_nearby(parts: Parts, gaps: Array, travel: Array, awake: Array) -> Nearby:
    """What can touch, if no point of the robot or a loose object moves over `travel` [1 + L]."""
    members = parts.pair_has_body[:, : len(travel)]

    def within_reach(moving: Array, travel: Array) -> tuple[Array, Array]:
        near = (gaps - _SLACK < sums(travel, members.T)) & (sums(moving, members.T) > 0)
        return near, sums(near, members) > 0

    # What is struck can move as fast as the fastest body, and strike in turn.
    moving = jnp.append(True, awake)
    struck = within_reach(moving, travel)[1]
    near, met = within_reach(moving | struck, jnp.where(struck, travel.max(), travel))
    return Nearby(jnp.where(near, gaps, jnp.inf), met[1:] | (awake & ~parts.is_gremlin))


def select_contacts(
    parts: Parts, nearby: Nearby, distances: Array, slots: int, pairs: int
) -> Selection:
    """The loose objects nearest the robot, by `distances` [L], and the closest pairs among them."""
    chosen = _least(jnp.where(nearby.bodies, distances, jnp.inf), slots)
    absent = (jnp.arange(parts.loose)[:, None] != chosen).all(axis=1)
    left_out = sums(absent, parts.pair_has_body[:, 1 : 1 + parts.loose].T) > 0
    return Selection(chosen, _least(jnp.where(left_out, jnp.inf, nearby.gaps), pairs))


def overlapping(parts: Parts, gaps: Array) -> Array:
    """The loose objects [L] that start awake.

    A layout can leave the corner of a box inside a pillar, which then throws it out.
    """
    return sums(gaps < 0, parts.pair_has_body[:, 1 : 1 + parts.loose]) > 0


def stays_awake(parts: Parts, speed: Array, acceleration: Array) -> Array:
    """Of each loose object [L], from the most of its points. The others sleep, exactly still."""
    return (speed >= STILL_SPEED) | (acceleration >= STILL_ACCELERATION) | parts.is_gremlin


def missed_contacts(before: Array, after: Array, watched: Array) -> Array:
    """How many pairs sank into each other unwatched, from their gaps [Q] around a step."""
    return (~watched & (after < jnp.minimum(before, 0) - _MISSED_DEPTH)).sum()


def stalled(parts: Parts, awake: Array, moved: Array) -> Array:
    """How many loose objects [L] were in motion and found no slot. Gremlins need none."""
    return (awake & ~parts.is_gremlin & ~moved).sum()


def sums(values: Array, members: np.ndarray) -> Array:
    """The sums [B] of `values` [A] over each column of `members` [A, B]."""
    return jnp.dot(values.astype(jnp.float32), members.astype(np.float32), precision="highest")


def _least(values: Array, count: int) -> Array:
    """The indices [count] of the least finite `values`, filled up with their length."""
    negated, indices = jax.lax.top_k(-values, count)
    return jnp.where(negated > -jnp.inf, indices, len(values))
