"""This module presents the Velocity tasks and a user's own robot to training."""

from collections.abc import Callable
from typing import Any

from fastc3po.errors import InputError
from fastc3po.risk.limits import TOTAL
from fastc3po.worlds.builtin import BuiltinTask
from fastc3po.worlds.spaces import Spaces
from fastc3po_envs import Locomotion

_PHYSICS_REVISION = 1
_FAST_CONTROL_PERIOD = 0.016  # seconds between actions, below which control counts as fast
_MANY_MOTORS = 15  # A quadruped has 12.

# The tags that only some robots have, each with its test.
ROBOT_TRAITS: dict[str, Callable[["LocomotionTask"], Any]] = {
    "drives to goals": lambda task: task.definition.goal,
    "follows commands": lambda task: task.definition.command and not task.definition.goal,
    "proximity": lambda task: task.spaces.obstacle_channels,
    "fast control": lambda task: task.control_period < _FAST_CONTROL_PERIOD,
    "many motors": lambda task: task.spaces.action_size >= _MANY_MOTORS,
    "can fall": lambda task: task.definition.can_fall,
}


class LocomotionTask(BuiltinTask):
    """Describes a locomotion task, whose MuJoCo model is compiled only once it is needed."""

    has_slow_steps = has_cliff = True

    def __init__(self, task: Locomotion) -> None:
        super().__init__(task)
        if not task.cost_function:
            self.most_cost = float(task.episode_steps * max(len(task.standard_sources), 1))

    def most_cost_of(self, name: str) -> float | None:
        if self.most_cost is None or name == TOTAL:
            return self.most_cost
        return float(self.episode_steps * len(self.sources_of(name)))

    @property
    def spaces(self) -> Spaces:  # type: ignore[override]
        """Return the robot's observation size and action limits."""
        task, (low, high) = self.definition, self.definition.action_limits
        home = () if task.action_scale else task.rules.robot.home_controls
        obstacles = () if task.observation_function else task.rules.observer.obstacle_channels
        return Spaces(task.observation_size, low, high, obstacle_channels=obstacles, home=home)

    @property
    def control_period(self) -> float:  # type: ignore[override]
        """Return the seconds of one step."""
        return self.definition.control_period

    @property
    def channels(self) -> tuple[str, ...]:  # type: ignore[override]
        """Return the names of the observations, unless the user's function computes them."""
        task = self.definition
        return () if task.observation_function else tuple(task.rules.observer.channels)

    @property
    def tags(self) -> set[str]:
        traits = {tag for tag, applies in ROBOT_TRAITS.items() if applies(self)}
        return {"locomotion", "asymmetric", *traits}

    def physics_revision(self, engine: str) -> int:
        return _PHYSICS_REVISION

    def require_cost(self) -> None:
        task = self.definition
        if not (task.has_speed_limit or task.costs or task.cost_function):
            raise InputError(
                f"Nothing costs in {self.name}, so a penalty or a limit would do nothing. "
                "Give it a speed_limit, or a [costs] table."
            )
