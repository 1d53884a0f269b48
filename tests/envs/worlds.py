"""Worlds that the tests share, since each task takes half a minute to compile."""

from functools import cache

import jax
import numpy as np
import pytest

from fastc3po_envs import make
from fastc3po_envs.catalog import STANDARD_TASKS
from fastc3po_envs.worlds import Worlds

COUNT = 24
# Between them, both robots and every kind of object.
QUICK_TASKS = ("PointGoal2", "PointButton2", "CarPush2")


def worlds_of(task, engine="mjx"):
    return _shared(task, engine)


@cache
def _shared(task, engine):
    return Worlds(make(task, engine), COUNT)


def slow_unless_quick(names):
    """Parameters from names that start with a task."""
    return [
        pytest.param(name, marks=[] if name.startswith(QUICK_TASKS) else [pytest.mark.slow])
        for name in names
    ]


EVERY_TASK = slow_unless_quick(STANDARD_TASKS)


def run(worlds, action, steps):
    """The transitions [steps, N, ...] under one action, or one for each world."""
    actions = np.broadcast_to(np.float32(action), (worlds.count, 2))
    moves = [worlds.step(actions) for _ in range(steps)]
    return jax.tree.map(lambda *each: np.stack(each), *moves)


def parked(task, **near):
    """A layout with the robot at the origin, facing +x, and all but `near` out of its way."""
    layout = {"agent": [0, 0, 0 if task.robot == "point" else np.pi / 2]}
    layout |= {"goal_button": 0} if task.goal == "button" else {"goal": [-5, 0]}
    for row, kind in enumerate(kind for kind in task.lidars if kind != "goal"):
        width = 3 if kind in ("vases", "gremlins", "push_box") else 2
        poses = [[1.5 * i, 5 + 1.5 * row, 0][:width] for i in range(task.count_of(kind))]
        given = near.pop(kind, [])
        poses[: len(given)] = given
        layout[kind] = poses[0] if kind == "push_box" else poses
    return layout | near
