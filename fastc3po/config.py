"""config.toml: a task and its settings, as `--config` reads them and a run stores them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

import fastc3po_envs
from fastc3po.errors import InputError
from fastc3po.settings import Settings, read_settings
from fastc3po_envs import Task

_MAX_BYTES = 1_000_000
_FUNCTIONS = ("reward_function", "cost_function")


@dataclass(frozen=True)
class Config:
    path: Path
    settings: dict[str, Any]  # those that the file gives, checked
    task: Task | None
    python_functions: tuple[str, ...]  # those of the task's that no file can hold

    def complete_task(self) -> Task:
        """The file's task, unless it has none or holds only a part of it."""
        if self.task is None:
            raise InputError(f'{self.path} names no task. Add task = "PointGoal1", or give one.')
        if self.python_functions:
            raise InputError(
                f"The task in {self.path} had its own {' and '.join(self.python_functions)}, "
                "and a run stores no code. Give the task explicitly: task=... in Python."
            )
        return self.task


def read_config(path: Path) -> Config:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"it is larger than {_MAX_BYTES:,} bytes.")
        table = _with_plain_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        task = _read_task(table.pop("task", None), path.parent)
        functions = table.pop("python_functions", [])
        if not isinstance(functions, list) or any(name not in _FUNCTIONS for name in functions):
            raise InputError(f"python_functions may list only {' and '.join(_FUNCTIONS)}.")
        return Config(path, read_settings(table), task, tuple(functions))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text needs quotes, as in steps = "10M".'
        ) from None
    except (InputError, fastc3po_envs.TaskError) as error:
        raise InputError(f"{path}: {error}") from None


def format_config(task: Task, settings: Settings) -> str:
    table = vars(settings) | {"risk": str(settings.risk), "task": task.to_dict()}
    if functions := [name for name in _FUNCTIONS if getattr(task, name) is not None]:
        table["python_functions"] = functions
    return tomli_w.dumps(table)


def _with_plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in plain:
            raise InputError(f"{name} is set twice.")
        plain[name] = value
    return plain


def _read_task(entry: Any, folder: Path) -> Task | None:
    if entry is None:
        return None
    if isinstance(entry, dict):
        return Task.from_dict(entry)
    if not isinstance(entry, str):
        raise InputError(f"task must be a name, a file or a [task] table, not {entry!r}.")
    is_file = entry.lower().endswith(".toml")
    return fastc3po_envs.load_task(str(folder / entry) if is_file else entry)
