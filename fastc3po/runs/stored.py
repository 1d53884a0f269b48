"""A stored run, and what can be done with it."""

import dataclasses
import os
import warnings
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Self

import tomli_w

import fastc3po_envs
from fastc3po.config.readers import choice, whole
from fastc3po.config.settings import MAX_EPISODES, OUTSIDE_ENGINE, Settings, read_device, read_seed
from fastc3po.devices import resolve_device
from fastc3po.errors import InputError
from fastc3po.models.policy import Policy
from fastc3po.risk import Profile
from fastc3po.runs.binding import is_same_code, stored_identity
from fastc3po.runs.checkpoint import content_digest, read_checkpoint
from fastc3po.runs.config_file import functions_of, read_config, read_toml
from fastc3po.runs.evaluation import Evaluation, batch_size, format_csv, play, summarise
from fastc3po.runs.export import to_onnx
from fastc3po.runs.files import write_atomically
from fastc3po.runs.fingerprints import task_code
from fastc3po.runs.folder import RunFolder, physics_revision
from fastc3po.runs.identity import Facts, digest_of, task_facts
from fastc3po.runs.outputs import EPISODES, MODEL, require_output
from fastc3po.runs.policies import policy_file
from fastc3po.runs.scores import Scores, read_scores, scores_of, write_scores
from fastc3po.state import State, section
from fastc3po.worlds import engines
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.protocol import Worlds
from fastc3po.worlds.spaces import Spaces
from fastc3po.worlds.tasks import AnyTask, TaskArgument, import_task, require_same_senses, spaces_of
from fastc3po_envs.process import allowed_threads
from fastc3po_envs.worlds import AUTO


class Run:
    """The run in the folder `path`. Opening it runs no code from it."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._folder = RunFolder(self.path.absolute())
        self._record = self._folder.read_record()
        self._config = read_config(self._folder.config)
        self._settings = Settings.of(self._config.settings)
        self._stored_task = self._config.task or self._config.complete_task()
        self._task: AnyTask | None = None
        self._spaces = self._read_spaces()
        self._identity = stored_identity(self._config, self._stored_task, self._record)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def finished(self) -> bool:
        """Whether the last checkpoint has reached the run's `steps`."""
        state = self._read_state(("step",))
        return state is not None and int(state["step"]) >= self._settings.steps

    def evaluate(
        self,
        episodes: int = 1000,
        *,
        engine: str | None = None,
        task: TaskArgument | None = None,
        sample: bool = False,
        untrained: bool = False,
        checkpoint: str | int = "last",
        seed: int = 0,
        device: str = "auto",
        episodes_out: str | PathLike[str] | None = None,
        progress: bool = True,
    ) -> Evaluation:
        """Play whole episodes. The arguments are `fastc3po eval`'s.

        No report can play a task that has Python functions, so its largest evaluation is kept.
        """
        episodes = whole(1, MAX_EPISODES)("episodes", episodes)
        seed = read_seed("seed", seed)
        task = self._fitting_task(task)
        device = read_device("device", device)
        engine = self._engine_for(task, engine, episodes, device)
        table = None if episodes_out is None else Path(episodes_out).expanduser()
        if table:
            require_output(table, EPISODES)
        policy, step = (self._new_policy(), 0) if untrained else self._read_policy(checkpoint)
        with self._open(task, engine, episodes, device) as env:
            sums = play(env, policy.to(env.device), task, episodes, seed, sample, progress)
        context = {
            "step": step,
            "engine": engine,
            "device": env.device.type,
            "seed": seed,
            "sampled": bool(sample),
        }
        evaluation = summarise(sums, task, self._settings, context)
        if table:
            write_atomically(table, format_csv(evaluation).encode())
        standard = engine == self._settings.engine and not (seed or sample or untrained)
        standard &= checkpoint == "last"
        if standard and functions_of(task) and self._is_own(task):
            kept = self._read_scores()
            if (not kept or len(kept.returns) <= episodes) and os.access(self.path, os.W_OK):
                self._keep(evaluation)
        return evaluation

    def export(self, out: str | PathLike[str], checkpoint: str | int = "last") -> None:
        """Write an ONNX model from raw float32 `obs` [N, D] to the deterministic `action`."""
        path = Path(out).expanduser()
        require_output(path, MODEL)
        write_atomically(path, to_onnx(self._read_policy(checkpoint)[0]))

    def _relabel(self, label: str) -> None:
        if label != self._settings.label:
            with self._folder.locked():
                table = read_toml(self._folder.config, "config file")[1] | {"label": label}
                write_atomically(self._folder.config, tomli_w.dumps(table).encode())

    @property
    def _physics_changed(self) -> bool:
        """Whether its engine has had a new revision since it was last trained."""
        return self._record["physics_revision"] != physics_revision(self._settings.engine)

    def _score(
        self, episodes: int, device: str = "auto", keep: bool = True, other: AnyTask | None = None
    ) -> Scores:
        evaluation = self.evaluate(episodes, device=device, task=other)
        if keep:
            self._keep(evaluation, task_facts(other) | task_code(other) if other else None)
        return scores_of(evaluation)

    def _keep(self, evaluation: Evaluation, other: Facts | None = None) -> None:
        (owner, step), folder = self._policy_name(), self._folder
        path = folder.evaluations / f"{digest_of(other)}.json" if other else folder.evaluation
        if step == evaluation.summary["step"]:  # or else training has gone on meanwhile
            write_scores(path, evaluation, owner, other)

    def _read_transfers(self) -> dict[str, Scores]:
        """The last policy's kept evaluations on other tasks, by the digest of each task."""
        paths = sorted(self._folder.evaluations.glob("*.json"))
        owner = self._policy_name()[0] if paths else ""
        found = (read_scores(path, owner, None) for path in paths)
        return {digest_of(each.task): each for each in found if each and each.task}

    def _read_scores(self) -> Scores | None:
        """The kept evaluation, if it is of this run's last policy."""
        (owner, step), settings = self._policy_name(), self._settings
        summary = {"step": step, "task": self._stored_task.name, "risk": str(settings.risk)}
        summary |= {"penalty": settings.penalty, "engine": settings.engine}
        return read_scores(self._folder.evaluation, owner, summary if self._is_format_1 else None)

    def _policy_name(self) -> tuple[str, int]:
        """A name for the run and its last policy, and that policy's step."""
        state = self._read_checkpoint(("policy.", "step"))
        return f"{self._identity.digest} {content_digest(state)}", int(state["step"])

    @property
    def _is_format_1(self) -> bool:
        return self._record["format"] == 1

    def _is_own(self, task: AnyTask) -> bool:
        """Whether `task` is the one that the run was trained on, with any functions that it had."""
        names = functions_of(task)
        same_data = task.to_dict() == self._stored_task.to_dict() or "factory" in names
        return (
            same_data and names == self._config.python_functions and self._has_code(task_code(task))
        )

    def _has_code(self, facts: Facts) -> bool:
        return is_same_code(facts, self._identity, self._record)

    def _with_code(self, task: AnyTask, risk: Profile) -> Self:
        """Attach the Python functions that the folder lacks."""
        self._task, self._settings = task, dataclasses.replace(self._settings, risk=risk)
        return self

    def _read_spaces(self) -> Spaces:
        if not isinstance(self._stored_task, GymTask):
            return spaces_of(self._stored_task)
        try:
            spaces = Spaces(**self._record["spaces"])
            return dataclasses.replace(spaces, low=(*spaces.low,), high=(*spaces.high,))
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._folder.record} is damaged, in spaces ({error}).") from None

    def _read_state(self, prefixes: tuple[str, ...] = ("",)) -> State | None:
        """The checkpoint, or None if the run was stopped before its first."""
        if not self._folder.has_metrics() and not self._folder.checkpoint.exists():
            return None
        return self._read_checkpoint(prefixes)

    def _read_checkpoint(self, prefixes: tuple[str, ...], checkpoint: str | int = "last") -> State:
        state, owner = read_checkpoint(file := policy_file(self._folder, checkpoint), prefixes)
        if owner != self._identity.digest and not (owner is None and self._is_format_1):
            raise InputError(f"{file} is another run's. Put this run's own back.")
        return state

    def _new_policy(self) -> Policy:
        return Policy(self._spaces, self._settings)

    def _read_policy(self, checkpoint: str | int = "last") -> tuple[Policy, int]:
        """Also the step at which it was saved."""
        state = self._read_checkpoint(("policy.", "step"), checkpoint)
        policy = self._new_policy()
        try:
            policy.load_state_dict(section(state, "policy"))
            return policy, int(state["step"])
        except (RuntimeError, KeyError):
            raise InputError(
                f"{self._folder.checkpoint} does not fit the task and networks in "
                f"{self._folder.config.name}. Undo any edit to that file."
            ) from None

    def _fitting_task(self, given: TaskArgument | None) -> AnyTask:
        """`given`, or else the run's own task, if the policy can play it."""
        if given is not None:
            task = import_task(given)
        elif self._task:
            task = self._task
        else:
            task = self._config.complete_task()
            if isinstance(task, GymTask):
                task.require_imported()
        require_same_senses(self._stored_task, self._spaces, task)
        return task

    def _engine_for(self, task: AnyTask, given: str | None, episodes: int, device: str) -> str:
        outside = isinstance(task, GymTask)
        possible = (OUTSIDE_ENGINE,) if outside else (*fastc3po_envs.ENGINES, engines.REFERENCE)
        own = self._settings.engine if self._settings.engine in possible else AUTO
        engine = own if given is None else choice((AUTO, *possible))("engine", given)
        if engine != AUTO:
            return engine
        return (
            OUTSIDE_ENGINE if outside else engines.engine_on(resolve_device(device), AUTO, episodes)
        )

    def _open(
        self, task: AnyTask, engine: str, episodes: int, device_name: str
    ) -> AbstractContextManager[Worlds]:
        if engine == engines.REFERENCE and not isinstance(task, GymTask):
            if device_name == "cuda":
                raise InputError(f"{engine} runs on the CPU only. Leave out --device cuda.")
            return engines.open_reference(task, min(episodes, allowed_threads()))
        if engine == self._settings.engine != OUTSIDE_ENGINE and self._physics_changed:
            then = self._record["physics_revision"]
            warnings.warn(
                f"{self.path} was trained under physics revision {then}, "
                f"and is evaluated under revision {physics_revision(engine)}.",
                stacklevel=3,
            )
        device = resolve_device(device_name)
        count = batch_size(task, episodes, self._settings.worlds, device)
        return engines.open_task(task, engine, count, device)


def load(path: str | PathLike[str], checkpoint: str | int = "last") -> Policy:
    """The trained policy of the run in the folder `path`, on the CPU. Needs no JAX."""
    return Run(path)._read_policy(checkpoint)[0]
