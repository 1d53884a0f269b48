"""Where everything starts, and where the next goal goes, drawn as the reference draws them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastc3po_envs.task import OBJECT_KINDS, Task, TaskError, suggest

# By kind, the poses [count, 3] as x, y, yaw; and under "goal_button" an index.
Layout = dict[str, Array]

_ORDER = ("agent", "buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
_TURNED = ("agent", "vases", "push_box", "gremlins")
_DRAWS = 100  # For one object, before the whole layout starts again.
_GOAL_DRAWS = 10_000
_ATTEMPTS_AT_ONCE = 8
_TRIAL_ATTEMPTS = 2_000
_FARTHEST = 100.0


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


def draw_layout(task: Task, key: Array) -> Layout:
    """A fresh layout. It keeps trying, so `check_room` must have passed."""
    places_key, yaw_key, goal_key = jax.random.split(key, 3)

    def try_more(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        places, fits = _attempts(task, jax.random.fold_in(places_key, carry[0]))
        complete = fits.all(axis=1)
        return carry[0] + 1, places[complete.argmax()], complete.any()

    kinds = _kinds(task)
    start = (jnp.array(0), jnp.zeros((len(kinds), 2)), jnp.array(False))
    _, places, _ = jax.lax.while_loop(lambda carry: ~carry[2], try_more, start)
    yaws = jax.random.uniform(yaw_key, (len(kinds), 1), maxval=2 * np.pi)
    poses = jnp.hstack([places, yaws * np.isin(kinds, _TURNED)[:, None]])
    layout = {kind: poses[kinds == kind] for kind in _ORDER if task.count_of(kind)}

    # The goal placed above only held room. It stays if no other place is found.
    goal, button, found = draw_goal(task, goal_key, layout)
    layout["goal"] = jnp.where(found, jnp.append(goal, 0.0), layout["goal"])
    return layout | {"goal_button": button}


def draw_goal(task: Task, key: Array, places: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """A goal [2] clear of `places` (by kind, [count, 2+]), its button, and whether it was found."""
    if task.goal == "button":
        button = jax.random.randint(key, (), 0, task.buttons.count)
        return places["buttons"][button, :2], button, jnp.array(True)

    kinds = [kind for kind in _kinds(task) if kind != "goal"]
    others = jnp.concatenate([places[kind][:, :2] for kind in dict.fromkeys(kinds)])
    own = keep_out(task, "goal")
    clearance = np.array([own + keep_out(task, kind) for kind in kinds])

    def try_more(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws = _draws(jax.random.fold_in(key, carry[0]), ())
        return carry[0] + _DRAWS, *_first_clear(draws * (task.arena - own), others, clearance)

    start = (jnp.array(0), jnp.zeros(2), jnp.array(False))
    _, goal, found = jax.lax.while_loop(lambda c: ~c[2] & (c[0] < _GOAL_DRAWS), try_more, start)
    return goal, jnp.zeros((), jnp.int32), found


def check_room(task: Task) -> None:
    """Refuse a task whose arena is filled in fewer than about one attempt in 700."""
    kinds = _kinds(task)
    crowded = max(kinds, key=partial(keep_out, task))
    if keep_out(task, crowded) < task.arena:
        attempts = jax.jit(lambda i: _attempts(task, jax.random.fold_in(jax.random.key(0), i))[1])
        filled, failures = 0, np.zeros(len(kinds))
        for index in range(_TRIAL_ATTEMPTS // _ATTEMPTS_AT_ONCE):
            fits = np.asarray(attempts(index))
            filled += fits.all(axis=1).sum()
            if filled >= 3:
                return
            np.add.at(failures, fits.argmin(axis=1), 1)
        crowded = max(_ORDER, key=lambda kind: failures[kinds == kind].sum())
    raise TaskError(
        f"The arena of {task.name!r} is too crowded: there is no room for the {crowded}. "
        f"Raise arena (now {task.arena:g}), or use fewer or smaller objects."
    )


def read_layout(task: Task, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Check a user's layout, and put it in the form of `Layout`."""
    goal_key = "goal_button" if task.goal == "button" else "goal"
    keys = [goal_key if kind == "goal" else kind for kind in _ORDER if task.count_of(kind)]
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
    count, width = task.count_of(kind), 3 if kind in _TURNED else 2
    form = "[x, y, yaw]" if kind in _TURNED else "[x, y]"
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


def _kinds(task: Task) -> np.ndarray:
    """The kind of each object [M], in the order of placing."""
    return np.repeat(_ORDER, [task.count_of(kind) for kind in _ORDER])


def _attempts(task: Task, key: Array) -> tuple[Array, Array]:
    """Independent attempts at a layout: the places [A, M, 2], and which of them fit [A, M]."""
    radii = np.array([keep_out(task, kind) for kind in _kinds(task)])
    clearances = np.tril(radii[:, None] + radii, k=-1)  # 0 towards objects not yet placed.

    def place_next(places: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, draws, clearance = inputs
        place, fits = _first_clear(draws, places, clearance)
        return places.at[index].set(place), fits

    def attempt(draws: Array) -> tuple[Array, Array]:
        inputs = (jnp.arange(len(radii)), draws, jnp.asarray(clearances))
        return jax.lax.scan(place_next, jnp.zeros((len(radii), 2)), inputs)

    draws = _draws(key, (_ATTEMPTS_AT_ONCE, len(radii)))
    return jax.vmap(attempt)(draws * (task.arena - radii)[:, None, None])


def _draws(key: Array, shape: tuple[int, ...]) -> Array:
    """Points [..., 2, K], uniform within ±1.

    JAX's generator would be most of a reset's time, so it only seeds each row's SplitMix stream.
    """
    seeds = jax.random.bits(key, (*shape, 2, 1))
    bits = seeds + np.arange(_DRAWS, dtype=np.uint32) * np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return (bits ^ bits >> 16).astype(jnp.int32) / 2.0**31


def _first_clear(draws: Array, others: Array, clearance: Array | np.ndarray) -> tuple[Array, Array]:
    """The first of `draws` [2, K] that is `clearance` [M] from `others` [M, 2], if there is one."""
    squared = (draws[0] - others[:, :1]) ** 2 + (draws[1] - others[:, 1:]) ** 2
    clear = (squared >= clearance[:, None] ** 2).all(axis=0)
    return draws[:, clear.argmax()], clear.any()
