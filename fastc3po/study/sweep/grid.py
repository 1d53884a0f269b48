"""A sweep file: a config file in which any setting may be a list of values to try."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from fastc3po.config.readers import whole
from fastc3po.config.settings import MAX_EPISODES, Settings
from fastc3po.errors import InputError, suggest
from fastc3po.runs.config_file import Config, read_entry, read_toml
from fastc3po.runs.defaults import complete_settings
from fastc3po.study.records import MAX_RUNS
from fastc3po.study.scores import DEFAULT_EPISODES
from fastc3po.study.sweep.digest import digest, format_1_digest
from fastc3po.study.text import printable
from fastc3po.worlds.gym_task import GymTask
from fastc3po_envs import TaskError
from fastc3po_envs.catalog import line_of

_KEYS = ("task", "episodes", *vars(Settings()))
_SINGLE = ("episodes", "device", "compile")  # these do not change what a run learns


@dataclass(frozen=True)
class Trial:
    """One run of a sweep, with all that another machine needs to carry it out."""

    label: str
    digest: str  # the same for the same task and settings, however the file spells them
    format_1_digest: str  # what its folder is called, if a sweep of format 1 made it
    config: str  # as `--config` reads it
    episodes: int
    device: str
    compile: str


def read_grid(path: Path) -> list[Trial]:
    """Every combination, seed by seed, so that an unfinished sweep already compares them all."""
    text, table = read_toml(path, "sweep file")
    entries = {key: _alternatives(key, value) for key, value in table.items()}
    if (count := math.prod(map(len, entries.values()))) > MAX_RUNS:
        raise InputError(f"{path} makes {count:,} runs, and a sweep takes at most {MAX_RUNS:,}.")

    axes: dict[str, list[Any]] = {}
    for key, values in entries.items():
        name = key.lower().replace("-", "_")
        try:
            if name in axes:
                raise InputError(f"{name} is set twice.")
            axes[name] = _read_axis(path, name, values)
        except (InputError, TaskError) as error:
            raise InputError(f"{path}{line_of(key, text)}: {error}") from None
    if "task" not in axes:
        raise InputError(f'{path} names no task. Add task = "PointGoal1", or a list of tasks.')

    axes = {"seed": axes.pop("seed", [Settings.seed]), "task": axes.pop("task"), **axes}
    varied = [name for name in axes if len(axes[name]) > 1 and name not in ("seed", "task")]
    return [
        _trial(path, dict(zip(axes, values, strict=True)), [*varied, "seed"])
        for values in itertools.product(*axes.values())
    ]


def _alternatives(key: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    one_network = key.lower() == "hidden" and all(isinstance(each, int | float) for each in value)
    return [value] if one_network else value


def _read_axis(path: Path, name: str, values: list[Any]) -> list[Any]:
    if name not in _KEYS:
        raise InputError(f"Unknown setting {name!r}. {suggest(name, _KEYS)}")
    if not values:
        raise InputError(f"{name} is an empty list.")
    if name in _SINGLE and len(values) > 1:
        raise InputError(f"{name} takes one value for the whole sweep, not a list.")
    read: dict[Any, None] = {}
    for value in values:
        if (checked := _read_value(path, name, value)) in read:
            raise InputError(f"{name} lists {value!r} twice.")
        read[checked] = None
    return list(read)


def _read_value(path: Path, name: str, value: Any) -> Any:
    if name == "episodes":
        return whole(1, MAX_EPISODES)(name, value)
    config = Config(path)
    read_entry(config, name, value)
    return config.task if name == "task" else config.settings[name]


def _trial(path: Path, given: dict[str, Any], labelled: list[str]) -> Trial:
    task, episodes = given.pop("task"), given.pop("episodes", DEFAULT_EPISODES)
    parts = [task.name[:40], *(f"{name}-{printable(given[name])[-24:]}" for name in labelled)]
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", "_".join(parts)).lstrip(".-")[:150]
    try:
        settings = complete_settings(task, given)
    except InputError as error:
        raise InputError(f"{path}, for the run {label}: {error}") from None

    stored_task = task.name if isinstance(task, GymTask) else task.to_dict()
    config = tomli_w.dumps(given | {"risk": str(settings.risk), "task": stored_task})
    digests = digest(task, settings), format_1_digest(task, settings, given)
    return Trial(label, *digests, config, episodes, settings.device, settings.compile)
