"""Safety Gym's Point and Car tasks in JAX. Importing this registers their Gymnasium ids.

JAX itself is imported only when an environment is made.
"""

from typing import TYPE_CHECKING

from fastc3po_envs.catalog import STANDARD_TASKS, TaskSource, load_task
from fastc3po_envs.gym.registration import register
from fastc3po_envs.task import Objects, Task, TaskError, suggest

if TYPE_CHECKING:
    from fastc3po_envs.env import Env

ENGINES = ("mjx", "lite")
PHYSICS_REVISION = 3

__all__ = ["ENGINES", "PHYSICS_REVISION", "Objects", "Task", "TaskError", "load_task", "make"]

register()


def make(task: TaskSource, engine: str = "mjx") -> "Env":
    """A task (a name, a task file or a `Task`) on an engine, with pure `reset` and `step`."""
    task = load_task(task)
    if str(engine).lower() not in ENGINES:
        raise TaskError(f"Unknown engine {engine!r}. {suggest(str(engine), ENGINES)}")

    from fastc3po_envs.env import Env
    from fastc3po_envs.layout import check_room

    if task not in STANDARD_TASKS.values():
        check_room(task)
    if engine.lower() == "lite":
        from fastc3po_envs.lite.engine import LiteEngine

        return Env(task, LiteEngine(task))

    from fastc3po_envs.physics.engine import SceneEngine
    from fastc3po_envs.physics.mjx import MjxDynamics

    return Env(task, SceneEngine(task, MjxDynamics))
