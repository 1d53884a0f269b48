"""`train`: check everything, then iterate, log and save."""

import re
from collections import Counter, deque
from datetime import datetime
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import fastc3po_envs
from fastc3po import engines
from fastc3po.checkpoint import write_checkpoint
from fastc3po.config import format_config, read_config
from fastc3po.devices import describe_device, resolve_device
from fastc3po.errors import InputError
from fastc3po.folder import RunFolder
from fastc3po.learner import Learner
from fastc3po.metrics import Metrics
from fastc3po.progress import Progress
from fastc3po.run import Run
from fastc3po.settings import DEFAULT_WORLDS, Settings, read_settings
from fastc3po.trainer import Trainer, learner_bytes
from fastc3po_envs import Task
from fastc3po_kernels import resolve_backend

_CHECKPOINTS = 10


def train(
    task: str | PathLike[str] | Task | None = None,
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train on `task` (a name, a task file or a `Task`) into the new run folder `out`.

    `settings` are the flags of `fastc3po train`, and override those in the TOML file `config`.
    """
    task, chosen, device = _resolve(task, config, settings)
    folder = RunFolder(_default_folder(task, chosen) if out is None else Path(out).expanduser())
    folder.require_vacant()
    kernels = resolve_backend("auto", device)
    sizes = task.observation_size, task.action_size
    total = chosen.iterations * chosen.batch_steps
    with (
        engines.open_simulator(
            task, chosen.engine, chosen.worlds, device, learner_bytes(*sizes, chosen)
        ) as env,
        Progress(total, progress) as display,
    ):
        display.say(
            f"Training {task.name} with {chosen.algo}, risk {chosen.risk}, penalty "
            f"{chosen.penalty:g}: {total:,} steps in windows of {chosen.worlds:,} × {chosen.window}"
            f"\nDevice {describe_device(device)}, engine {chosen.engine}, kernels {kernels}, "
            f"folder {folder.path}\nCompiling the simulator; later runs reuse the result."
        )
        trainer = Trainer(env, Learner(*sizes, chosen, device), chosen, task.episode_steps)
        line = _StatusLine()
        while trainer.iteration < chosen.iterations:
            metrics = trainer.iterate()
            if trainer.iteration == 1:  # a run that cannot start leaves nothing in the way
                folder.create(format_config(task, chosen), describe_device(device), kernels)
            folder.log(metrics)
            if _checkpoint_due(trainer.iteration, chosen.iterations):
                write_checkpoint(folder.checkpoint, trainer.state())
            display.update(trainer.step, line.after(metrics))
    run = Run(folder.path)
    run._task = task  # with its Python functions, which the folder lacks
    return run


def _resolve(
    task: str | PathLike[str] | Task | None,
    config: str | PathLike[str] | None,
    overrides: dict[str, Any],
) -> tuple[Task, Settings, torch.device]:
    file = None if config is None else read_config(Path(config).expanduser())
    given = (file.settings if file else {}) | read_settings(overrides)
    if task is not None:
        task = fastc3po_envs.load_task(task)
    elif file:
        task = file.complete_task()
    else:
        raise InputError("Name a task, as in: fastc3po train PointGoal1")
    device = resolve_device(given.get("device", Settings.device))
    given.setdefault("worlds", DEFAULT_WORLDS[device.type])
    return task, Settings(**given), device


def _default_folder(task: Task, settings: Settings) -> Path:
    name = re.sub(r"[^\w-]+", "_", task.name)[:60]
    return Path("runs") / f"{name}-seed{settings.seed}-{datetime.now():%Y%m%d-%H%M%S}"


def _checkpoint_due(iteration: int, iterations: int) -> bool:
    return iteration in (1, iterations) or iteration % max(1, iterations // _CHECKPOINTS) == 0


class _StatusLine:
    """Return and cost over the last few iterations, and the simulator's faults so far."""

    def __init__(self) -> None:
        self._recent: deque[Metrics] = deque(maxlen=5)
        self._faults: Counter[str] = Counter()

    def after(self, metrics: Metrics) -> str:
        self._recent.append(metrics)
        for fault in ("diverged", "dropped_contacts"):
            self._faults[fault.replace("_", " ")] += int(metrics[fault])
        reward = fmean(row["return_estimate"] for row in self._recent)
        cost = fmean(row["cost_estimate"] for row in self._recent)
        faults = "".join(f"  {name} {count:,}" for name, count in self._faults.items() if count)
        return f"return {reward:.1f}  cost {cost:.1f} (sampled, estimated){faults}"
