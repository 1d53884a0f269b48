"""This module plays any number of episodes, in batches that suit the engine and the device."""

import math
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastc3po.devices import on_stream, own_stream, single_threaded, wait_for
from fastc3po.errors import FALLBACK_NOTICE, CompilationError
from fastc3po.evaluation.play import COUNTS, EpisodeBatch, Player
from fastc3po.learning.storage.episodes import require_rare_divergence
from fastc3po.models.policy import Policy
from fastc3po.risk.limits import TOTAL
from fastc3po.risk.profile import Floats
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_envs.process import allowed_threads

Columns = dict[str, NDArray[Any]]  # each [E]: a sum over each episode
PENALTY = "penalty"  # names the policy's input, and the column with each episode's value of it

_MOST_WORLDS = {"cpu": 2048, "cuda": 16_384}  # On a CPU, more would not stay in its cache.
_LEAST_TO_OVERLAP = 3000  # episodes. In smaller batches, Python itself takes most of a step.
_ENOUGH_MJX_WORLDS = {"cpu": 256, "cuda": 4096}  # to keep the device busy


class Evaluator:
    """Plays whole episodes of a task. It opens worlds as needed, and keeps them until closed.

    `usual_episodes` is how many it is usually asked for, and `trained_worlds` how many worlds the
    run trains on. After each step, `on_progress` is called with roughly the episodes played in all.
    """

    def __init__(
        self,
        task: TrainingTask,
        engine: str,
        device: torch.device,
        usual_episodes: int,
        trained_worlds: int,
        may_capture: bool = True,
    ) -> None:
        self.task, self.engine = task, engine
        self.device = torch.device("cpu") if engine in task.other_engines else device
        self.played = 0
        self.on_progress: Callable[[float], None] = lambda _: None
        self._usual_episodes, self._trained_worlds = usual_episodes, trained_worlds
        self._captures = may_capture and self.device.type == "cuda"
        # On a CPU the policy runs on one thread. With two batches, it runs while the other steps.
        on_lite = engine == "lite" and not task.functions
        self._overlaps = on_lite and self.device.type == "cpu" and allowed_threads() > 1
        self._stream = None
        if self._captures and _is_on_default_stream(device):
            self._stream = own_stream(device)  # The default one cannot be captured.
        self._worlds: dict[tuple[int, int], TrainingWorlds] = {}
        self._batches: dict[tuple[int, Player, bool, int], EpisodeBatch] = {}

    def play(
        self,
        policy: Player,
        episodes: int,
        seed: int,
        *,
        first: int = 0,
        sample: bool = False,
        inputs: Mapping[str, Floats] | None = None,
        copies: int = 1,
        worlds: int | None = None,
    ) -> Columns:
        """Play `episodes` from number `first` on. Episode i has layout i // `copies` of `seed`.

        `inputs` [episodes] replace the policy's defaults, such as its penalty. `copies` above 1
        need a built-in engine. `worlds` overrides the batch size, which is otherwise the fastest.
        """
        count = worlds or self.batch_size(episodes)
        starts = range(0, episodes, count)
        samples, before = sample or policy.is_random, self.played

        def play_batch(batch: EpisodeBatch, start: int, shows_progress: bool) -> Tensor:
            wanted = min(count, episodes - start)
            given = {
                name: torch.tensor(values[start : start + wanted], dtype=torch.float32)
                for name, values in (inputs or {}).items()
            }

            def on_progress(done: float) -> None:
                if shows_progress:
                    self.on_progress(before + min(start + len(batches) * done, episodes))

            return batch.play(seed, first + start, wanted, given, copies, on_progress).cpu()

        parts = []
        wait_for(self.device)  # The policy's weights may still be updating on another stream.
        with on_stream(self._stream), single_threaded(), ThreadPoolExecutor(1) as pool:
            at_once = 2 if self._overlaps and len(starts) > 1 else 1
            batches = [self._batch(count, policy, samples, slot) for slot in range(at_once)]
            for index in range(0, len(starts), at_once):
                others = zip(batches[1:], starts[index + 1 :], strict=False)
                running = [pool.submit(play_batch, *each, False) for each in others]
                parts.append(play_batch(batches[0], starts[index], True))
                parts += [each.result() for each in running]
        self.played += episodes
        columns = dict(zip(batches[0].names, torch.cat(parts).T.numpy(), strict=True))
        columns |= {name: columns[name].astype(np.int64) for name in COUNTS}
        require_rare_divergence(int(columns["diverged"].sum()), episodes)
        return columns

    def batch_size(self, episodes: int) -> int:
        """Return the number of worlds in which it would play so many `episodes`."""
        task, trained, kind = self.task, self._trained_worlds, self.device.type
        if self.engine in task.other_engines:  # Each world is a process.
            return min(self._usual_episodes, allowed_threads())
        if not task.is_builtin:
            return task.fixed_worlds or min(episodes, trained)
        if self.engine != "mjx":  # Any count is free, so none need go unused.
            at_once = 2 if self._overlaps and episodes >= _LEAST_TO_OVERLAP else 1
            batches = at_once * math.ceil(episodes / (at_once * _MOST_WORLDS[kind]))
            return math.ceil(episodes / batches)
        # Each count is compiled anew. So there is only one, and training's if that wastes little.
        enough = min(self._usual_episodes, _ENOUGH_MJX_WORLDS[kind])
        return trained if enough <= trained <= 2 * self._usual_episodes else enough

    def close(self) -> None:
        """Close all of its worlds."""
        self._batches.clear()
        while self._worlds:
            self._worlds.popitem()[1].close()

    def _batch(self, count: int, policy: Player, samples: bool, slot: int) -> EpisodeBatch:
        on_failure = _warn if self._captures else None
        if (count, slot) not in self._worlds:
            self._worlds[count, slot] = self.task.open_on(
                self.engine, count, self.device, 0, on_failure
            )
        if (key := (count, policy, samples, slot)) not in self._batches:
            is_on_device = isinstance(policy, Policy) and not any(
                each.reads_host for each in policy.wrappers
            )
            fits_a_graph = is_on_device and self.engine == "lite" and not self.task.functions
            self._batches[key] = EpisodeBatch(
                self._worlds[count, slot],
                policy,
                self.task,
                samples,
                on_failure if fits_a_graph else None,
            )
        return self._batches[key]


def concatenate(parts: list[Columns]) -> Columns:
    """Concatenate the episodes of several calls, in order."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def named_costs(episodes: Columns, task: TrainingTask, name: str) -> Floats:
    """Return each episode's cost [E] under a limit's `name`."""
    if name == TOTAL:
        return episodes["cost"]
    if f"cost_{name}" in episodes:
        return episodes[f"cost_{name}"]
    return np.sum([episodes[source] for source in task.sources_of(name)], axis=0)


def episode_costs(
    episodes: Columns, task: TrainingTask, name: str, max_cost: float | None
) -> Floats:
    """Do as `named_costs`, but count an episode that diverged as the worst case."""
    worst = math.inf if max_cost is None else max_cost
    return np.where(episodes["diverged"], worst, named_costs(episodes, task, name))


def _is_on_default_stream(device: torch.device) -> bool:
    return torch.cuda.current_stream(device) == torch.cuda.default_stream(device)


def _warn(error: CompilationError) -> None:
    print(f"Warning: {error.finding} {FALLBACK_NOTICE}", file=sys.stderr)
