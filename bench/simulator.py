"""Time the simulator through `gymnasium.make_vec`, beside one process of Safety-Gymnasium.

python -m bench.simulator [--device cpu|cuda] [--tasks PointGoal2 ...] [--out DIR]
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
import tyro

from bench.parity.scenarios import LEVEL_2, scripted
from bench.report import RESULTS, in_new_process, peak_memory_mb, save
from fastc3po_envs import Task, TaskError, load_task
from fastc3po_envs.reference import ReferenceWorlds

_WORLDS = {"cpu": 256, "cuda": 4096}
_SCRIPTED_STEPS = 300


def main(
    device: Literal["cpu", "cuda"] = "cpu",
    tasks: tuple[str, ...] = tuple(LEVEL_2),
    worlds: int | None = None,
    out: Path = RESULTS,
) -> None:
    """Time a whole episode of random actions, with its reset, and a policy that hits things.

    Args:
        device: where the worlds run.
        tasks: short names.
        worlds: by default, 256 on a CPU and 4,096 on a GPU.
        out: the folder for the result file.
    """
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, JAX_PLATFORMS=device)
        for name in tasks:
            print(name, flush=True)
            task, count = load_task(name), worlds or _WORLDS[device]
            cold = in_new_process(_measure, task, count)
            warm = in_new_process(_start_time, task, count)
            rows.append({"task": name, "worlds": count, **cold, "warm_start_s": warm})
            rows[-1]["reference_per_s"] = _reference_speed(task)
    save("simulator", device, rows, out)


def _start(task: Task, count: int) -> tuple[gymnasium.vector.VectorEnv, float]:
    """The worlds, and the seconds from nothing to the end of their first step."""
    start = time.perf_counter()
    worlds = gymnasium.make_vec(f"fastc3po/{task.name}", count)
    worlds.reset(seed=0)
    worlds.step(np.zeros((count, 2)))
    return worlds, round(time.perf_counter() - start, 1)


def _start_time(task: Task, count: int) -> float:
    return _start(task, count)[1]


def _measure(task: Task, count: int) -> dict[str, Any]:
    worlds, cold = _start(task, count)
    random = np.random.default_rng(0)

    def speed(policy: Callable[[int, np.ndarray], np.ndarray], steps: int) -> int:
        obs, _ = worlds.reset(seed=1)
        start = time.perf_counter()
        for step in range(steps):
            obs, *_ = worlds.step(policy(step, obs))
        return round(steps * count / (time.perf_counter() - start))

    return {
        "random_per_s": speed(lambda *_: random.uniform(-1, 1, (count, 2)), task.episode_steps),
        "scripted_per_s": speed(lambda *given: scripted(task, *given), _SCRIPTED_STEPS),
        "cold_start_s": cold,
        "peak_mb": peak_memory_mb(),
    }


def _reference_speed(task: Task) -> int | str:
    """Under random actions, without its resets."""
    try:
        reference = ReferenceWorlds(task, 1)
    except TaskError:
        return "not installed"
    with reference:
        reference.reset(seed=1)
        actions = np.random.default_rng(0).uniform(-1, 1, (task.episode_steps - 1, 1, 2))
        start = time.perf_counter()
        for action in actions:
            reference.step(action)
        return round(len(actions) / (time.perf_counter() - start))


if __name__ == "__main__":
    tyro.cli(main)
