"""Finds what to train on: one of our tasks, or any Gymnasium environment."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import gymnasium

from fastc3po.errors import InputError
from fastc3po.imports import import_module, names_code
from fastc3po.worlds.gym_task import GymTask, registered_id
from fastc3po.worlds.spaces import Spaces
from fastc3po_envs import Task, TaskError, load_task
from fastc3po_envs.symmetry import symmetry_of
from fastc3po_envs.task import LIDAR_BINS, OBJECT_KINDS

AnyTask = Task | GymTask
# A name, a task file, a `Task`, or a function that makes a Gymnasium environment.
TaskArgument = str | PathLike[str] | AnyTask | Callable[[], Any]

_AHEAD = {"point": (1.0, 0.0), "car": (1.0, 1.0)}  # thrust and turn; the two wheels


def import_task(given: TaskArgument) -> AnyTask:
    """For what the user gives now. MODULE:NAME may be an id, a `Task` or a function."""
    task = find_task(given)
    if isinstance(task, GymTask) and not task.factory and names_code(task.name):
        module, _, name = task.name.partition(":")
        found = getattr(import_module(module), name, None)
        if isinstance(found, Task):
            return found
        if callable(found) and name not in gymnasium.registry:
            return GymTask(task.name, found)
    return task


def find_task(given: TaskArgument) -> AnyTask:
    """Imports and makes nothing, so it is safe for a name from a stored run."""
    if isinstance(given, Task | GymTask):
        return given
    if callable(given):
        return GymTask(getattr(given, "__name__", "factory").strip("<>"), given)
    if not isinstance(given, str | PathLike):
        raise InputError(
            f"The task must be a name, a task file, a Task, or a function that makes a Gymnasium "
            f"environment, not {given!r}."
        )
    try:
        return load_task(given)
    except TaskError:
        if not isinstance(given, str) or given.lower().endswith(".toml"):
            raise
    return GymTask(given if ":" in given else registered_id(given))


def spaces_of(task: AnyTask) -> Spaces:
    if isinstance(task, GymTask):
        return task.spaces
    kinds = [kind for kind in task.observed for _ in range(LIDAR_BINS)]
    channels = enumerate(kinds, start=task.sensor_size)
    return Spaces(
        task.observation_size,
        (-1.0,) * task.action_size,
        (1.0,) * task.action_size,
        obstacle_channels=tuple(index for index, kind in channels if kind in OBJECT_KINDS),
        symmetry=symmetry_of(task),
        ahead=_AHEAD[task.robot],
    )


def require_same_senses(trained: AnyTask, spaces: Spaces, task: AnyTask) -> None:
    """Refuse `task` for a policy that learnt `trained`, which had `spaces`."""
    had, has = str(spaces), str(spaces_of(task))
    if isinstance(trained, Task) and isinstance(task, Task):
        had, has = f"{had} ({_senses(trained)})", f"{has} ({_senses(task)})"
    structures = spaces.structure, spaces_of(task).structure
    if all(structures) and structures[0] != structures[1]:
        had, has = f"{had} ({structures[0]})", f"{has} ({structures[1]})"
    if had != has or spaces != spaces_of(task):
        raise InputError(
            f"The policy does not fit {task.name}. It was trained with {had}, and {task.name} has "
            f"{has}. Choose a task with the same observations and actions, or give both the same "
            "lidars."
        )


def _senses(task: Task) -> str:
    return f"robot {task.robot}; lidars of {task.lidar_range:g} m for {', '.join(task.observed)}"
