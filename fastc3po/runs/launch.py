"""`train` and `resume`: check everything, then hand over to a `Trainer`."""

import dataclasses
import re
from contextlib import ExitStack
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from fastc3po.config.settings import Settings, read_settings
from fastc3po.devices import resolve_device
from fastc3po.distributed import join_group
from fastc3po.errors import InputError
from fastc3po.risk import Profile
from fastc3po.runs.checkpoint import read_checkpoint
from fastc3po.runs.config_file import format_config, functions_of, read_config
from fastc3po.runs.defaults import complete_settings, require_consistent
from fastc3po.runs.folder import RunFolder
from fastc3po.runs.stored import Run
from fastc3po.runs.trainer import Trainer
from fastc3po.state import State
from fastc3po.worlds.tasks import AnyTask, TaskArgument, find_task


def train(
    task: TaskArgument | None = None,
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train on `task` into the new run folder `out`.

    `task` is a name, a task file, a `Task`, a Gymnasium id, or a function that makes a Gymnasium
    environment. `settings` are the flags of `fastc3po train`, and override the TOML file `config`.
    """
    file = None if config is None else read_config(Path(config).expanduser())
    given = (file.settings if file else {}) | read_settings(settings)
    if task is not None:
        task = find_task(task)
    elif file:
        task = file.complete_task()
    else:
        raise InputError("Name a task, as in: fastc3po train PointGoal1")
    group, device = join_group(resolve_device(given.get("device", Settings.device)))
    chosen = complete_settings(task, given, device.type, group.size)
    path = _default_folder(task, chosen) if out is None else Path(out).expanduser()
    folder = RunFolder(group.poll(path)[0])
    folder.require_vacant(format_config(task, chosen))
    networks = _initial_networks(task, chosen)
    with ExitStack() as resources:
        trainer = Trainer(task, chosen, folder, group, device, progress, resources)
        trainer.learner.adopt(networks)
        trainer.start()
    group.poll(None)  # the leader has written everything
    return Run(folder.path)._with_code(task, chosen.risk)


def resume(
    path: str | PathLike[str],
    steps: int | str | None = None,
    progress: bool = True,
    *,
    device: str | None = None,
    task: TaskArgument | None = None,
    risk: Profile | None = None,
) -> Run:
    """Continue the run in the folder `path` from its checkpoint, to its end or to `steps` in all.

    A run stores no code, so give a `task` or a `risk` again if it held Python functions.
    """
    changes = read_settings({"steps": steps, "device": device, "risk": risk})
    run = Run(path)
    group, place = join_group(resolve_device(changes.get("device", run._settings.device)))
    with ExitStack() as resources:
        if group.leads:
            resources.enter_context(run._folder.locked())
        group.poll(None)
        run = Run(path)  # as the last writer left it
        settings = dataclasses.replace(run._settings, **changes)
        saved = run._read_state()
        step = int(saved["step"]) if saved else 0
        if settings.total_steps < step and settings.steps < run._settings.steps:
            raise InputError(f"The run is already at step {step:,}. --steps is the new total.")
        if run._settings.steps <= step and settings.steps <= step:
            if progress and group.leads:
                print(f"{run.path} is finished, at step {step}. Extend it with a larger --steps.")
            return run

        task = _same_task(run, task)
        if str(settings.risk) != str(run._settings.risk):
            raise InputError(f"The run's risk is {run._settings.risk}, and resuming keeps it.")
        require_consistent(task, settings, group.size)
        trainer = Trainer(task, settings, RunFolder(run.path), group, place, progress, resources)
        if saved is None:
            trainer.learner.adopt(_initial_networks(task, settings))
        if progress and group.leads:
            print(f"resuming from step {step}", flush=True)
        trainer.resume(saved)
    group.poll(None)
    return Run(path)._with_code(task, settings.risk)


def _same_task(run: Run, given: TaskArgument | None) -> AnyTask:
    task, stored = run._fitting_task(given), run._stored_task
    same_data = task.to_dict() == stored.to_dict() or "factory" in functions_of(task)
    if not same_data or functions_of(task) != run._config.python_functions:
        raise InputError(
            f"Resuming needs the run's own task, {stored.name}, with any functions that it had. "
            "To move to another, start a new run with --init."
        )
    return task


def _initial_networks(task: AnyTask, settings: Settings) -> State:
    if not settings.init:
        return {}
    source = Run(settings.init)
    source._fitting_task(task)
    if (hidden := source._settings.hidden) != settings.hidden:
        widths = ",".join(map(str, hidden))
        raise InputError(f"{source.path} has other layers than this run. Pass --hidden {widths}.")
    source._read_policy()  # fails by name if the checkpoint does not fit its own config
    return read_checkpoint(source._folder.checkpoint, ("policy.", "critic.", "cost_critic."))


def _default_folder(task: AnyTask, settings: Settings) -> Path:
    name = re.sub(r"[^\w-]+", "_", task.name)[:60]
    return Path("runs") / f"{name}-seed{settings.seed}-{datetime.now():%Y%m%d-%H%M%S}"
