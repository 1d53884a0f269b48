"""Plays one evaluation episode again, and records where everything was."""

from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fastc3po_envs
from fastc3po import bridge
from fastc3po.environment import Step
from fastc3po.evaluation import play
from fastc3po.policy import Policy
from fastc3po.study.animation import Trace
from fastc3po.study.statistics import Floats
from fastc3po_envs import Task
from fastc3po_envs.worlds import Worlds


def record(
    policy: Policy, task: Task, engine: str, episode: int, count: int, device: torch.device
) -> Trace:
    """`episode`, in the batch of `count` worlds that held it in evaluation.

    Another batch may round differently, and contacts would grow that into another path.
    """
    jax_device = bridge.jax_device(device)
    worlds = Worlds(fastc3po_envs.make(task, engine=engine), count, jax_device)
    with closing(_Recorder(worlds, count, device, episode)) as recorder:
        play(recorder, policy.to(device), task, count, seed=0, progress=True)
    positions = {
        kind: np.stack([moment[kind] for moment in recorder.moments])
        for kind in recorder.moments[0]
    }
    return Trace(positions, *np.array(recorder.gains).T)


class _Recorder(bridge.JaxEnvironment):
    def __init__(self, worlds: Any, count: int, device: torch.device, episode: int) -> None:
        super().__init__(worlds, count, device)
        self._positions = worlds.positions
        self._row = episode % count
        self._first_world = episode - self._row
        self._ended = False
        self.moments: list[dict[str, Floats]] = []  # [count, 2] for each kind of body
        self.gains: list[tuple[float, float]] = []  # reward and cost

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        obs = super().reset(seed, first_world=self._first_world)
        self.moments.append(self._look())
        return obs

    def step(self, actions: Tensor) -> Step:
        step, row = super().step(actions), self._row
        if not self._ended:
            self.gains.append((step.reward[row].item(), step.cost[row].item()))
            self._ended = bool(step.terminated[row] | step.truncated[row])
            # After its last step, a world already holds the next episode.
            self.moments.append(self.moments[-1] if self._ended else self._look())
        return step

    def _look(self) -> dict[str, Floats]:
        return {
            kind: np.asarray(centres)[self._row, :, :2].astype(np.float64)
            for kind, centres in self._positions().items()
            if centres.size
        }
