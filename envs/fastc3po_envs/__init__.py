"""Safety Gym's Point and Car tasks in JAX."""

from fastc3po_envs.catalog import load_task
from fastc3po_envs.task import Objects, Task, TaskError

ENGINES = ("mjx",)
PHYSICS_REVISION = 1

__all__ = ["ENGINES", "PHYSICS_REVISION", "Objects", "Task", "TaskError", "load_task"]
