"""What both engines know of layouts, and reading one that a user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastc3po_envs.task import OBJECT_KINDS, Task, TaskError, suggest

ORDER = ("agent", "buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
TURNED = ("agent", "vases", "push_box", "gremlins")
DRAWS = 100  # For one object, before the whole layout starts again.
GOAL_DRAWS = 10_000
ATTEMPTS_PER_KEY = 8
# Threefry would be most of a reset's time, so it only seeds a SplitMix stream for each coordinate.
SPLITMIX_STRIDE = 0x9E3779B9
SPLITMIX_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))  # A shift, then a factor.
_FARTHEST = 100.0


def kinds_in_order(task: Task) -> np.ndarray:
    """The kind of each object [M], in the order of placing."""
    return np.repeat(ORDER, [task.count_of(kind) for kind in ORDER])


def keep_out(task: Task, kind: str) -> float:
    """The radius that one object keeps clear: the reference's, and growing with its size."""
    if kind == "agent":
        return 0.4
    beyond_size = {
        "buttons": 0.1,
        "goal": 0.005 if task.goal == "goal" else 0.1,
        "hazards": 0.1 if task.goal == "push" else -0.02,
        "pillars": 0.1,
        "vases": task.size_of("vases") / 2,
        "push_box": 0.0,
        "gremlins": 0.3,
    }
    return task.size_of(kind) + beyond_size[kind]


def read_layout(task: Task, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A user's layout, checked: by kind, poses [count, 3] as x, y, yaw; and "goal_button"."""
    goal_key = "goal_button" if task.goal == "button" else "goal"
    keys = [goal_key if kind == "goal" else kind for kind in ORDER if task.count_of(kind)]
    if not isinstance(given, Mapping):
        raise TaskError(f"A layout is a dict with the keys {', '.join(keys)}.")
    for key in given:
        if key not in keys and np.size(given[key]):
            raise TaskError(f"A layout of {task.name} has no {key!r}. {suggest(str(key), keys)}")
    if missing := [key for key in keys if key not in given]:
        raise TaskError(f"The layout lacks {', '.join(missing)}, which {task.name} has.")

    layout = {key: _read_poses(task, key, given[key]) for key in keys if key != "goal_button"}
    button = given["goal_button"] if task.goal == "button" else 0
    if task.goal == "button":
        if button not in range(task.buttons.count):
            raise TaskError(f"goal_button must be 0 to {task.buttons.count - 1}, not {button!r}.")
        layout["goal"] = layout["buttons"][int(button), None]
    _check_solids_apart(task, layout)
    return layout | {"goal_button": np.array(button, np.int32)}


def _read_poses(task: Task, kind: str, given: Any) -> np.ndarray:
    count, width = task.count_of(kind), 3 if kind in TURNED else 2
    form = "[x, y, yaw]" if kind in TURNED else "[x, y]"
    shape: tuple[int, ...] = (width,)
    if kind in OBJECT_KINDS:
        form, shape = f"a list of {count} of {form}", (count, width)
    try:
        poses = np.array(given, np.float32)
    except (TypeError, ValueError):
        poses = np.empty(0, np.float32)
    if poses.shape != shape or not (np.abs(poses) <= _FARTHEST).all():
        raise TaskError(f"The layout's {kind} must be {form} within ±{_FARTHEST:g}, not {given!r}.")
    return np.pad(poses.reshape(count, width), ((0, 0), (0, 3 - width)))


def _check_solids_apart(task: Task, layout: Mapping[str, np.ndarray]) -> None:
    solids = [
        (f"{kind}[{index}]", pose[:2], 0.1 if kind == "agent" else task.size_of(kind))
        for kind, poses in layout.items()
        if kind not in ("goal", "hazards")
        for index, pose in enumerate(poses)
    ]
    for index, (name, place, radius) in enumerate(solids):
        for other, other_place, other_radius in solids[:index]:
            if np.linalg.norm(place - other_place) < radius + other_radius - 1e-3:
                raise TaskError(f"The layout is impossible: {name} is inside {other}.")
