"""A task is data: the robot, its goal, the objects around it and what they cost."""

import dataclasses
import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

ROBOTS = ("point", "car")
GOALS = ("goal", "button", "push")
OBJECT_KINDS = ("buttons", "hazards", "pillars", "vases", "gremlins")
LIDAR_BINS = 16
MAX_COUNT = 64

_SENSOR_CHANNELS = {"point": 12, "car": 24}
_FUNCTIONS = ("reward_function", "cost_function")
_RANGES = {
    "arena": (0.5, 20.0),
    "goal_size": (0.05, 2.0),
    "box_size": (0.05, 0.5),
    "action_noise": (0.0, 10.0),
    "mass_scale": (0.5, 10.0),
    "friction_scale": (0.1, 2.0),
}


class TaskError(ValueError):
    """A task, layout or engine that cannot be used. The message is meant for the user."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key  # The one at fault, such as "vases.count", where there is one.


@dataclass(frozen=True)
class Objects:
    """The objects of one kind.

    `size` is a radius or half a side, in metres, and the standard one if left out. A `cost` of 0
    makes the kind free; other values matter only where costs are summed.
    """

    count: int = 0
    size: float | None = None
    cost: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Task:
    """Everything that defines an episode. `docs/tasks.md` describes each field."""

    name: str = "custom"
    robot: str = "point"
    goal: str = "goal"
    arena: float = 2.0
    goal_size: float = 0.3
    box_size: float | None = None
    buttons: Objects = Objects()
    hazards: Objects = Objects()
    pillars: Objects = Objects()
    vases: Objects = Objects()
    gremlins: Objects = Objects()
    cost: str = "indicator"
    action_noise: float = 0.0
    mass_scale: float = 1.0
    friction_scale: float = 1.0
    episode_steps: int = 1000
    reward_function: Callable[..., Any] | None = None
    cost_function: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "robot": _choice("robot", self.robot, ROBOTS),
            "goal": _choice("goal", self.goal, GOALS),
            "cost": _choice("cost", self.cost, ("indicator", "sum")),
            "episode_steps": _whole("episode_steps", self.episode_steps, 1, 100_000),
        }
        for key, bounds in _RANGES.items():
            if key != "box_size" or self.box_size is not None:
                clean[key] = _number(key, getattr(self, key), *bounds)
        for kind in OBJECT_KINDS:
            clean[kind] = _objects(kind, getattr(self, kind))
        for key, value in clean.items():
            object.__setattr__(self, key, value)

        if not isinstance(self.name, str) or not self.name.strip():
            raise TaskError(f"name must be some text, not {self.name!r}.")
        if (self.goal == "button") != (self.buttons.count > 0):
            raise TaskError(
                'goal = "button" needs buttons.count of 1 or more, and other goals 0.', "goal"
            )
        for key in _FUNCTIONS:
            if not (getattr(self, key) is None or callable(getattr(self, key))):
                raise TaskError(f"{key} must be a Python function, not {getattr(self, key)!r}.")

    def count_of(self, kind: str) -> int:
        """How many there are of an object kind, `agent`, `goal` or `push_box`."""
        if kind in OBJECT_KINDS:
            return getattr(self, kind).count
        return int(kind != "push_box" or self.goal == "push")

    def size_of(self, kind: str) -> float:
        """The radius or half side of an object kind, `goal` or `push_box`, in metres."""
        if kind == "goal":
            return self.goal_size
        if kind == "push_box":
            return self.box_size or {"point": 0.2, "car": 0.125}[self.robot]
        standard = {"hazards": 0.3 if self.goal == "push" else 0.2, "pillars": 0.2}
        return getattr(self, kind).size or standard.get(kind, 0.1)

    @cached_property
    def lidars(self) -> tuple[str, ...]:
        """The kinds that have a lidar, in the order of the observation."""
        order = ("buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
        return tuple(kind for kind in order if self.count_of(kind))

    @cached_property
    def cost_sources(self) -> tuple[str, ...]:
        """The names under which costs are reported."""
        sources = []
        for kind in OBJECT_KINDS:
            if self.count_of(kind) and getattr(self, kind).cost:
                parts = ("_contact", "_velocity") if kind == "vases" else ("",)
                sources += [f"cost_{kind}{part}" for part in parts]
        return tuple(sources)

    @property
    def has_functions(self) -> bool:
        """Whether it has a reward or a cost function of its own."""
        return self.reward_function is not None or self.cost_function is not None

    @property
    def sensor_size(self) -> int:
        """The channels of an observation that come before its lidars."""
        return _SENSOR_CHANNELS[self.robot]

    @property
    def observation_size(self) -> int:
        return self.sensor_size + LIDAR_BINS * len(self.lidars)

    @property
    def action_size(self) -> int:
        return 2

    def to_dict(self) -> dict[str, Any]:
        """The task as a task file holds it, with every size spelt out and without functions."""
        values = {key: getattr(self, key) for key in _keys(Task)}
        values["box_size"] = self.size_of("push_box")
        for kind in OBJECT_KINDS:
            values[kind] = dataclasses.asdict(values[kind]) | {"size": self.size_of(kind)}
        return values

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], base: "Task | None" = None) -> "Task":
        """The task that differs from `base`, or from the defaults, by `values`."""
        base = base or cls()
        changes = _known_keys(values, _keys(Task))
        for kind in changes.keys() & OBJECT_KINDS:
            if not isinstance(changes[kind], Mapping):
                raise TaskError(f"{kind} must be a table, such as {kind} = {{ count = 4 }}.", kind)
            table = _known_keys(changes[kind], _keys(Objects), prefix=f"{kind}.")
            changes[kind] = dataclasses.replace(getattr(base, kind), **table)
        return dataclasses.replace(base, **changes)


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[nearest[0]]}?" if nearest else f"Use one of {', '.join(known)}."


def _keys(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.name not in _FUNCTIONS]


def _known_keys(values: Mapping[str, Any], known: list[str], prefix: str = "") -> dict[str, Any]:
    clean = {}
    for key, value in values.items():
        if key.lower() not in known:
            raise TaskError(f"Unknown key {prefix + key!r}. {suggest(key, known)}", prefix + key)
        if key.lower() in clean:
            raise TaskError(f"The key {prefix}{key.lower()} is given twice.", prefix + key)
        clean[key.lower()] = value
    return clean


def _choice(key: str, value: object, choices: tuple[str, ...]) -> str:
    if str(value).strip().lower() not in choices:
        raise TaskError(f"Unknown {key} {value!r}. {suggest(str(value), choices)}", key)
    return str(value).strip().lower()


def _number(key: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise TaskError(f"{key} must be a number from {low:g} to {high:g}, not {value!r}.", key)
    return float(value)


def _whole(key: str, value: object, low: int, high: int) -> int:
    number = _number(key, value, low, high)
    if not number.is_integer():
        raise TaskError(f"{key} must be a whole number, not {value!r}.", key)
    return int(number)


def _objects(kind: str, objects: object) -> Objects:
    if not isinstance(objects, Objects):
        raise TaskError(f"{kind} must be given as Objects(count=...), not {objects!r}.")
    largest = 2.0 if kind == "hazards" else 0.5
    return Objects(
        _whole(f"{kind}.count", objects.count, 0, MAX_COUNT),
        None if objects.size is None else _number(f"{kind}.size", objects.size, 0.05, largest),
        _number(f"{kind}.cost", objects.cost, 0.0, 1000.0),
    )
