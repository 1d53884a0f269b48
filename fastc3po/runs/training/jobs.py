"""This module prepares a new run, or a stored one, for the `Trainer`."""

import dataclasses
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fastc3po import migrations
from fastc3po.config.settings import Settings
from fastc3po.devices import at_most_threads, on_stream, own_stream
from fastc3po.distributed import ProcessGroup, join_group
from fastc3po.errors import InputError
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.compile.choice import choose_training_device
from fastc3po.progress import Progress
from fastc3po.resolve.checks import require_consistent, require_effect, require_shareable
from fastc3po.resolve.config_file import format_config
from fastc3po.resolve.fingerprints import UNCOMPARED_CODE, method_code, task_code
from fastc3po.resolve.identity import resolve
from fastc3po.resolve.request import Request
from fastc3po.runs.fine_tuning import Parent
from fastc3po.runs.run import Run
from fastc3po.runs.store.folder import RunFolder
from fastc3po.runs.store.stored import StoredRun
from fastc3po.runs.training.trainer import Callback, Plan, Trainer
from fastc3po.signals import StopRequest
from fastc3po.state import State
from fastc3po.worlds.tasks import TaskArgument, source_of
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.process import allowed_threads


class Reporting(NamedTuple):
    """Says how a run reports on its training."""

    progress: bool = True
    callback: Callback | None = None
    side_by_side: bool = False  # whether it shares the terminal, and so labels its lines


class Job(ABC):
    """Represents a run whose request has been validated, and which has written nothing yet."""

    group: ProcessGroup
    device: torch.device
    plan: Plan | None = None  # once it is known that there is something to train

    def __init__(self, path: Path, reporting: Reporting) -> None:
        self.path, self._reporting = path, reporting

    def run(self) -> Run:
        """Train it to its end."""
        with (
            StopRequest() as stop,
            at_most_threads(allowed_threads()),
            on_stream(own_stream(self.device)),
            self.open(stop) as trainer,
        ):
            if trainer:
                trainer.train()
        return self.result()

    @abstractmethod
    def open(self, stop: StopRequest) -> AbstractContextManager[Trainer | None]:
        """Lock the folder, and yield a trainer that is ready, or None if the run is finished."""

    def result(self) -> Run:
        """Open the finished run, with any of the user's code that its folder cannot hold."""
        self.group.barrier()  # The main process has written everything.
        run = Run(self.path)
        if self.plan:
            settings = self.plan.settings
            run.stored.with_code(self.plan.task, settings.risk, find_algorithm(settings.algo))
        return run

    def _join_group(self, device: torch.device, advice: str) -> None:
        self.group, self.device = join_group(device)
        if self._reporting.side_by_side and self.group.size > 1:
            raise InputError(f"torchrun shares one run among its processes. {advice}")

    def _trainer(self, plan: Plan, stop: StopRequest, resources: ExitStack) -> Trainer:
        progress, callback, side_by_side = self._reporting
        label = self.path.name if side_by_side else ""
        display = Progress(plan.settings.total_steps, progress and self.group.is_main, label=label)
        return Trainer(plan, stop, display, callback, resources)


class NewRun(Job):
    """Trains a `request` into the vacant folder `path`."""

    plan: Plan

    def __init__(self, request: Request, path: Path, reporting: Reporting) -> None:
        super().__init__(path, reporting)
        task, given = request.task, request.given
        name, engine = given.get("device", Settings.device), given.get("engine", Settings.engine)
        device = choose_training_device(name, task, engine, given.get("worlds", 0))
        self._join_group(device, "Leave out --seeds.")
        parent = Parent(given["init"]) if given.get("init") else None
        settings, identity = resolve(task, given, parent, self.group.size, self.device)
        # A default name holds the time, which may differ between processes.
        self.path = self.group.all_gather_object(path)[0]
        folder = RunFolder(self.path)
        folder.require_vacant(format_config(task, settings))
        require_effect(request, settings)
        self._networks = parent.networks_for(task, settings) if parent else {}
        self._sweep_values = request.sweep_values
        source, owner = request.task_source, identity.digest
        self.plan = Plan(task, source, settings, identity, owner, folder, self.group, self.device)

    @contextmanager
    def open(self, stop: StopRequest) -> Iterator[Trainer]:
        with ExitStack() as resources:
            trainer = self._trainer(self.plan, stop, resources)
            trainer.agent.adopt(self._networks)
            self.group.barrier()  # so that no process is still checking that the folder is vacant
            if self.group.is_main:
                resources.enter_context(self.plan.folder.locked())
                self._create_folder(trainer)
            with trainer.explaining_failures():
                trainer.begin(None)
                yield trainer

    def _create_folder(self, trainer: Trainer) -> None:
        plan = self.plan
        facts = {"identity": plan.identity.facts} | trainer.facts
        if plan.task.records_spaces:
            facts["spaces"] = dataclasses.asdict(plan.task.spaces)
        if plan.task_source:
            facts["task_source"] = plan.task_source
        if self._sweep_values:
            facts["sweep_values"] = self._sweep_values
        config = format_config(plan.task, plan.settings)
        plan.folder.require_vacant(config)
        plan.folder.create(config, facts)


class ResumedRun(Job):
    """Continues the run in `path`, with `changes` to its settings and perhaps its `task` again."""

    def __init__(
        self, path: Path, changes: dict[str, Any], task: TaskArgument | None, reporting: Reporting
    ) -> None:
        super().__init__(path, reporting)
        self._changes, self._given_task, stored = changes, task, StoredRun(path)
        settings = dataclasses.replace(stored.settings, **changes)
        name, engine = settings.device, settings.engine
        device = choose_training_device(name, stored.task, engine, settings.worlds)
        self._join_group(device, "Name one seed's folder.")
        self._folder = RunFolder(stored.path)

    @contextmanager
    def open(self, stop: StopRequest) -> Iterator[Trainer | None]:
        with ExitStack() as resources:
            if self.group.is_main:
                resources.enter_context(self._folder.locked())
            self.group.barrier()
            run = StoredRun(self.path)  # as the last writer left it
            settings, saved = dataclasses.replace(run.settings, **self._changes), run.read_state()
            step = int(saved["step"]) if saved else 0
            if settings.total_steps < step and settings.steps < run.settings.steps:
                raise InputError(f"The run is already at step {step:,}. --steps is the new total.")
            if run.finished and settings.steps <= step:
                self._say(
                    f"{run.path} is finished, at step {step}. Extend it with a larger --steps."
                )
                yield None
                return

            self.plan = plan = self._checked_plan(run, settings)
            record = self._record_with_code(run, plan)
            trainer = self._trainer(plan, stop, resources)
            if saved is None:
                trainer.agent.adopt(_first_networks(run, plan.task))
            else:
                saved = migrations.upgrade_checkpoint(saved, run.settings, trainer.agent.state())
            self._say(f"resuming from step {step}")
            with trainer.explaining_failures():
                trainer.begin(saved)
                if self.group.is_main:
                    config = format_config(plan.task, settings)
                    self._folder.note_resume(config, record, trainer.facts | {"step": step})
                yield trainer

    def result(self) -> Run:
        run = super().result()
        if not self.plan and self._given_task is not None:
            risk = self._changes.get("risk", run.stored.settings.risk)
            run.stored.with_code(self._own_task(run.stored), risk)
        return run

    def _checked_plan(self, run: StoredRun, settings: Settings) -> Plan:
        task = self._own_task(run)
        run.require_method(settings)
        require_consistent(task, settings)
        require_shareable(settings, self.group.size)
        source, identity, owner = source_of(self._given_task), run.identity, run.owner
        return Plan(task, source, settings, identity, owner, self._folder, self.group, self.device)

    def _own_task(self, run: StoredRun) -> TrainingTask:
        task = run.fitting_task(self._given_task)
        if not run.is_own(task):
            raise InputError(
                f"Resuming needs the run's own task, {run.task.name}, with any code "
                "as it was. To move to another, start a new run with --init."
            )
        return task

    def _record_with_code(self, run: StoredRun, plan: Plan) -> dict[str, Any]:
        """Return the run's record, with fingerprints by which the next edit will be noticed."""
        code = task_code(plan.task) | method_code(plan.settings)
        if not run.knows_only_names(code):
            return run.record
        if self.group.is_main:
            print(f"Warning, in {run.path}: {UNCOMPARED_CODE}", file=sys.stderr)
        return run.record | {"code": code}

    def _say(self, text: str) -> None:
        if self._reporting.progress and self.group.is_main:
            print(text, flush=True)


def _first_networks(run: StoredRun, task: TrainingTask) -> State:
    """Return the networks of a run that was stopped before its first checkpoint."""
    if not run.settings.init:
        return {}
    parent, facts = Parent(run.settings.init), run.identity.facts
    is_same = parent.facts["init.content"] == facts["init.content"]
    if not (is_same or migrations.knows_parent_by_path(facts, run.settings.init)):
        raise InputError(f"{parent.run.path} has changed since this run began from it. Train anew.")
    return parent.networks_for(task, run.settings)
