"""This module holds the training loop. Start reading at `Trainer.train`."""

import dataclasses
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import torch

from fastc3po.config.settings import Settings
from fastc3po.devices import describe_device, free_memory, is_out_of_memory
from fastc3po.distributed import ProcessGroup
from fastc3po.errors import (
    FALLBACK_NOTICE,
    CompilationError,
    InputError,
    Interrupted,
    OnFailure,
    TrainingError,
)
from fastc3po.evaluation.evaluator import Evaluator, named_costs
from fastc3po.evaluation.summary import Evaluation, summarise
from fastc3po.export.write import require_exportable
from fastc3po.learning.agent import Agent, new_policy
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.compile.choice import check_kernels, choose_compilation, choose_kernels
from fastc3po.learning.context import LogRow
from fastc3po.learning.iteration import Iteration, learner_bytes
from fastc3po.learning.storage.replay import ReplayBuffer
from fastc3po.logs.metrics import MetricsLog, tensorboard_writer
from fastc3po.logs.terminal import StatusLine, announcement
from fastc3po.logs.weights_and_biases import WandbLog, require_wandb
from fastc3po.models.policy import Policy
from fastc3po.progress import Progress
from fastc3po.resolve.identity import Identity
from fastc3po.risk.limits import Limit, violation
from fastc3po.runs.store.checkpoint import read_checkpoint, write_checkpoint
from fastc3po.runs.store.folder import RunFolder
from fastc3po.runs.store.replay_files import ReplayFiles
from fastc3po.runs.store.stored import UNDEPLOYED, command_for
from fastc3po.runs.training.deployment import Deployer
from fastc3po.safety.candidates import Candidate, acting_as
from fastc3po.safety.certify import block_size
from fastc3po.signals import StopRequest
from fastc3po.state import State, nest, section
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.training_task import TrainingTask

Callback = Callable[[LogRow], object]

_CHECKPOINTS = 10  # in a run
_CHECKPOINT_SECONDS = 300


class Plan(NamedTuple):
    """Says what to train and where. Everything in it has been checked."""

    task: TrainingTask
    task_source: str  # MODULE:NAME, where the task was given so
    settings: Settings
    identity: Identity
    owner: str  # the digest that each of the run's files carries
    folder: RunFolder
    group: ProcessGroup
    device: torch.device


class Trainer:
    """Trains one run, and then selects and certifies its policy if it has a limit.

    Making one opens its worlds, which `resources` closes, and writes nothing. Among several
    processes, only the main one writes and prints.
    """

    def __init__(
        self,
        plan: Plan,
        stop: StopRequest,
        display: Progress,
        callback: Callback | None,
        resources: ExitStack,
    ) -> None:
        task, settings, device, group = plan.task, plan.settings, plan.device, plan.group
        self._plan, self._settings, self._folder = plan, settings, plan.folder
        self._stop, self._callback, self._resources = stop, callback, resources
        compilation = choose_compilation(task, settings, device, group.size)
        if settings.compile == "auto":
            compilation = dataclasses.replace(compilation, on_failure=self._warn_of_fallback)
        kernels = choose_kernels(device, settings.worlds)
        _require_extras(plan)

        on_failed_capture = compilation.on_failure if compilation.captured_steps else None
        worlds = resources.enter_context(closing(_open_worlds(plan, on_failed_capture)))
        self._evaluator = resources.enter_context(closing(_open_evaluator(plan)))
        self.agent = Agent(task, settings, device, compilation, group)
        self.iteration = Iteration(task, worlds, self.agent)
        self._deployer = Deployer(self._evaluator, self.iteration, plan.folder, plan.owner)
        self._replay_files = [
            ReplayFiles(buffer, plan.folder.replay / name, plan.owner)
            for name, buffer in self.agent.members(ReplayBuffer).items()
        ]
        # The run's record says with what it was trained.
        self.facts: dict[str, Any] = {
            "engine": settings.engine,
            "physics_revision": task.physics_revision(settings.engine),
            "device": describe_device(device),
            "kernels": kernels,
            "path": str(self.agent.context.compilation),
            "processes": group.size,
        }
        self._display, self._status = resources.enter_context(display), StatusLine(settings)
        self._log: MetricsLog | None = None  # Only the main process has one.
        self._wandb: WandbLog | None = None
        self._unrecorded_fallbacks: list[str] = []
        self._saved_step: int | None = None
        self._saved_time = time.monotonic()

    def train(self) -> None:
        """Train to the end."""
        while not self.iteration.finished:
            self.stop_if_asked()
            self.iteration.collect_and_update()
            self.log_and_save()
        self.deploy()

    def begin(self, saved: State | None) -> None:
        """Start the worlds, or restore the checkpoint `saved`, and open the logs."""
        plan, folder, settings = self._plan, self._folder, self._settings
        self._display.say(announcement(plan.task, self.agent, self.facts, folder.path))
        if plan.group.is_main and (warning := self._deployer.why_uncertifiable()):
            print(f"Warning, in {folder.path}: {warning}", file=sys.stderr)
        if needed := self._deployer.episodes_needed():
            self._display.say(needed)
        if self.facts["kernels"].startswith("triton"):
            check_kernels(plan.device)
        if saved is None:
            self.iteration.start()
        else:
            self._restore(saved)
        if plan.group.is_main:
            folder.require_unmoved()
            board = folder.tensorboard if settings.tensorboard else None
            log = MetricsLog(folder.metrics, self.iteration.step, board)
            self._log = self._resources.enter_context(closing(log))
        if not self.iteration.finished:
            self._save()
        if self._log and settings.wandb:
            tracker = WandbLog(folder.path, folder.wandb_id, settings, plan.identity)
            self._wandb = self._resources.enter_context(tracker)

    def stop_if_asked(self) -> None:
        """Save and stop after Ctrl-C or SIGTERM. Also save if the last checkpoint is old."""
        overdue = time.monotonic() - self._saved_time > _CHECKPOINT_SECONDS
        # Clocks and signals differ between processes, and all must act alike.
        number, overdue = max(self._plan.group.all_gather_object((self._stop.signal, overdue)))
        if number or overdue:
            self._save()
        if number:
            raise _interruption(number)

    def log_and_save(self) -> None:
        """Wait for the iteration, evaluate if that is due, log its metrics, and perhaps save."""
        iteration, settings, before = self.iteration, self._settings, self.iteration.step
        metrics = iteration.read_metrics() | self._deployer.evaluate_if_due(before)
        if self._log:
            every = settings.eval_every
            if every and (iteration.step // every > before // every or iteration.finished):
                metrics |= self._evaluate()
            self._folder.require_unmoved()
            self._log.append(metrics)
            if self._wandb:
                self._wandb.append(metrics)
            while self._unrecorded_fallbacks:
                self._folder.note_fallback(self._unrecorded_fallbacks.pop(0))
        self._display.update(iteration.step, self._status.after(metrics))
        next_step = 2 * iteration.step - before
        is_due = next_step - (self._saved_step or 0) > settings.steps / _CHECKPOINTS
        if is_due or iteration.finished:
            self._save()
        if self._callback and self._log:
            self._callback(metrics | {"seed": settings.seed})

    def deploy(self) -> None:
        """Select and certify a policy. Until that is done, the checkpoint says that it is not."""
        if not self._log or not self._deployer.claims():
            return
        played_before = self._evaluator.played

        def on_progress(played: float) -> None:
            if self._stop.signal:
                raise _interruption(self._stop.signal)
            self._display.update(played - played_before)

        self._display.say("Choosing how the policy will act, and certifying it.")
        self._display.restart(None, "episodes")
        self._evaluator.on_progress = on_progress
        certificate = self._deployer.deploy()
        if certificate and self._wandb:
            self._wandb.conclude(certificate.summary)
        self._folder.require_unmoved()
        state = read_checkpoint(self._folder.checkpoint)[0]
        state = {k: x for k, x in state.items() if not k.startswith((UNDEPLOYED, "checked."))}
        write_checkpoint(self._folder.checkpoint, state, self._plan.owner)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Add to any failure which checkpoint is intact, and the command that continues from it."""
        plan, path = self._plan, self._folder.path
        source, settings = plan.task_source, plan.settings
        command = command_for("resume", path, plan.task, source, settings, needs_algo=True)
        try:
            yield
        except KeyboardInterrupt as stop:
            number = stop.signal if isinstance(stop, Interrupted) else signal.SIGINT
            cause = str(stop) or "Stopped at once."
            raise Interrupted(
                f"{cause} {self._what_is_saved()} Continue with: {command}", number
            ) from None
        except (InputError, TrainingError) as error:
            if isinstance(error, InputError) and self._log is None:
                raise
            raise TrainingError(f"{error} {self._what_is_saved()}") from None
        except OSError as error:
            raise TrainingError(
                f"Training in {path} failed: {error}. {self._what_is_saved()} "
                f"Once that is fixed, continue with: {command}"
            ) from error
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"Training in {path} ran out of memory on {self.facts['device']}. "
                f"{self._what_is_saved()} Once more is free, continue with: {command}"
            ) from error

    def _save(self) -> None:
        is_finished = self.iteration.finished
        state = self.iteration.state() | self._deployer.periodic.state()
        if is_finished and self._deployer.claims():
            state[UNDEPLOYED] = torch.tensor(True)
        if self._log:
            self._folder.require_unmoved()
        if not is_finished:
            for files in self._replay_files:
                files.add()
        if self._log:
            self._log.sync()
            keep_policy(self._plan, self.agent.policy, self.iteration.step)
            write_checkpoint(self._folder.checkpoint, state, self._plan.owner)
            for files in self._replay_files:
                files.prune(is_finished)
        self._saved_step, self._saved_time = self.iteration.step, time.monotonic()

    def _restore(self, saved: State) -> None:
        why_restart, revision = None, self._folder.read_record()["physics_revision"]
        if not section(saved, "worlds"):
            why_restart = "The environment's state cannot be saved"
        elif revision != (today := self.facts["physics_revision"]):
            why_restart = f"Physics went from revision {revision} to {today}"
        try:
            self.iteration.restore(saved, keep_worlds=why_restart is None)
            self._deployer.periodic.restore(saved)
        except (KeyError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{self._folder.checkpoint} does not fit {self._folder.config.name}. "
                "Undo any edit to that file."
            ) from error
        self._saved_step = self.iteration.step
        if self.iteration.finished:  # Only selection and certification are left.
            return
        if why_restart:
            self._display.say(f"{why_restart}: the learner is kept, and the worlds restart.")
        are_whole = [files.load() for files in self._replay_files]
        if not all(are_whole):
            self._display.say("The folder does not hold the whole replay buffer, so it fills anew.")

    def _evaluate(self) -> LogRow:
        """Play the deterministic policy, as `--eval-every` asks."""
        policy, settings, step = self.agent.policy, self._settings, self.iteration.step
        with acting_as(policy, Candidate.of(policy)):
            episodes = self._evaluator.play(policy, settings.eval_episodes, seed=0)
        evaluation = summarise(episodes, self._plan.task, settings, settings.limits, {})
        self._folder.require_unmoved()
        keep_policy(self._plan, policy, step, evaluation)
        summary = evaluation.summary
        metrics = {f"eval_{name}": summary[name]["mean"] for name in ("return", "cost", "outcome")}
        self._display.say(
            f"Step {step:,}, deterministic: return {metrics['eval_return']:.2f}, "
            f"cost {metrics['eval_cost']:.2f}, outcome {metrics['eval_outcome']:.2f}"
        )
        tail = summary["outcome"]["cvar05"]
        return metrics | {"eval_outcome_cvar05": tail, "eval_objective": summary["objective"]}

    def _warn_of_fallback(self, error: CompilationError) -> None:
        """Warn that a part runs eagerly, from every process and even with progress hidden."""
        print(
            f"Warning, in {self._folder.path}: {error.finding} {FALLBACK_NOTICE} "
            "Report this with the output of fastc3po doctor.",
            file=sys.stderr,
        )
        self._unrecorded_fallbacks.append(error.finding)

    def _what_is_saved(self) -> str:
        if self._saved_step is None:
            return "The run has no new checkpoint."
        return f"The checkpoint at step {self._saved_step:,} is intact."


def keep_policy(plan: Plan, policy: Policy, step: int, scored: Evaluation | None = None) -> None:
    """Store `policy` if `--keep` asks for all, or for the best and it has `scored` best so far."""
    settings, state = plan.settings, nest(policy=policy.state_dict(), step=torch.tensor(step))
    if settings.keep == "all":
        write_checkpoint(plan.folder.policy(step), state, plan.owner)
    if not scored or settings.keep == "last":
        return
    # Rank it as a run's selection does: by least constraint violation, and then by its J.
    excess = 0.0
    if find_algorithm(settings.algo).constrained:
        costs = (named_costs(scored.episodes, plan.task, each.name) for each in settings.limits)
        excess = violation(settings.limits, [*map(Limit.estimate, settings.limits, costs)])
    merit = [-excess, scored.summary["objective"]]
    best = plan.folder.policy("best")
    if not best.exists() or merit > read_checkpoint(best, ("merit",))[0]["merit"].tolist():
        state["merit"] = torch.tensor(merit, dtype=torch.float64)
        write_checkpoint(best, state, plan.owner)


def _require_extras(plan: Plan) -> None:
    """Fail now, and not after training, if a log cannot be opened or the policy not exported."""
    settings, algorithm = plan.settings, find_algorithm(plan.settings.algo)
    if settings.tensorboard:
        tensorboard_writer()
    if settings.wandb:
        require_wandb()
    if settings.has_own_algorithm and algorithm.shapes_policy:
        require_exportable(new_policy(plan.task.spaces, settings, algorithm), settings.algo)


def _open_worlds(plan: Plan, on_failed_capture: OnFailure | None) -> TrainingWorlds:
    """Open this process's share of the worlds, once it is clear that the learner fits too."""
    task, settings, processes = plan.task, plan.settings, plan.group.size
    learner = find_algorithm(settings.algo).learner
    learner.require_room(task.spaces, settings, processes * free_memory(plan.device))
    count, needed = settings.worlds // processes, learner_bytes(task, settings) // processes
    return task.open_on(settings.engine, count, plan.device, needed, on_failed_capture)


def _open_evaluator(plan: Plan) -> Evaluator:
    task, settings = plan.task, plan.settings
    usual = block_size(task, settings.engine, plan.device.type)
    if settings.eval_every:
        usual = max(usual, settings.eval_episodes)
    worlds = settings.worlds // plan.group.size
    return Evaluator(task, settings.engine, plan.device, usual, worlds, settings.compile != "off")


def _interruption(number: int) -> Interrupted:
    return Interrupted(f"Stopped by {signal.Signals(number).name}.", number)
