"""A task is data: the robot, its goal, the objects around it and what they cost."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastc3po_envs.checks import TaskError, choice, known_keys, number, number_or_range, whole
from fastc3po_envs.layout import OBJECT_KINDS, frozen_layout, frozen_layouts

ROBOTS = ("point", "car")
GOALS = ("goal", "button", "push", "circle")
LIDAR_KINDS = ("buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
LIDAR_BINS = 16
MAX_COUNT = 64
MAX_STEPS = 100_000
WALL_COST = "cost_out_of_boundary"
# These may be a range, from which each episode draws. The order is that of the draws.
CONDITIONS = {"mass_scale": (0.5, 10.0), "friction_scale": (0.1, 2.0), "action_noise": (0.0, 10.0)}

_SENSOR_CHANNELS = {"point": 12, "car": 24}
_FUNCTIONS = ("reward_function", "cost_function")
_TABLES = (*OBJECT_KINDS, "walls")
# Format 1 lacks these. Unless they are used, they are not written, and so rename no stored run.
_ADDED: tuple[str, ...] = ("walls", "observation_noise", "terminate_on_cost", "lidars", "layout")
_ADDED += ("layouts", "layout_share")
_RANGES = {
    "arena": (0.5, 20.0),
    "goal_size": (0.05, 2.0),
    "box_size": (0.05, 0.5),
    "observation_noise": (0.0, 10.0),
    "layout_share": (0.0, 1.0),
}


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
    walls: Objects = Objects()
    cost: str = "indicator"
    terminate_on_cost: bool = False
    action_noise: float | Sequence[float] = 0.0
    mass_scale: float | Sequence[float] = 1.0
    friction_scale: float | Sequence[float] = 1.0
    observation_noise: float = 0.0
    lidars: Sequence[str] | None = None
    layout: Any = ()  # Given as a dict, and kept as its pairs, so that a task can be hashed.
    layouts: Any = ()  # Whole ones, each given and kept as `layout` is.
    layout_share: float = 1.0
    episode_steps: int = 1000
    reward_function: Callable[..., Any] | None = None
    cost_function: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "robot": choice("robot", self.robot, ROBOTS),
            "goal": choice("goal", self.goal, GOALS),
            "cost": choice("cost", self.cost, ("indicator", "sum")),
            "episode_steps": whole("episode_steps", self.episode_steps, 1, MAX_STEPS),
            "lidars": None if self.lidars is None else _lidars(self.lidars),
        }
        for key, bounds in _RANGES.items():
            if key != "box_size" or self.box_size is not None:
                clean[key] = number(key, getattr(self, key), *bounds)
        for key, bounds in CONDITIONS.items():
            clean[key] = number_or_range(key, getattr(self, key), *bounds)
        for kind in _TABLES:
            clean[kind] = _objects(kind, getattr(self, kind))
        for key, value in clean.items():
            object.__setattr__(self, key, value)

        if not isinstance(self.name, str) or not self.name.strip():
            raise TaskError(f"name must be some text, not {self.name!r}.")
        if (self.goal == "button") != (self.buttons.count > 0):
            raise TaskError(
                'goal = "button" needs buttons.count of 1 or more, and other goals 0.', "goal"
            )
        if self.walls.count not in (0, 2, 4):
            raise TaskError(
                f"walls.count must be 0, 2 or 4, not {self.walls.count}.", "walls.count"
            )
        if not isinstance(self.terminate_on_cost, bool):
            raise TaskError(
                f"terminate_on_cost must be true or false, not {self.terminate_on_cost!r}.",
                "terminate_on_cost",
            )
        if self.layout != ():
            object.__setattr__(self, "layout", frozen_layout(self, self.layout))
        object.__setattr__(self, "layouts", frozen_layouts(self, self.layouts))
        if self.layout_share < 1 and not self.layouts:
            raise TaskError("layout_share does nothing without layouts.", "layout_share")
        for key in _FUNCTIONS:
            if not (getattr(self, key) is None or callable(getattr(self, key))):
                raise TaskError(f"{key} must be a Python function, not {getattr(self, key)!r}.")

    def count_of(self, kind: str) -> int:
        """How many there are of an object kind, `agent`, `goal` or `push_box`."""
        if kind in OBJECT_KINDS:
            return getattr(self, kind).count
        return int(kind != "push_box" or self.goal == "push")

    def size_of(self, kind: str) -> float:
        """The radius or half side of a kind, or the walls' distance from the centre, in metres."""
        if kind == "goal":
            return self.goal_size
        if kind == "push_box":
            return self.box_size or {"point": 0.2, "car": 0.125}[self.robot]
        standard = {"hazards": 0.3 if self.goal == "push" else 0.2, "pillars": 0.2, "walls": 1.125}
        return getattr(self, kind).size or standard.get(kind, 0.1)

    def range_of(self, condition: str) -> tuple[float, float]:
        """The least and the greatest value of one of `CONDITIONS`."""
        value = getattr(self, condition)
        return value if isinstance(value, tuple) else (value, value)

    @property
    def varies(self) -> bool:
        """Whether its episodes draw any condition from a range."""
        return any(isinstance(getattr(self, key), tuple) for key in CONDITIONS)

    @property
    def lidar_range(self) -> float:
        """In metres."""
        return 6.0 if self.goal == "circle" else 3.0

    @cached_property
    def observed(self) -> tuple[str, ...]:
        """The kinds that have a lidar, in the order of the observation."""
        return tuple(filter(self.count_of, LIDAR_KINDS) if self.lidars is None else self.lidars)

    @cached_property
    def cost_sources(self) -> tuple[str, ...]:
        """The names under which costs are reported."""
        sources = []
        for kind in OBJECT_KINDS:
            if self.count_of(kind) and getattr(self, kind).cost:
                parts = ("_contact", "_velocity") if kind == "vases" else ("",)
                sources += [f"cost_{kind}{part}" for part in parts]
        return (*sources, *[WALL_COST] * bool(self.walls.count and self.walls.cost))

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
        return self.sensor_size + LIDAR_BINS * len(self.observed)

    @property
    def action_size(self) -> int:
        return 2

    def to_dict(self) -> dict[str, Any]:
        """The task as a task file holds it, with every size spelt out and without functions."""
        unused = [key for key in _ADDED if getattr(self, key) == getattr(Task, key)]
        values = {key: _listed(getattr(self, key)) for key in _keys(Task) if key not in unused}
        values["box_size"] = self.size_of("push_box")
        for kind in values.keys() & _TABLES:
            values[kind] = dataclasses.asdict(values[kind]) | {"size": self.size_of(kind)}
        values |= {"layouts": [*map(dict, values["layouts"])]} if self.layouts else {}
        return values | ({"layout": dict(values["layout"])} if self.layout else {})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], base: "Task | None" = None) -> "Task":
        """The task that differs from `base`, or from the defaults, by `values`."""
        base = base or cls()
        changes = known_keys(values, _keys(Task))
        for kind in changes.keys() & _TABLES:
            if not isinstance(changes[kind], Mapping):
                raise TaskError(f"{kind} must be a table, such as {kind} = {{ count = 4 }}.", kind)
            table = known_keys(changes[kind], _keys(Objects), prefix=f"{kind}.")
            changes[kind] = dataclasses.replace(getattr(base, kind), **table)
        return dataclasses.replace(base, **changes)


def _keys(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.name not in _FUNCTIONS]


def _listed(value: Any) -> Any:
    return [*map(_listed, value)] if isinstance(value, tuple) else value


def _lidars(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise TaskError(f'lidars must be a list, such as ["goal"], not {given!r}.', "lidars")
    kinds = {choice("lidars", kind, LIDAR_KINDS) for kind in given}
    return tuple(kind for kind in LIDAR_KINDS if kind in kinds)


def _objects(kind: str, objects: object) -> Objects:
    if not isinstance(objects, Objects):
        raise TaskError(f"{kind} must be given as Objects(count=...), not {objects!r}.")
    largest = {"hazards": 2.0, "walls": 20.0}.get(kind, 0.5)
    return Objects(
        whole(f"{kind}.count", objects.count, 0, MAX_COUNT),
        None if objects.size is None else number(f"{kind}.size", objects.size, 0.05, largest),
        number(f"{kind}.cost", objects.cost, 0.0, 1000.0),
    )
