"""Defines a locomotion task: a model, what it is paid for, what costs, and what varies."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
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
from fastc3po_envs.locomotion.files import read_files
from fastc3po_envs.locomotion.model import (
    STANDARD_MODELS,
    compiled_model,
    default_body,
    default_keyframe,
    model_of,
)
from fastc3po_envs.locomotion.observations import OBSERVABLE, ONBOARD
from fastc3po_envs.locomotion.rules import Rules
from fastc3po_envs.locomotion.step import UNLIMITED, length
from fastc3po_envs.locomotion.tables import (
    as_table,
    read_command,
    read_costs,
    read_pairs,
    read_scatter,
    read_servos,
)
from fastc3po_envs.named_costs import CostColumns
from fastc3po_envs.task import noise_table, read_delay, read_noise

_RANGES = {
    "speed_limit": (0.0, UNLIMITED),
    "forward_reward": (-1000.0, 1000.0),
    "healthy_reward": (-1000.0, 1000.0),
    "control_cost": (0.0, 1000.0),
    "healthy_state": (0.0, UNLIMITED),
    "reset_noise": (0.0, 10.0),
    "observed_speed": (0.0, UNLIMITED),
    "goal_size": (1e-3, 1000.0),
}
_OPTIONAL_RANGES = {"timestep": (1e-6, 1.0), "action_scale": (1e-6, UNLIMITED)}
_SCALES = {"mass_scale": (0.1, 10.0), "friction_scale": (0.01, 10.0)}
_TABLES = {"command": read_command, "scatter": read_scatter, "servos": read_servos}
FUNCTIONS = (
    "reset_function",
    "reward_function",
    "cost_function",
    "termination_function",
    "observation_function",
)
# These keys are written only if used, so that runs stored without them keep their identity.
_WRITTEN_IF_USED = (
    *_OPTIONAL_RANGES,
    *_SCALES,
    *_TABLES,
    "costs",
    "goal",
    "goal_size",
    "action_delay",
    "observation_noise",
)
_CHOICES = {
    "speed_of": ("body", "mass", "joints"),
    "speed_in": ("x", "plane"),
    "reset_speeds": ("uniform", "normal"),
}


@dataclass(frozen=True, kw_only=True)
class Locomotion:
    """Defines a locomotion task on a MuJoCo model. `docs/locomotion.md` describes each field.

    A task is immutable and hashable. Creating one reads and validates its model.
    """

    engines: ClassVar[tuple[str, ...]] = ("mujoco", "mjx")

    name: str = "custom"
    model: Any  # Given as a path, and kept as the name of the main file in `files`.
    physics_steps: int = 5
    timestep: float | None = None
    episode_steps: int = 1000
    body: str | int = ""
    keyframe: str | int | None = None  # "" is none, and None leaves the choice to the model.
    servos: Any = None  # This and the other tables are given as dicts, and kept as in `tables.py`.
    action_scale: float | None = None
    command: Any = None
    scatter: Any = None
    goal: str = ""
    goal_size: float = 0.3
    costs: Any = ()
    speed_of: str = "body"
    speed_in: str = "x"
    speed_limit: float = UNLIMITED
    forward_reward: float = 1.0
    healthy_reward: float = 0.0
    control_cost: float = 0.0
    healthy_height: Sequence[float] = (-UNLIMITED, UNLIMITED)
    healthy_joints: Any = ()  # Given as a dict, and kept as pairs, so that a task can be hashed.
    healthy_state: float = UNLIMITED
    reset_noise: float = 0.01
    reset_speeds: str = "uniform"
    mass_scale: float | Sequence[float] = 1.0
    friction_scale: float | Sequence[float] = 1.0
    action_delay: int | Sequence[int] = 0
    observation_noise: Any = 0.0
    observed: Any = None  # None leaves the choice to the kind of task.
    observed_speed: float = UNLIMITED
    files: Any = ()  # The contents of the model's files by name, also kept as pairs.
    reset_function: Callable[..., Any] | None = None
    reward_function: Callable[..., Any] | None = None
    cost_function: Callable[..., Any] | None = None
    termination_function: Callable[..., Any] | None = None
    observation_function: Callable[..., Any] | None = None
    # A task that a run has stored must still load, even if it measures a body that cannot move.
    is_stored: bool = dataclasses.field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        clean = self._read_fields()
        model = str(self.model) if isinstance(self.model, Path) else text("model", self.model)
        is_start_checked = self.keyframe not in (None, "")
        if model in STANDARD_MODELS:
            clean["files"] = ()
        elif model in dict(clean["files"]):
            clean["keyframe"] = "" if self.keyframe is None else self.keyframe
        else:
            # Defaults that depend on the model are settled as it is read, and then written out.
            # So a stored task means the same whatever they become.
            model, clean["files"] = Path(model).name, read_files(Path(model).expanduser())
            compiled, is_start_checked = compiled_model(model, clean["files"]), self.keyframe != ""
            clean["body"] = self.body or default_body(compiled)
            if self.keyframe is None:
                clean["keyframe"] = default_keyframe(compiled)
        for key, value in (clean | {"model": model}).items():
            object.__setattr__(self, key, value)
        for key, function in self.functions.items():
            if not callable(function):
                raise TaskError(f"{key} must be a Python function, not {function!r}.")
        self._require_consistent()
        # Validate a user's model or keys now. The standard tasks would slow the import.
        if self.files or self._optional_keys():
            self.rules  # noqa: B018
        if is_start_checked:
            self.rules.robot.require_start_in_range()

    @cached_property
    def rules(self) -> Rules:
        """Return the task's `Rules`, which hold its compiled model."""
        return Rules(self, model_of(self))

    @property
    def functions(self) -> dict[str, Any]:
        """Return the user-defined functions that are set, by field name."""
        return {key: x for key in FUNCTIONS if (x := getattr(self, key)) is not None}

    @property
    def has_functions(self) -> bool:
        """Return whether a user-defined function replaces any of the standard rules."""
        return bool(self.functions)

    @property
    def has_speed_limit(self) -> bool:
        """Return whether `speed_limit` is set."""
        return self.speed_limit < UNLIMITED

    def speed(self, velocity: Any) -> Any:
        """Return the speed [...] that `speed_limit` applies to, of a `velocity` [..., 2]."""
        return velocity[..., 0] if self.speed_in == "x" else length(velocity)

    def relative_speed(self, velocity: Any) -> Any:
        """Return the speed [...] of a `velocity` [..., 2], as a multiple of `speed_limit`."""
        return self.speed(velocity) / max(self.speed_limit, 1e-9)

    @property
    def noise_by_part(self) -> dict[str, Any]:
        """Return `observation_noise` by observed part, or {} if it is one number or range."""
        return noise_table(self.observation_noise)

    @cached_property
    def standard_sources(self) -> tuple[str, ...]:
        """Return the names of the costs in `[costs]`. Beside them, `speed_limit` is "speed"."""
        names = [name for name, _ in self.costs]
        if names and self.has_speed_limit:
            names.append("speed")
        return tuple(f"cost_{name}" for name in sorted(names))

    @property
    def cost_sources(self) -> tuple[str, ...]:
        """Return the names of the S costs that the cost function gives, or else `[costs]`."""
        return self._cost_columns.sources

    @property
    def distance_size(self) -> int:
        """Return the number of columns of the worlds' `distances`, or 0 if they give none."""
        return self._cost_columns.distance_size

    @property
    def _cost_columns(self) -> CostColumns:
        if self.cost_function and self.rules.own:
            return self.rules.own.cost_columns
        return CostColumns(self.standard_sources, len(self.standard_sources))

    @property
    def can_fall(self) -> bool:
        """Return whether an episode can terminate before its time limit."""
        height = self.healthy_height != (-UNLIMITED, UNLIMITED)
        others = self.healthy_joints or self.termination_function or self.healthy_state < UNLIMITED
        return height or bool(others)

    @property
    def observation_size(self) -> int:
        """Return D, the size of an observation after any `observation_function`."""
        return self.rules.observation_size

    @property
    def action_size(self) -> int:
        """Return A, the number of the model's controls."""
        return self.rules.model.nu

    @property
    def action_limits(self) -> tuple[list[float], list[float]]:
        """Return the lowest action [A] and the highest action [A]."""
        if self.action_scale:
            return [-1.0] * self.action_size, [1.0] * self.action_size
        low, high = self.rules.model.actuator_ctrlrange.T.tolist()
        return low, high

    @property
    def control_period(self) -> float:
        """Return the simulated seconds between two actions."""
        return self.rules.period

    def to_dict(self) -> dict[str, Any]:
        """Return the task as a task file's table, with its model's files and no functions."""
        values = {key: getattr(self, key) for key in _file_keys() if key != "files"}
        values = {key: x for key, x in values.items() if key not in _WRITTEN_IF_USED}
        values |= {key: _as_written(getattr(self, key)) for key in self._optional_keys()}
        values |= {key: [*values[key]] for key in ("healthy_height", "observed")}
        values["healthy_joints"] = {joint: [*ends] for joint, ends in self.healthy_joints}
        if self.keyframe in (None, ""):  # Runs stored without this key must keep their identity.
            del values["keyframe"]
        if self.files:
            values["files"] = dict(self.files)
        return values

    @classmethod
    def from_dict(
        cls,
        values: Mapping[str, Any],
        base: "Locomotion | None" = None,
        folder: Path | None = Path(),
        is_stored: bool = False,
    ) -> "Locomotion":
        """Return a copy of `base`, or a new task, with `values` applied.

        The model's path is relative to `folder`. Without a folder, `values` must hold the model's
        files.
        """
        changes: dict[str, Any] = known_keys(values, _file_keys()) | {"is_stored": is_stored}
        if changes.keys() & {"command", "goal"}:  # A base's observations would not suit these.
            changes.setdefault("observed", None)
        if "model" in changes:
            model, files = text("model", changes["model"]), changes.setdefault("files", ())
            if model not in STANDARD_MODELS and model not in dict(read_pairs("files", files)):
                if folder is None:
                    raise TaskError(f"The task lacks its copy of {Path(model).name}.", "model")
                changes["model"] = folder / Path(model).expanduser()
        return dataclasses.replace(base, **changes) if base else cls(**changes)

    def _optional_keys(self) -> list[str]:
        return [key for key in _WRITTEN_IF_USED if getattr(self, key) != getattr(Locomotion, key)]

    def _read_fields(self) -> dict[str, Any]:
        """Validate the fields that do not depend on the model, and return them in one form."""
        observed = self.observed
        if observed is None:
            observed = ONBOARD if self.command or self.goal else ("qpos", "qvel")
        clean: dict[str, Any] = {
            "name": text("name", self.name),
            "physics_steps": whole("physics_steps", self.physics_steps, 1, 1000),
            "episode_steps": whole("episode_steps", self.episode_steps, 1, MAX_STEPS),
            "healthy_height": _read_range("healthy_height", self.healthy_height),
            "healthy_joints": tuple(
                (joint, _read_range(f"healthy_joints.{joint}", ends))
                for joint, ends in read_pairs("healthy_joints", self.healthy_joints)
            ),
            "observed": _read_observed(observed),
            "files": read_pairs("files", self.files),
            "costs": read_costs(self.costs),
            "goal": text("goal", self.goal) if self.goal != "" else "",
            "action_delay": read_delay(self.action_delay),
        }
        clean |= {key: number(key, getattr(self, key), *x) for key, x in _RANGES.items()}
        clean |= {key: choice(key, getattr(self, key), x) for key, x in _CHOICES.items()}
        clean |= {key: number_or_range(key, getattr(self, key), *x) for key, x in _SCALES.items()}
        for key, ends in _OPTIONAL_RANGES.items():
            if getattr(self, key) is not None:
                clean[key] = number(key, getattr(self, key), *ends)
        for key, read in _TABLES.items():
            if getattr(self, key) is not None:
                clean[key] = read(getattr(self, key))
        parts = [*clean["observed"], *(["goal"] if self.goal else [])]
        clean["observation_noise"] = read_noise(self.observation_noise, parts)
        return clean

    def _require_consistent(self) -> None:
        """Refuse keys that contradict each other, or that would do nothing."""
        if self.goal and self.command:
            raise TaskError("A task has a goal or a [command], and not both.", "goal")
        if self.goal and not self.scatter:
            raise TaskError("A goal needs a [scatter] table that names it.", "goal")
        if not self.goal and self.goal_size != Locomotion.goal_size:
            raise TaskError("goal_size does nothing without a goal.", "goal_size")
        if self.has_speed_limit and "speed" in dict(self.costs):
            message = "speed_limit is the cost called speed, so [costs] cannot have another."
            raise TaskError(message, "costs.speed")
        if self.noise_by_part and self.observation_function:
            message = "With an observation_function, observation_noise is one number or range."
            raise TaskError(message, "observation_noise")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "rules"}


def _file_keys() -> list[str]:
    names = (field.name for field in dataclasses.fields(Locomotion))
    return [name for name in names if name not in (*FUNCTIONS, "is_stored")]


def _as_written(value: Any) -> Any:
    """Return a field's value as a task file has it."""
    if dataclasses.is_dataclass(value):
        return as_table(value)
    if isinstance(value, tuple) and isinstance(value[0], tuple):
        return {key: _as_written(each) for key, each in value}
    return [*value] if isinstance(value, tuple) else value


def _read_range(key: str, given: object) -> tuple[float, float]:
    if isinstance(given, list | tuple) and len(given) == 2:
        infinite = {float("inf"): UNLIMITED, float("-inf"): -UNLIMITED}
        ends = [infinite.get(end, end) if isinstance(end, float) else end for end in given]
        low, high = (number(key, end, -UNLIMITED, UNLIMITED) for end in ends)
        if low < high:
            return low, high
    raise TaskError(f"{key} must be [low, high], not {given!r}.", key)


def _read_observed(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not given:
        raise TaskError(f'observed must be a list, such as ["qpos"], not {given!r}.', "observed")
    names = {choice("observed", name, OBSERVABLE) for name in given}
    return tuple(name for name in OBSERVABLE if name in names)
