"""What the tasks ask of an engine, which is only physics."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from jax import Array

from fastc3po_envs.layout import Layout


class Readings(NamedTuple):
    """One world, as an engine reports it. The dicts are by kind of solid object."""

    position: Array  # [3], of the robot
    rotation: Array  # [3, 3], from the robot's frame to the world's
    sensors: Array  # [12] for Point, [24] for Car
    centres: dict[str, Array]  # [count, 3]
    speeds: dict[str, Array]  # [count]
    touching: dict[str, Array]  # [count] bool, the robot
    dropped_contacts: Array  # [] int32, during the last control step


class Engine(Protocol):
    """Pure functions of one world. The physics state is a pytree that only its engine reads."""

    bytes_per_world: int
    cpu_options: Mapping[str, Any]  # For XLA's compiler.

    def place(self, layout: Layout) -> Any:
        """The state with every body at rest where `layout` puts it."""

    def advance(self, physics: Any, action: Array) -> Any:
        """The state one control step later, under `action` [2] within ±1."""

    def read(self, physics: Any) -> Readings: ...
