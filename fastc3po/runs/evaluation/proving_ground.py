"""Plays fixed policies on layouts that neither training nor `eval` ever draws."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from fastc3po.risk.limits import Limit
from fastc3po.risk.profile import Floats
from fastc3po.runs.evaluation.play import Player, batch_size, play
from fastc3po.runs.identity.facts import digest_of
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.process import allowed_threads

_PURPOSES = ("check", "choice", "pilot", "certificate")
_MOST_WORLDS = {"cpu": 1024, "cuda": 16_384}
LEAST_EPISODES = 16


class Sample(NamedTuple):
    returns: Floats  # [E]
    costs: Floats  # [E]. An episode that diverged has the most that one can cost, or infinity.
    diverged: int


def fresh_seed(purpose: str, *facts: Any) -> int:
    """Above every seed that a user can give, and never that of another purpose."""
    number = int(digest_of({"": facts}), 16) % 2**28
    return 2**31 + len(_PURPOSES) * number + _PURPOSES.index(purpose)


def episodes_after_training(limit: Limit, task: TrainingTask, trained_episodes: float) -> int:
    """Of a certificate. Steps of an outside environment may be dear, and a short run is a trial."""
    affordable = trained_episodes * (4 if task.is_native else 0.3)
    usual = limit.episodes(task.most_cost, task.has_dear_steps)
    return max(LEAST_EPISODES, min(usual, math.ceil(affordable)))


class ProvingGround:
    """`episodes` are those of a certificate. All other samples are sized from that."""

    def __init__(
        self,
        task: TrainingTask,
        engine: str,
        device: torch.device,
        episodes: int,
        trained_worlds: int,
        progress: bool = False,
    ) -> None:
        self.task, self.engine, self.episodes, self._progress = task, engine, episodes, progress
        self.device = torch.device("cpu") if engine in task.other_engines else device
        self._trained_worlds, self._worlds = trained_worlds, dict[int, TrainingWorlds]()

    def part(self, share: float) -> int:
        return min(self.episodes, max(LEAST_EPISODES, math.ceil(share * self.episodes)))

    def sample(self, policy: Player, episodes: int, seed: int) -> Sample:
        if (count := self._count(episodes)) not in self._worlds:
            self._worlds[count] = self.task.open_on(self.engine, count, self.device)
        sums = play(self._worlds[count], policy, self.task, episodes, seed, progress=self._progress)
        worst = math.inf if self.task.most_cost is None else self.task.most_cost
        costs = np.where(sums["diverged"], worst, sums["cost"])
        return Sample(sums["return"], costs, int(sums["diverged"].sum()))

    def least_level(self, sample: Sample, limit: Limit) -> float:
        """At which a certificate would hold, after a choice that rests on half as many episodes."""
        return limit.least_level(sample.costs, self.task.most_cost, self.part(1 / 2), self.episodes)

    def close(self) -> None:
        while self._worlds:
            self._worlds.popitem()[1].close()

    def _count(self, episodes: int) -> int:
        if self.engine in self.task.other_engines:  # Each world is a process.
            return min(self.episodes, allowed_threads())
        if self.engine in ("lite", "mujoco"):  # Any count is free, so none need go unused.
            batches = math.ceil(episodes / _MOST_WORLDS[self.device.type])
            return math.ceil(episodes / batches)
        return batch_size(self.task, self.episodes, self._trained_worlds, self.device)


@contextmanager
def acting(policy: Player, is_random: bool = False, **defaults: float) -> Iterator[None]:
    """Meanwhile it acts so."""
    before = policy.is_random, policy.defaults
    policy.is_random, policy.defaults = is_random, policy.defaults | defaults
    try:
        yield
    finally:
        policy.is_random, policy.defaults = before
