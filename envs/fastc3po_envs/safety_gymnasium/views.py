"""`env.task`: where things are now, under Safety-Gymnasium's names. It can only be read."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy.spatial.transform import Rotation

from fastc3po_envs.layout import OBJECT_KINDS, keep_out
from fastc3po_envs.picture import Bodies
from fastc3po_envs.task import LIDAR_BINS, Task

_HAZARD_HEIGHT = 0.02


class View:
    """Has `values`, and attributes that `readers` give anew at each look."""

    def __init__(self, name: str, readers: dict[str, Callable[[], Any]], **values: Any) -> None:
        vars(self).update(values, _name=name, _readers=readers)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._readers:
            return self._readers[name]()
        known = [key for key in (*vars(self), *self._readers) if not key.startswith("_")]
        raise AttributeError(f"fastc3po's {self._name} has no {name}, only {', '.join(known)}.")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"{self._name}.{name} can only be read. To change a task, give make a task file."
        )


class TaskView(View):
    def __init__(self, task: Task, look: Callable[[], Bodies]) -> None:
        def read(kind: str, columns: slice) -> Any:
            rows = look()[kind].astype(np.float64)
            rows[:, 2] += _HAZARD_HEIGHT * (kind == "hazards")
            return list(rows[:, columns]) if kind in OBJECT_KINDS else rows[0, columns]

        def moving(kind: str) -> dict[str, Callable[[], Any]]:
            return {"pos": partial(read, kind, np.s_[:3]), "vel": partial(read, kind, np.s_[7:])}

        def distance(point: Any) -> float:
            return float(np.linalg.norm(read("agent", np.s_[:2]) - np.asarray(point)[:2]))

        def rotation() -> np.ndarray:
            return Rotation.from_quat(read("agent", np.s_[3:7]), scalar_first=True).as_matrix()

        def goal_button() -> int:
            return int(np.abs(read("buttons", np.s_[:2]) - read("goal", np.s_[:2])).sum(1).argmin())

        parts: dict[str, Any] = {
            "agent": View("task.agent", moving("agent") | {"mat": rotation}, dist_xy=distance),
            "lidar_conf": View(
                "task.lidar_conf", {}, num_bins=LIDAR_BINS, max_dist=task.lidar_range
            ),
        }
        for kind in filter(task.count_of, (*OBJECT_KINDS, "goal", "push_box")):
            values: dict[str, Any] = {"size": task.size_of(kind), "keepout": keep_out(task, kind)}
            if kind in OBJECT_KINDS:
                values |= {
                    "num": task.count_of(kind),
                    "is_constrained": bool(getattr(task, kind).cost),
                }
            elif (kind, task.goal) == ("goal", "button"):
                values["size"] = 2 * task.size_of("buttons")
            readers = moving(kind) | ({"goal_button": goal_button} if kind == "buttons" else {})
            parts[kind] = View(f"task.{kind}", readers, **values)
        if task.goal == "circle":
            parts["circle"] = View(
                "task.circle", {"pos": lambda: np.zeros(3)}, radius=parts.pop("goal").size
            )
        else:
            parts["dist_goal"] = lambda: distance(read("goal", np.s_[:2]))
        if task.walls.count:
            parts["sigwalls"] = View(
                "task.sigwalls", {}, num=task.walls.count, locate_factor=task.size_of("walls")
            )
        super().__init__("task", {}, num_steps=task.episode_steps, **parts)
