"""The modules under `tasks` from which libraries import a class. Each would hold only that."""

import re
import sys
from types import ModuleType
from typing import Any, NoReturn

from fastc3po_envs.checks import TaskError
from fastc3po_envs.locomotion.catalog import VELOCITY_TASKS
from fastc3po_envs.safety_gymnasium.builder import Builder


class _VelocityEnv(Builder):
    _keeps_time = False
    _id: str

    def __init__(self, **options: Any) -> None:
        super().__init__(self._id, **options)


def make_ma(*arguments: Any, **options: Any) -> NoReturn:
    raise TaskError("fastc3po does not support multi-agent tasks.")


class SafeMAEnv:
    """SafePO derives a class from it as it is imported, also for one agent."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        make_ma()


def _offer(path: str, **names: Any) -> None:
    module = sys.modules[__name__]
    for part in path.split("."):
        name = f"{module.__name__}.{part}"
        child = sys.modules.setdefault(name, ModuleType(name))
        child.__path__ = []
        setattr(module, part, child)
        module = child
    vars(module).update(names)


_offer("safe_multi_agent.safe_mujoco_multi", SafeMAEnv=SafeMAEnv, make_ma=make_ma)
for _short, _task in VELOCITY_TASKS.items():
    _name = f"Safety{_short}Env"
    _class = globals()[_name] = type(
        _name, (_VelocityEnv,), {"_id": _task.name, "__module__": __name__}
    )
    _file = re.sub("(?=[A-Z])", "_", _short).lower()
    for _folder in ("safe_velocity", "safety_velocity"):  # DSRL has the name from before 1.0.
        _offer(f"{_folder}.safety{_file}_v1", **{_name: _class})
