"""Any Gymnasium environment as a task. Nothing here needs JAX."""

from fastc3po.outside.environment import GymEnvironment
from fastc3po.outside.task import GymTask

__all__ = ["GymEnvironment", "GymTask"]
