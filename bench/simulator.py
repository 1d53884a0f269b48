"""Time an engine through `gymnasium.make_vec`, beside one process of Safety-Gymnasium."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
import tyro

from bench.parity.episodes import Policy
from bench.parity.scenarios import LEVEL_2, scripted
from bench.report import RESULTS, in_new_process, peak_memory_mb, save
from bench.tasks import navigation_task
from fastc3po_envs import Task, TaskError
from fastc3po_envs.reference import ReferenceWorlds

_WORLDS = {"mjx": 256, "lite": 4096}
_GPU_WORLDS = 4096


def main(
    engine: Literal["mjx", "lite"] = "mjx",
    device: Literal["cpu", "cuda"] = "cpu",
    tasks: tuple[str, ...] = tuple(LEVEL_2),
    worlds: int | None = None,
    scripted_steps: int = 300,
    out: Path = RESULTS,
) -> None:
    """Time a whole episode of random actions, with its reset, and a policy that hits things.

    Args:
        engine: the physics.
        device: where the worlds run.
        tasks: short names.
        worlds: by default, 4,096, or 256 for mjx on a CPU.
        scripted_steps: of the policy that hits things, or 0 to leave it out.
        out: the folder for the result file.
    """
    rows = []
    for name in tasks:
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(
                JAX_COMPILATION_CACHE_DIR=cache, JAX_PLATFORMS=device, OPENBLAS_NUM_THREADS="1"
            )
            print(name, flush=True)
            task, count = (
                navigation_task(name),
                worlds or (_WORLDS[engine] if device == "cpu" else _GPU_WORLDS),
            )
            cold = in_new_process(measure, task, engine, count, scripted_steps)
            warm = in_new_process(_start_time, task, engine, count)
            rows.append({"task": name, "worlds": count, **cold, "warm_start_s": warm})
            rows[-1]["reference_per_s"] = reference_speed(task, 1)
    save(f"simulator-{engine}", device, rows, out)


def start(task: Task, engine: str, count: int) -> tuple[gymnasium.vector.VectorEnv, float]:
    """The worlds, and the seconds from nothing to the end of their first step."""
    began = time.perf_counter()
    worlds = gymnasium.make_vec(f"fastc3po/{task.name}", count, engine=engine)
    worlds.reset(seed=0)
    worlds.step(np.zeros((count, 2)))
    return worlds, round(time.perf_counter() - began, 1)


def speed(worlds: gymnasium.vector.VectorEnv, steps: int, policy: Policy | None = None) -> int:
    """Steps per second from a reset, under `policy` or else random actions."""
    random, count = np.random.default_rng(0), worlds.num_envs
    obs, _ = worlds.reset(seed=1)
    began = time.perf_counter()
    for step in range(steps):
        obs, *_ = worlds.step(policy(step, obs) if policy else random.uniform(-1, 1, (count, 2)))
    return round(steps * count / (time.perf_counter() - began))


def reference_speed(task: Task, processes: int) -> int | str:
    """Under random actions, without its resets."""
    try:
        reference = ReferenceWorlds(task, processes)
    except TaskError:
        return "not installed"
    with reference:
        reference.reset(seed=1)
        actions = np.random.default_rng(0).uniform(-1, 1, (task.episode_steps - 1, processes, 2))
        began = time.perf_counter()
        for action in actions:
            reference.step(action)
        return round(len(actions) * processes / (time.perf_counter() - began))


def _start_time(task: Task, engine: str, count: int) -> float:
    return start(task, engine, count)[1]


def measure(task: Task, engine: str, count: int, scripted_steps: int) -> dict[str, Any]:
    worlds, cold = start(task, engine, count)
    speeds = {"random_per_s": speed(worlds, task.episode_steps)}
    if scripted_steps:
        speeds["scripted_per_s"] = speed(worlds, scripted_steps, partial(scripted, task))
    return speeds | {"cold_start_s": cold, "peak_mb": peak_memory_mb()}


if __name__ == "__main__":
    tyro.cli(main)
