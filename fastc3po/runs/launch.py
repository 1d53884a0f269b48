"""`train` and `resume`: check everything, then hand over to a `Trainer`."""

import dataclasses
import re
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, overload

import torch

from fastc3po.config.settings import Settings, read_seeds
from fastc3po.devices import resolve_device
from fastc3po.distributed import join_group
from fastc3po.errors import InputError, TrainingError
from fastc3po.learning.schedule import share_remaining
from fastc3po.risk import Profile
from fastc3po.runs.config_file import format_config
from fastc3po.runs.defaults import require_consistent, require_shareable
from fastc3po.runs.fingerprints import method_code
from fastc3po.runs.folder import RunFolder
from fastc3po.runs.named import read_named
from fastc3po.runs.progress import Progress
from fastc3po.runs.request import Parent, Request, read_request, require_effect, resolve
from fastc3po.runs.side_by_side import Training, train_alone, train_side_by_side
from fastc3po.runs.signals import StopRequest
from fastc3po.runs.stored import Run
from fastc3po.runs.trainer import Callback, Trainer
from fastc3po.state import State
from fastc3po.worlds.tasks import AnyTask, TaskArgument

Place = str | PathLike[str]


@overload
def train(task: TaskArgument | None = None, *, seeds: None = None, **options: Any) -> Run: ...
@overload
def train(
    task: TaskArgument | None = None, *, seeds: Iterable[int] | str, **options: Any
) -> list[Run]: ...
def train(
    task: TaskArgument | None = None,
    *,
    seeds: Iterable[int] | str | None = None,
    out: Place | None = None,
    config: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> Run | list[Run]:
    """Train on `task` into the new run folder `out`.

    `task` is a name, a task file, a `Task`, a Gymnasium id, or a function that makes a Gymnasium
    environment. `settings` are the flags of `fastc3po train`, and override the TOML file `config`.
    With `seeds`, it trains a run for each, side by side in `out`/seed-N, and gives a list.
    `callback` is given each iteration's metrics, with the run's seed.
    """
    task, given, _ = request = read_request(task, config, settings)
    if seeds is None:
        name = f"seed{given.get('seed', Settings.seed)}"
        return train_alone(plan_training(request, _folder(out, task, name), progress, callback))

    if settings.get("seed") is not None:
        raise InputError("Give --seed or --seeds, not both.")
    parent = _folder(out, task, "seeds")
    if RunFolder(parent).record.exists():
        raise InputError(f"{parent} is a run. Give the seeds a folder of their own.")
    folders = {seed: parent / f"seed-{seed}" for seed in read_seeds("seeds", seeds)}
    results = train_side_by_side(
        [
            plan_training(
                request._replace(given=given | {"seed": seed}), folder, progress, callback, True
            )
            for seed, folder in folders.items()
        ]
    )
    _require_success(dict(zip(folders.values(), results, strict=True)))
    return [run for run in results if isinstance(run, Run)]


def resume(
    path: Place,
    steps: int | str | None = None,
    progress: bool = True,
    *,
    device: str | None = None,
    compile: str | None = None,
    task: TaskArgument | None = None,
    risk: Profile | str | None = None,
    algo: str | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue the run in the folder `path` from its checkpoint, to its end or to `steps` in all.

    A run stores no code, so give a `task`, `risk` or `algo` of your own again.
    """
    given = {"steps": steps, "device": device, "compile": compile, "risk": risk, "algo": algo}
    return train_alone(plan_resume(Path(path), read_named(given), task, progress, callback))


def plan_training(
    request: Request,
    path: Path,
    progress: bool,
    callback: Callback | None = None,
    in_company: bool = False,
) -> Training:
    task, given, _ = request
    group, device = join_group(resolve_device(given.get("device", Settings.device)))
    if in_company and group.size > 1:
        raise InputError("torchrun shares one run among its processes. Leave out --seeds.")
    parent = Parent(given["init"]) if given.get("init") else None
    settings, identity = resolve(task, given, parent, group.size, device)
    folder = RunFolder(group.poll(path)[0])
    folder.require_vacant(format_config(task, settings))
    require_effect(request, settings)
    if parent:
        parent.require_fit(task, settings)

    def turns(stop: StopRequest) -> Generator[None, None, Run]:
        display = Progress(
            settings.total_steps, progress and group.leads, label=path.name * in_company
        )
        with ExitStack() as resources:
            trainer = Trainer(
                task, settings, identity, folder, group, device, display, resources, callback
            )
            trainer.learner.adopt(parent.networks if parent else {})
            yield from trainer.start(stop)
        group.poll(None)  # the leader has written everything
        return Run(folder.path)._with_code(task, settings.risk)

    return Training(device, turns)


def plan_resume(
    path: Path,
    changes: dict[str, Any],
    given_task: TaskArgument | None,
    progress: bool,
    callback: Callback | None = None,
    in_company: bool = False,
) -> Training:
    first = Run(path)
    group, device = join_group(resolve_device(changes.get("device", first._settings.device)))
    shown, folder = progress and group.leads, RunFolder(first.path)

    def turns(stop: StopRequest) -> Generator[None, None, Run]:
        with ExitStack() as resources:
            if group.leads:
                resources.enter_context(folder.locked())
            group.poll(None)
            run = Run(path)  # as the last writer left it
            settings = dataclasses.replace(run._settings, **changes)
            saved = run._read_state()
            step = int(saved["step"]) if saved else 0
            if settings.total_steps < step and settings.steps < run._settings.steps:
                raise InputError(f"The run is already at step {step:,}. --steps is the new total.")
            if run._settings.steps <= step and settings.steps <= step:
                if shown:
                    print(
                        f"{run.path} is finished, at step {step}. Extend it with a larger --steps."
                    )
                return (
                    run
                    if given_task is None
                    else run._with_code(_same_task(run, given_task), settings.risk)
                )

            task = _same_task(run, given_task)
            _require_same_method(run, settings)
            require_consistent(task, settings)
            require_shareable(settings, group.size)
            display = Progress(settings.total_steps, shown, label=path.name * in_company)
            trainer = Trainer(
                task, settings, run._identity, folder, group, device, display, resources, callback
            )
            if saved is None:
                trainer.learner.adopt(_first_networks(run))
            else:  # Before format 3, the schedule followed the stored total.
                left = share_remaining(run._settings, step)
                saved.setdefault("schedule_left", torch.tensor(left, dtype=torch.float64))
            if shown:
                print(f"resuming from step {step}", flush=True)
            yield from trainer.resume(saved, stop)
        group.poll(None)
        return Run(path)._with_code(task, settings.risk)

    return Training(device, turns)


def _require_success(results: dict[Path, Run | Exception]) -> None:
    failures = {path: each for path, each in results.items() if isinstance(each, Exception)}
    if not failures:
        return
    first = next(iter(failures.values()))
    if len(failures) == len(results) and len(set(map(str, failures.values()))) == 1:
        raise first  # no seed's own doing
    lines = (f"{path}: {error}" for path, error in failures.items())
    heading = f"{len(failures)} of {len(results)} runs failed, and the rest are finished."
    raise TrainingError("\n".join([heading, *lines])) from first


def _same_task(run: Run, given: TaskArgument | None) -> AnyTask:
    if not run._is_own(task := run._fitting_task(given)):
        raise InputError(
            f"Resuming needs the run's own task, {run._stored_task.name}, with any functions "
            "that it had. To move to another, start a new run with --init."
        )
    return task


def _require_same_method(run: Run, settings: Settings) -> None:
    for name in ("risk", "algo"):
        if str(getattr(settings, name)) != str(stored := getattr(run._settings, name)):
            raise InputError(f"The run's {name} is {stored}, and resuming keeps it.")
    for key, fingerprint in method_code(settings).items():
        if not run._has_code({key: fingerprint}):
            raise InputError(
                f"This {key.removeprefix('code.')} is not the code that the run began with, and "
                "resuming keeps it. Undo that edit, or start a new run with --init."
            )


def _first_networks(run: Run) -> State:
    """For a run that was stopped before its first checkpoint."""
    if not run._settings.init:
        return {}
    parent = Parent(run._settings.init)
    if not run._is_format_1 and not parent.facts.items() <= run._identity.facts.items():
        raise InputError(f"{parent.run.path} has changed since this run began from it. Train anew.")
    return parent.networks


def _folder(out: Place | None, task: AnyTask, kind: str) -> Path:
    if out is not None:
        return Path(out).expanduser()
    name = re.sub(r"[^\w-]+", "_", task.name)[:60]
    return Path("runs") / f"{name}-{kind}-{datetime.now():%Y%m%d-%H%M%S}"
