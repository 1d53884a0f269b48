"""A stored run, and what can be done with it."""

import os
import warnings
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path

import fastc3po_envs
from fastc3po import engines
from fastc3po.checkpoint import read_checkpoint, section
from fastc3po.config import read_config
from fastc3po.devices import resolve_device
from fastc3po.environment import Environment
from fastc3po.errors import InputError
from fastc3po.evaluation import Evaluation, batch_size, format_csv, play, summarise
from fastc3po.export import to_onnx
from fastc3po.files import write_atomically
from fastc3po.folder import RunFolder
from fastc3po.policy import Policy
from fastc3po.readers import choice, whole
from fastc3po.settings import MAX_EPISODES, Settings, read_device, read_seed
from fastc3po_envs import Task

_MAX_REFERENCE_PROCESSES = 8


class Run:
    """The run in the folder `path`. Opening it runs no code from it."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._folder = RunFolder(self.path.absolute())
        self._physics_revision = self._folder.read_record()["physics_revision"]
        self._config = read_config(self._folder.config)
        self._settings = Settings(**self._config.settings)
        self._stored_task = self._config.task or self._config.complete_task()
        self._task: Task | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def evaluate(
        self,
        episodes: int = 1000,
        *,
        engine: str | None = None,
        task: str | PathLike[str] | Task | None = None,
        sample: bool = False,
        untrained: bool = False,
        seed: int = 0,
        device: str = "auto",
        episodes_out: str | PathLike[str] | None = None,
        progress: bool = True,
    ) -> Evaluation:
        """Play whole episodes with the last checkpoint. The arguments are `fastc3po eval`'s."""
        episodes = whole(1, MAX_EPISODES)("episodes", episodes)
        seed = read_seed("seed", seed)
        engine = choice((*fastc3po_envs.ENGINES, engines.REFERENCE))(
            "engine", self._settings.engine if engine is None else engine
        )
        task = self._task_to_evaluate(task)
        table = None if episodes_out is None else Path(episodes_out).expanduser()
        if table:
            self._folder.require_output(table)
        policy, step = (self._new_policy(), 0) if untrained else self._read_policy()
        with self._open(task, engine, episodes, read_device("device", device)) as env:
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
        return evaluation

    def export(self, out: str | PathLike[str]) -> None:
        """Write an ONNX model from raw float32 `obs` [N, D] to deterministic `action` [N, A]."""
        path = Path(out).expanduser()
        self._folder.require_output(path)
        write_atomically(path, to_onnx(self._read_policy()[0]))

    def _new_policy(self) -> Policy:
        task = self._stored_task
        return Policy(task.observation_size, task.action_size, self._settings)

    def _read_policy(self) -> tuple[Policy, int]:
        """The last checkpoint's policy, and the step at which it was saved."""
        state = read_checkpoint(self._folder.checkpoint, ("policy.", "step"))
        policy = self._new_policy()
        try:
            policy.load_state_dict(section(state, "policy"))
            return policy, int(state["step"])
        except (RuntimeError, KeyError):
            raise InputError(
                f"{self._folder.checkpoint} does not fit the task and networks in "
                f"{self._folder.config.name}. Undo any edit to that file."
            ) from None

    def _task_to_evaluate(self, given: str | PathLike[str] | Task | None) -> Task:
        if given is None:
            return self._task or self._config.complete_task()
        task, trained = fastc3po_envs.load_task(given), self._stored_task
        if _layout(task) != _layout(trained):
            raise InputError(
                f"The policy cannot read {task.name}'s observations. It was trained on "
                f"{_layout(trained)}, and {task.name} has {_layout(task)}. "
                "Choose a task with the same robot and the same lidars."
            )
        return task

    def _open(
        self, task: Task, engine: str, episodes: int, device_name: str
    ) -> AbstractContextManager[Environment]:
        if engine == engines.REFERENCE:
            if device_name == "cuda":
                raise InputError(f"{engine} runs on the CPU only. Leave out --device cuda.")
            count = min(episodes, _MAX_REFERENCE_PROCESSES, os.cpu_count() or 1)
            return engines.open_reference(task, count)
        if self._physics_revision != fastc3po_envs.PHYSICS_REVISION:
            warnings.warn(
                f"{self.path} was trained under physics revision {self._physics_revision}, "
                f"and is evaluated under revision {fastc3po_envs.PHYSICS_REVISION}.",
                stacklevel=3,
            )
        device = resolve_device(device_name)
        count = batch_size(episodes, self._settings.worlds, device)
        return engines.open_simulator(task, engine, count, device)


def load(path: str | PathLike[str]) -> Policy:
    """The trained policy of the run in the folder `path`, on the CPU. Needs no JAX."""
    return Run(path)._read_policy()[0]


def _layout(task: Task) -> str:
    lidars = ", ".join(task.lidars) or "nothing"
    return f"{task.observation_size} observations (robot {task.robot}; lidars for {lidars})"
