"""Our Point and Car tasks, as training sees them."""

from typing import Any

import torch

from fastc3po.errors import OnFailure
from fastc3po.worlds import engines
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.spaces import Spaces
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs import ENGINES, PHYSICS_REVISIONS, Task
from fastc3po_envs.layout import OBJECT_KINDS
from fastc3po_envs.physics.bodies import PHYSICS_STEPS, TIME_STEP
from fastc3po_envs.symmetry import symmetry_of
from fastc3po_envs.task import LIDAR_BINS
from fastc3po_envs.worlds import AUTO

_AHEAD = {"point": (1.0, 0.0), "car": (1.0, 1.0)}  # thrust and turn; the two wheels
_PUSH_EASE_IN = 0.7
_SENSORS = ("accelerometer", "velocimeter", "gyro", "magnetometer")
_CAR_SENSORS = {"ballangvel_rear": 3, "ballquat_rear": 9}


class NavigationTask(TrainingTask):
    engines, other_engines, is_native = ENGINES, (engines.REFERENCE,), True

    def __init__(self, definition: Task) -> None:
        self.definition = task = definition
        self.name, self.episode_steps = task.name, task.episode_steps
        self.cost_sources, self.has_fixed_length = task.cost_sources, not task.terminate_on_cost
        if task.cost == "indicator" and not task.cost_function:
            self.most_cost = float(1 if task.terminate_on_cost else task.episode_steps)
            self.most_cost *= bool(task.cost_sources)
        self.control_period = PHYSICS_STEPS * TIME_STEP[task.robot]
        sizes = dict.fromkeys(_SENSORS, 3) | (_CAR_SENSORS if task.robot == "car" else {})
        sizes |= {f"{kind}_lidar": LIDAR_BINS for kind in task.observed}
        self.channels = tuple(f"{name}[{i}]" for name, size in sizes.items() for i in range(size))
        kinds = [kind for kind in task.observed for _ in range(LIDAR_BINS)]
        channels = enumerate(kinds, start=task.sensor_size)
        self.spaces = Spaces(
            task.observation_size,
            (-1.0,) * task.action_size,
            (1.0,) * task.action_size,
            obstacle_channels=tuple(index for index, kind in channels if kind in OBJECT_KINDS),
            symmetry=symmetry_of(task),
            ahead=_AHEAD[task.robot],
        )

    def open(self, count: int, device: torch.device) -> TrainingWorlds:
        return self.open_on(AUTO, count, device)

    def defaults(self) -> dict[str, Any]:
        task = self.definition
        # A function may price actions, and under wide noise the clip makes a limit the best one.
        if task.has_functions:
            return {"peak_noise": 0.0}
        # A policy keeps the habits that it learnt while eased, so only Push is worth it. A fixed
        # layout may offer one choice of route.
        return {"ease_in": _PUSH_EASE_IN} if task.goal == "push" and not task.layout else {}

    def physics_revision(self, engine: str) -> int:
        return PHYSICS_REVISIONS[engine]

    def open_on(
        self,
        engine: str,
        count: int,
        device: torch.device,
        learner_bytes: int = 0,
        on_failed_capture: OnFailure | None = None,
    ) -> TrainingWorlds:
        task = self.definition
        if engine == engines.REFERENCE:
            return engines.ReferenceTensorWorlds(task, count)
        return engines.open_simulator(task, engine, count, device, learner_bytes, on_failed_capture)

    def engine_for(self, count: int, device: torch.device) -> str:
        return engines.engine_on(device, AUTO, count)

    @property
    def functions(self) -> dict[str, Any]:
        found = {key: getattr(self.definition, key) for key in ("reward_function", "cost_function")}
        return {key: function for key, function in found.items() if function is not None}

    @property
    def entry(self) -> dict[str, Any]:
        return self.definition.to_dict()

    @property
    def senses(self) -> str:
        task = self.definition
        lidars = f"lidars of {task.lidar_range:g} m for {', '.join(task.observed)}"
        return f"robot {task.robot}; {lidars}"
