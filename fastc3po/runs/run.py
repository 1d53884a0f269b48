"""A stored run, and what a user can do with it."""

import os
import warnings
from contextlib import closing
from os import PathLike
from pathlib import Path

import torch

from fastc3po.config.readers import choice, whole
from fastc3po.config.settings import GYM_ENGINE, MAX_EPISODES, read_device, read_seed
from fastc3po.devices import resolve_device
from fastc3po.errors import InputError
from fastc3po.learning.algorithm import Algorithm
from fastc3po.models.policy import Policy
from fastc3po.runs.evaluation.export import to_onnx
from fastc3po.runs.evaluation.play import batch_size, play
from fastc3po.runs.evaluation.scores import Scores, keep_scores, kept_scores, scores_of
from fastc3po.runs.evaluation.summary import Evaluation, format_csv, summarise
from fastc3po.runs.identity.facts import task_facts
from fastc3po.runs.identity.fingerprints import task_code
from fastc3po.runs.store.files import write_atomically
from fastc3po.runs.store.outputs import EPISODES, MODEL, require_output
from fastc3po.runs.store.stored import StoredRun
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.tasks import TaskArgument
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.process import allowed_threads
from fastc3po_envs.worlds import AUTO


class Run:
    """The run in the folder `path`. Opening it runs no code from it.

    A policy with a user's own actor or wrapper needs that `algo` again.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.stored = StoredRun(path)
        self.path = self.stored.path

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def finished(self) -> bool:
        """Whether the last checkpoint has reached the run's `steps`."""
        state = self.stored.read_state(("step",))
        return state is not None and int(state["step"]) >= self.stored.settings.steps

    def evaluate(
        self,
        episodes: int = 1000,
        *,
        engine: str | None = None,
        task: TaskArgument | None = None,
        algo: Algorithm | str | None = None,
        sample: bool = False,
        untrained: bool = False,
        checkpoint: str | int = "last",
        seed: int = 0,
        device: str = "auto",
        episodes_out: str | PathLike[str] | None = None,
        progress: bool = True,
    ) -> Evaluation:
        """Play whole episodes. The arguments are `fastc3po eval`'s.

        No report can play a run that needs a user's code, so its largest evaluation is kept.
        """
        run = self.stored
        episodes, seed = whole(1, MAX_EPISODES)("episodes", episodes), read_seed("seed", seed)
        run.use_algorithm(algo)
        task, device = run.fitting_task(task), read_device("device", device)
        is_own = run.is_own(task)
        engine = self._engine_for(task, engine, episodes, device)
        table = None if episodes_out is None else Path(episodes_out).expanduser()
        if table:
            require_output(table, EPISODES)
        policy, step = (run.new_policy(), 0) if untrained else run.read_policy(checkpoint)
        with closing(self._open(task, engine, episodes, device)) as env:
            sums = play(env, policy.to(env.device), task, episodes, seed, sample, progress)
        context = {
            "step": step,
            "engine": engine,
            "device": env.device.type,
            "seed": seed,
            "sampled": bool(sample),
        }
        evaluation = summarise(sums, task, run.settings, context)
        if table:
            write_atomically(table, format_csv(evaluation).encode())
        standard = engine == run.settings.engine and not (seed or sample or untrained)
        needs_code = run.policy_needs_code or task_code(task)
        if standard and checkpoint == "last" and needs_code and is_own:
            kept = kept_scores(run)
            if (not kept or len(kept.returns) <= episodes) and os.access(self.path, os.W_OK):
                keep_scores(run, evaluation)
        return evaluation

    def export(
        self,
        out: str | PathLike[str],
        checkpoint: str | int = "last",
        *,
        algo: Algorithm | str | None = None,
    ) -> None:
        """Write an ONNX model from raw float32 `obs` [N, D] to the deterministic `action`."""
        path = Path(out).expanduser()
        require_output(path, MODEL)
        self.stored.use_algorithm(algo)
        write_atomically(path, to_onnx(self.stored.read_policy(checkpoint)[0]))

    def _engine_for(self, task: TrainingTask, given: str | None, episodes: int, device: str) -> str:
        own = engine if (engine := self.stored.settings.engine) in task.engines else AUTO
        possible = (AUTO, *task.engines, *task.other_engines)
        engine = own if given is None else choice(possible)("engine", given)
        return task.engine_for(episodes, resolve_device(device)) if engine == AUTO else engine

    def _open(self, task: TrainingTask, engine: str, episodes: int, device: str) -> TrainingWorlds:
        run = self.stored
        if engine in task.other_engines:  # Each world is a process.
            if device == "cuda":
                raise InputError(f"{engine} runs on the CPU only. Leave out --device cuda.")
            return task.open_on(engine, min(episodes, allowed_threads()), torch.device("cpu"))
        if engine == run.settings.engine != GYM_ENGINE and run.physics_changed(task):
            warnings.warn(
                f"{self.path} was trained under physics revision {run.record['physics_revision']}, "
                f"and is evaluated under revision {task.physics_revision(engine)}.",
                stacklevel=3,
            )
        place = resolve_device(device)
        return task.open_on(engine, batch_size(task, episodes, run.settings.worlds, place), place)


def score(
    run: Run,
    episodes: int,
    device: str = "auto",
    keep: bool = True,
    other: TrainingTask | None = None,
) -> Scores:
    """The standard evaluation, on the run's own task or an `other`."""
    facts = task_facts(other) | task_code(other) if other else None
    evaluation = run.evaluate(episodes, device=device, task=other)
    if keep:
        keep_scores(run.stored, evaluation, facts)
    return scores_of(evaluation)


def load(
    path: str | PathLike[str],
    checkpoint: str | int = "last",
    *,
    algo: Algorithm | str | None = None,
) -> Policy:
    """The trained policy of the run in the folder `path`, on the CPU. Needs no JAX."""
    run = StoredRun(path)
    run.use_algorithm(algo)
    return run.read_policy(checkpoint)[0]
