"""A task is data: the robot, its goal, the objects around it and what they cost."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from fastc3po_envs.checks import (
    MAX_STEPS,
    TaskError,
    choice,
    known_keys,
    number,
    number_or_range,
    text,
    whole,
)
from fastc3po_envs.effects import require_effects
from fastc3po_envs.layout import OBJECT_KINDS, frozen_layout, frozen_layouts
from fastc3po_envs.rules import PHYSICS_STEPS, TIME_STEP

ROBOTS = ("point", "car")
GOALS = ("goal", "button", "push", "circle")
LIDAR_KINDS = ("buttons", "goal", "hazards", "pillars", "vases", "push_box", "gremlins")
LIDAR_BINS = 16
MAX_COUNT = 64
MAX_DELAY = 50
WALL_COST = "cost_out_of_boundary"
# These may be a range, from which each episode draws. The order is that of the draws.
CONDITIONS = {"mass_scale": (0.5, 10.0), "friction_scale": (0.1, 2.0), "action_noise": (0.0, 10.0)}

_POINT_SENSORS = dict.fromkeys(("accelerometer", "velocimeter", "gyro", "magnetometer"), 3)
SENSORS = {
    "point": _POINT_SENSORS,
    "car": _POINT_SENSORS | {"ballangvel_rear": 3, "ballquat_rear": 9},
}
_MOST_NOISE = 10.0
_FUNCTIONS = ("reward_function", "cost_function")
_TABLES = (*OBJECT_KINDS, "walls")
# Format 1 lacks these. Unless they are used, they are not written, and so rename no stored run.
_ADDED: tuple[str, ...] = ("walls", "observation_noise", "terminate_on_cost", "lidars", "layout")
_ADDED += ("layouts", "layout_share", "action_delay")
_RANGES = {
    "arena": (0.5, 20.0),
    "goal_size": (0.05, 2.0),
    "box_size": (0.05, 0.5),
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

    engines: ClassVar[tuple[str, ...]] = ("lite", "mjx")
    standard_boxes: ClassVar[dict[str, float]] = {"point": 0.2, "car": 0.125}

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
    action_delay: int | Sequence[int] = 0
    observation_noise: Any = 0.0  # A table by sensor is kept as `layout` is.
    lidars: Sequence[str] | None = None
    layout: Any = ()  # Given as a dict, and kept as its pairs, so that a task can be hashed.
    layouts: Any = ()  # Whole ones, each given and kept as `layout` is.
    layout_share: float = 1.0
    episode_steps: int = 1000
    reward_function: Callable[..., Any] | None = None
    cost_function: Callable[..., Any] | None = None
    # Whether a run has stored it. It must then open even with keys that do nothing.
    is_stored: bool = dataclasses.field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "name": text("name", self.name),
            "robot": choice("robot", self.robot, ROBOTS),
            "goal": choice("goal", self.goal, GOALS),
            "cost": choice("cost", self.cost, ("indicator", "sum")),
            "episode_steps": whole("episode_steps", self.episode_steps, 1, MAX_STEPS),
            "action_delay": _delay(self.action_delay),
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
        object.__setattr__(self, "observation_noise", _noise(self.observation_noise, self.senses))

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
        if not self.is_stored:
            require_effects(self)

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
            return self.box_size or self.standard_boxes[self.robot]
        standard = {"hazards": 0.3 if self.goal == "push" else 0.2, "pillars": 0.2, "walls": 1.125}
        return getattr(self, kind).size or standard.get(kind, 0.1)

    def range_of(self, condition: str) -> tuple[Any, Any]:
        """The least and the greatest value of `action_delay`, or of one of `CONDITIONS`."""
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

    @property
    def senses(self) -> dict[str, int]:
        """The channels of each sensor and lidar, in the order of the observation."""
        return SENSORS[self.robot] | {f"{kind}_lidar": LIDAR_BINS for kind in self.observed}

    @property
    def noise_by_channel(self) -> list[tuple[float, float]]:
        """For each of the D channels, the least and the greatest spread of its noise."""
        table = _as_table(self.observation_noise)
        found = []
        for name, size in self.senses.items():
            usual = table.get("lidars", 0.0) if name.endswith("_lidar") else 0.0
            spread = table.get(name, usual) if table else self.observation_noise
            found += [spread if isinstance(spread, tuple) else (spread, spread)] * size
        return found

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
    def functions(self) -> dict[str, Any]:
        return {key: x for key in _FUNCTIONS if (x := getattr(self, key)) is not None}

    @cached_property
    def has_functions(self) -> bool:
        return bool(self.functions)

    @property
    def sensor_size(self) -> int:
        """The channels of an observation that come before its lidars."""
        return sum(SENSORS[self.robot].values())

    @cached_property
    def observation_size(self) -> int:
        return self.sensor_size + LIDAR_BINS * len(self.observed)

    @property
    def action_size(self) -> int:
        return 2

    @property
    def control_period(self) -> float:
        """In seconds."""
        return PHYSICS_STEPS * TIME_STEP[self.robot]

    @property
    def action_limits(self) -> tuple[list[float], list[float]]:
        """The lowest [A], and the highest [A]."""
        return [-1.0] * self.action_size, [1.0] * self.action_size

    def to_dict(self) -> dict[str, Any]:
        """The task as a task file holds it, with every size spelt out and without functions."""
        unused = [key for key in _ADDED if getattr(self, key) == getattr(Task, key)]
        values = {key: _listed(getattr(self, key)) for key in _keys(Task) if key not in unused}
        values["box_size"] = self.size_of("push_box")
        for kind in values.keys() & _TABLES:
            values[kind] = dataclasses.asdict(values[kind]) | {"size": self.size_of(kind)}
        if _as_table(self.observation_noise):
            values["observation_noise"] = dict(values["observation_noise"])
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
            if table and "count" not in table and not changes[kind].count:
                key = f"{kind}.{min(table)}"
                raise TaskError(f"{key} does nothing, since there are none. Set {kind}.count.", key)
        return dataclasses.replace(base, **changes)


def _keys(cls: type) -> list[str]:
    return [
        field.name
        for field in dataclasses.fields(cls)
        if field.name not in (*_FUNCTIONS, "is_stored")
    ]


def _listed(value: Any) -> Any:
    return [*map(_listed, value)] if isinstance(value, tuple) else value


def _delay(given: object) -> int | tuple[int, ...]:
    read = number_or_range("action_delay", given, 0, MAX_DELAY)
    ends = tuple(
        whole("action_delay", x, 0, MAX_DELAY)
        for x in (read if isinstance(read, tuple) else [read])
    )
    return ends if len(ends) > 1 else ends[0]


def _as_table(noise: Any) -> dict[str, Any]:
    """Empty where it is one number or range."""
    has_pairs = isinstance(noise, tuple) and all(isinstance(each, tuple) for each in noise)
    return dict(noise) if has_pairs or isinstance(noise, Mapping) else {}


def _noise(given: Any, senses: Mapping[str, int]) -> Any:
    key = "observation_noise"
    if not isinstance(given, Mapping) and not _as_table(given):
        return number_or_range(key, given, 0, _MOST_NOISE)
    has_lidars = any(name.endswith("_lidar") for name in senses)
    table = known_keys(_as_table(given), [*senses, *["lidars"] * has_lidars], f"{key}.")
    read = {name: number_or_range(f"{key}.{name}", x, 0, _MOST_NOISE) for name, x in table.items()}
    return tuple(sorted(read.items())) if any(read.values()) else 0.0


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
