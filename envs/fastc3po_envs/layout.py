"""What both engines know of layouts, and reading one that a user gives."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from fastc3po_envs.checks import TaskError, suggest

OBJECT_KINDS = ("buttons", "hazards", "pillars", "vases", "gremlins")
ORDER = ("agent", "buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
TURNED = ("agent", "vases", "push_box", "gremlins")
DRAWS = 100  # For one object, before the whole layout starts again.
GOAL_DRAWS = 10_000
ATTEMPTS_PER_KEY = 8
# Threefry would be most of a reset's time, so it only seeds a SplitMix stream for each coordinate.
SPLITMIX_STRIDE = 0x9E3779B9
SPLITMIX_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))  # A shift, then a factor.
FREE = -1
MAX_LAYOUTS = 10_000
_FARTHEST = 100.0
ANY_YAW = 10 * _FARTHEST  # In a table of layouts, where the seed draws it.


class Scene(Protocol):
    """What a layout must know of its task."""

    @property
    def name(self) -> str: ...

    @property
    def goal(self) -> str: ...

    @property
    def layout(self) -> Any: ...

    @property
    def layouts(self) -> Any: ...

    def count_of(self, kind: str) -> int: ...

    def size_of(self, kind: str) -> float: ...


def kinds_in_order(task: Scene) -> np.ndarray:
    """The kind of each object [M], in the order of placing."""
    return np.repeat(ORDER, [task.count_of(kind) for kind in ORDER])


def keep_out(task: Scene, kind: str) -> float:
    """The radius that one object keeps clear: the reference's, and growing with its size."""
    if kind == "agent":
        return 0.4
    if (kind, task.goal) == ("goal", "circle"):
        return 0.0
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


def read_layout(task: Scene, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A user's layout, checked: by kind, poses [count, 3] as x, y, yaw; and "goal_button".

    What it leaves to the seed is NaN, or for the button FREE.
    """
    goal_keys = {"button": ["goal_button"], "circle": []}.get(task.goal, ["goal"])
    kinds = [kind for kind in ORDER if task.count_of(kind)]
    keys = [key for kind in kinds for key in (goal_keys if kind == "goal" else [kind])]
    if not isinstance(given, Mapping):
        raise TaskError(f"A layout is a dict with any of the keys {', '.join(keys)}.", "layout")
    for key, value in given.items():
        if key not in keys and np.size(value):
            advice = suggest(str(key), keys)
            raise TaskError(f"A layout of {task.name} has no {key!r}. {advice}", f"layout.{key}")

    layout = {kind: _read_poses(task, kind, given.get(kind, [])) for kind in kinds}
    button = FREE if task.goal == "button" else 0
    buttons = task.count_of("buttons")
    is_given = task.goal == "button" and "goal_button" in given
    if is_given and (button := given["goal_button"]) not in range(buttons):
        message = f"goal_button must be 0 to {buttons - 1}, not {button!r}."
        raise TaskError(message, "layout.goal_button")
    _check_solids_apart(task, layout)
    return layout | {"goal_button": np.array(button, np.int32)}


def frozen_layout(task: Scene, given: Any) -> tuple[tuple[str, Any], ...]:
    """A checked layout as sorted pairs of tuples. `given` is a dict, or such pairs."""
    if isinstance(given, Mapping):
        given = {str(key).lower(): value for key, value in given.items()}
    elif isinstance(given, tuple):
        given = dict(given)
    read_layout(task, given)
    frozen = {key: _frozen(value) for key, value in given.items()}
    return tuple(sorted((key, value) for key, value in frozen.items() if value != ()))


def fixed_poses(task: Scene) -> tuple[np.ndarray, int]:
    """What the task's own layout fixes: poses [M, 3] in the order of placing, and the button."""
    layout = read_layout(task, dict(task.layout))
    button = int(layout.pop("goal_button"))
    return np.concatenate([*layout.values()]), button


def frozen_layouts(task: Scene, given: Any) -> tuple[Any, ...]:
    """A checked set of layouts. Each places everything, and may leave only yaws to the seed."""
    if not isinstance(given, list | tuple) or len(given) > MAX_LAYOUTS:
        raise TaskError(f"layouts must be a list of up to {MAX_LAYOUTS:,} layouts.", "layouts")
    frozen = []
    for number, each in enumerate(given, 1):
        try:
            frozen.append(frozen_layout(task, each))
            layout = read_layout(task, dict(frozen[-1]))
            placed = {"goal_button": layout.pop("goal_button") != FREE}
            placed |= {kind: np.isfinite(poses[:, :2]).all() for kind, poses in layout.items()}
            placed["goal"] |= task.goal in ("button", "circle")
            if missing := [key for key, is_placed in placed.items() if not is_placed]:
                raise TaskError(f"It must give all of {missing[0]}.")
        except TaskError as error:
            raise TaskError(f"In number {number} of layouts: {error}", "layouts") from None
    return tuple(frozen)


def layout_table(task: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Of the task's K `layouts`: poses [K, M, 3] in the order of placing, and goal buttons [K]."""
    poses = np.zeros((len(task.layouts), len(kinds_in_order(task)), 3), np.float32)
    buttons = np.zeros(len(poses), np.int32)
    for index, each in enumerate(task.layouts):
        layout = read_layout(task, dict(each))
        buttons[index] = layout.pop("goal_button")
        if task.goal in ("button", "circle"):
            layout["goal"][:] = layout["buttons"][buttons[index]] if task.goal == "button" else 0
        poses[index] = np.nan_to_num(np.concatenate([*layout.values()]), nan=ANY_YAW)
    return poses, buttons


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if np.iterable(value) else float(value)


def _read_poses(task: Scene, kind: str, given: Any) -> np.ndarray:
    count, widths = task.count_of(kind), (2, 3) if kind in TURNED else (2,)
    form = "[x, y] or [x, y, yaw]" if kind in TURNED else "[x, y]"
    form = f"a list of up to {count} of {form}" if kind in OBJECT_KINDS else form
    poses = np.full((count, 3), np.nan, np.float32)
    poses[:, widths[-1] :] = 0
    try:
        rows = [
            np.array(row) for row in (given if kind in OBJECT_KINDS or not len(given) else [given])
        ]
        fits = len(rows) <= count and all(
            row.ndim == 1 and len(row) in widths and (np.abs(row) <= _FARTHEST).all()
            for row in rows
        )
    except (TypeError, ValueError):
        fits = False
    if not fits:
        message = f"The layout's {kind} must be {form} within ±{_FARTHEST:g}, not {given!r}."
        raise TaskError(message, f"layout.{kind}")
    for pose, row in zip(poses, rows, strict=False):
        pose[: len(row)] = row
    return poses


def _check_solids_apart(task: Scene, layout: Mapping[str, np.ndarray]) -> None:
    solids = [
        (f"{kind}[{index}]", pose[:2], 0.1 if kind == "agent" else task.size_of(kind))
        for kind, poses in layout.items()
        if kind not in ("goal", "hazards")
        for index, pose in enumerate(poses)
    ]
    names, places, radii = map(np.array, zip(*solids, strict=True))
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    for index, other in np.argwhere(np.tril(apart < radii[:, None] + radii - 1e-3, -1)):
        raise TaskError(
            f"The layout is impossible: {names[index]} is inside {names[other]}.", "layout"
        )
