"""A task's solid bodies as arrays. Body 0 is the robot; the loose objects follow, then the fixed.

A body's parts are convex shapes, given in its own frame.
"""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.layout import Layout
from fastc3po_envs.physics.bodies import (
    FIXED_KINDS,
    FRICTION,
    LOOSE_KINDS,
    Part,
    object_density,
    object_parts,
)
from fastc3po_envs.physics.geometry import Shape, yaw_quaternion
from fastc3po_envs.task import Task

_VASE_SINK = 4e-5


class Parts:
    def __init__(self, task: Task, robot: tuple[Part, ...]) -> None:
        kinds = [kind for kind in LOOSE_KINDS + FIXED_KINDS for _ in range(task.count_of(kind))]
        objects = [object_parts(task, kind) for kind in kinds]
        bodies = [robot, *objects]
        parts = [part for body in bodies for part in body]

        # By object [L + F], the L loose ones first.
        self.kinds = np.array(kinds, str)
        self.loose = sum(kind in LOOSE_KINDS for kind in kinds)
        self.height = np.array([body[0].half_size[2] for body in objects], np.float32)
        self.height[self.kinds == "vases"] -= _VASE_SINK
        self.rows = {k: np.s_[kinds.index(k) : kinds.index(k) + kinds.count(k)] for k in kinds}

        # By body [1 + L + F].
        self.radius = np.array([max(map(_reach, body)) for body in bodies], np.float32)

        # By part [P].
        self.each = parts
        self.body = np.repeat(np.arange(len(bodies)), [len(body) for body in bodies])
        self.shapes: Shape = jax.tree.map(lambda *x: np.array(x, np.float32), *map(_shape, parts))
        self.friction = np.array([part.friction for part in parts], np.float32)
        self.friction *= task.friction_scale
        self.floor_friction = np.array(FRICTION, np.float32) * task.friction_scale

        # Every two parts [Q, 2] that could meet. The first is of the robot or a loose object.
        pairs = np.array(list(combinations(range(len(parts)), 2))).reshape(-1, 2)
        first, second = self.body[pairs].T
        self.pairs = pairs[(first != second) & (first <= self.loose)]
        self.pair_has_body = (self.body[self.pairs][..., None] == range(len(bodies))).any(axis=1)

        # By loose object [L].
        self.is_gremlin = self.kinds[: self.loose] == "gremlins"
        self.inertia = np.zeros((self.loose, 6), np.float32)  # Its mass thrice, then its moments.
        self.part_count = np.bincount(self.body)[1 : 1 + self.loose]
        self.first_part = np.searchsorted(self.body, 1 + np.arange(self.loose))
        for index in range(self.loose):
            density = object_density(task, kinds[index])
            self.inertia[index] = density * sum(map(_box_inertia, objects[index]))

    def poses(self, layout: Layout) -> Array:
        """Each object's centre and quaternion [L + F, 7]."""
        flat = jnp.vstack([jnp.zeros((0, 3)), *(layout[kind] for kind in self.rows)])
        return jnp.hstack([flat[:, :2], self.height[:, None], yaw_quaternion(flat[:, 2])])

    def by_kind(self, values: Array) -> dict[str, Array]:
        """From those [L + F, ...] of all objects."""
        return {kind: values[rows] for kind, rows in self.rows.items()}


def _shape(part: Part) -> Shape:
    x, y, z = part.half_size
    axes, core, disc, ball = {
        "box": (np.eye(3), (x, y, z), 0, 0),
        "sphere": (np.eye(3), (0, 0, 0), 0, x),
        "column": (np.eye(3), (0, 0, z), x, 0),
        "wheel": (np.eye(3)[[1, 2, 0]], (0, 0, x), y, 0),
    }[part.shape]
    return Shape(*map(np.asarray, (part.offset, axes, core, disc, ball)))  # type: ignore[arg-type]


def _reach(part: Part) -> float:
    return float(np.linalg.norm(np.abs(part.offset) + part.half_size))


def _box_inertia(part: Part) -> np.ndarray:
    """At density 1, about the body's origin: [6]."""
    half, offset = np.array(part.half_size), np.array(part.offset)
    spread = half**2 / 3 + offset**2
    return 8 * half.prod() * np.concatenate([np.ones(3), spread.sum() - spread])
