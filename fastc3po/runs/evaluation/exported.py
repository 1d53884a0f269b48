"""An exported model, opened so that it can be played."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastc3po.errors import InputError
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.tasks import TaskArgument, find_task, import_task
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.catalog import task_from_dict

_FACTS = ("task", "task_has_code", "channels", "penalty", "random", "cost_limit", "cost_risk")


class ExportedPolicy:
    """`facts` are its metadata. Opening it imports no code."""

    wrappers: tuple[Any, ...] = ()  # Those that change actions are within it.

    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise InputError("Playing a model needs: pip install 'fastc3po[onnx]'") from None
        try:
            content = path.read_bytes()
            self._session = onnxruntime.InferenceSession(
                content, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors have no common base.
            raise InputError(f"Cannot read {path} as an ONNX model: {error}") from None
        self.path, self.name = path, hashlib.sha256(content).hexdigest()
        meta = self._session.get_modelmeta()
        entries = meta.custom_metadata_map.items() if meta.producer_name == "fastc3po" else ()
        self.facts: dict[str, Any] = {key: json.loads(x) for key, x in entries if key in _FACTS}
        self.is_random, penalty = bool(self.facts.get("random")), self.facts.get("penalty")
        self.defaults: dict[str, float] = {} if penalty is None else {"penalty": penalty}
        self._obs, *self._others = self._session.get_inputs()
        if unknown := [each.name for each in self._others if each.name not in self.defaults]:
            raise InputError(
                f"{path} takes the input {unknown[0]}, which only its run can supply. "
                "Certify the run itself."
            )

    def fitting_task(self, given: TaskArgument | None) -> TrainingTask:
        """`given`, or else its own task, if it can play that."""
        entry = self.facts.get("task")
        if given is not None:
            task = import_task(given)
        elif entry is None or self.facts.get("task_has_code"):
            raise InputError(f"{self.path} does not hold the whole of its task. Pass --task.")
        else:
            task = (
                find_task(task_from_dict(entry, is_stored=True))
                if isinstance(entry, dict)
                else GymTask(entry)
            )
            task.require_imported()
        channels, (_, size) = self.facts.get("channels"), self._obs.shape
        actions = self._session.get_outputs()[0].shape[1:]
        fits = (
            size == task.spaces.observation_size
            and actions == [len(task.spaces.low)][: not task.spaces.choices]
        )
        if not fits or (channels and task.channels and channels != [*task.channels]):
            raise InputError(f"{self.path} does not fit {task.name}, which has {task.spaces}.")
        return task

    def choose(self, obs: Tensor, generator: torch.Generator | None) -> Tensor:
        inputs = {
            x.name: np.full(len(obs), self.defaults[x.name], np.float32) for x in self._others
        }
        [actions, *_] = self._session.run(None, inputs | {self._obs.name: obs.numpy(force=True)})
        return torch.tensor(actions, device=obs.device)
