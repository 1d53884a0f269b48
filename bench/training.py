"""Time training, beside the simulator alone on the very same steps."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from torch import Tensor

from bench.report import RESULTS, in_new_process, peak_memory_mb, save
from fastc3po import InputError, make_worlds
from fastc3po.devices import resolve_device, single_threaded, wait_for
from fastc3po.learning.iteration import Iteration
from fastc3po.learning.learner import Learner
from fastc3po.runs.defaults import complete_settings
from fastc3po.worlds.protocol import Step
from fastc3po.worlds.tasks import spaces_of
from fastc3po_envs import Task, TaskError, load_task


def main(
    engine: Literal["mjx", "lite"] = "mjx",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    task: str = "PointGoal2",
    worlds: tuple[int, ...] = (),
    seconds: float = 15,
    out: Path = RESULTS,
) -> None:
    """Time the first iterations of c3po with its defaults, without checkpoints.

    Args:
        engine: the physics.
        device: where the worlds and the learner run.
        task: a name or a task file.
        worlds: by default, the usual number and 4,096.
        seconds: how long to train each shape, rounded up to whole iterations.
        out: the folder for the result file.
    """
    try:
        kind, chosen = resolve_device(device).type, load_task(task)
    except (InputError, TaskError) as error:
        raise SystemExit(str(error)) from None
    rows = []
    for count in worlds or sorted(
        {complete_settings(chosen, {"engine": engine}, kind).worlds, 4096}
    ):
        print(f"{count} worlds", flush=True)
        with tempfile.TemporaryDirectory() as cache:
            # The first process finds these empty, and the second finds what the first compiled.
            os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
            cold = in_new_process(_measure, chosen, engine, count, kind, seconds)
            warm = in_new_process(_start_time, chosen, engine, count, kind)
        rows.append({"task": task, **cold, "warm_start_s": warm})
    save(f"training-{engine}", kind, rows, out)


class _Recorded:
    """Keeps the actions [N, A] of every step, so that the simulator can repeat them alone."""

    def __init__(self, worlds: Any) -> None:
        self.worlds, self.count, self.device = worlds, worlds.count, worlds.device
        self.reset, self.snapshot, self.restore = worlds.reset, worlds.snapshot, worlds.restore
        self.actions: list[Tensor] = []

    def step(self, actions: Tensor) -> Step:
        self.actions.append(actions)
        return self.worlds.step(actions)


def _start(task: Task, engine: str, count: int, kind: str) -> tuple[Iteration, _Recorded, float]:
    """Also the seconds, after the imports, until the worlds have taken their first step."""
    start, device = time.perf_counter(), resolve_device(kind)
    env = _Recorded(make_worlds(task, count, engine, kind))
    settings = complete_settings(task, {"engine": engine, "worlds": count}, kind)
    trainer = Iteration(task, env, Learner(spaces_of(task), settings, device))
    trainer.start()
    env.step(torch.zeros(count, task.action_size, device=device))
    wait_for(device)
    return trainer, env, round(time.perf_counter() - start, 1)


def _start_time(task: Task, engine: str, count: int, kind: str) -> float:
    return _start(task, engine, count, kind)[2]


def _measure(task: Task, engine: str, count: int, kind: str, seconds: float) -> dict[str, Any]:
    trainer, env, cold = _start(task, engine, count, kind)
    first = trainer.iterate()  # on a GPU, this compiles the kernels
    before = env.worlds.snapshot()
    env.actions.clear()

    start, updates = time.perf_counter(), [trainer.iterate()["update_seconds"]]
    while time.perf_counter() - start < seconds and not trainer.finished:
        updates.append(trainer.iterate()["update_seconds"])
    training = time.perf_counter() - start

    memory = {"peak_mb": peak_memory_mb()}
    if kind == "cuda":
        free, total = torch.cuda.mem_get_info()
        memory["gpu_held_mb"] = (total - free) // 2**20
    steps, simulator = count * len(env.actions), _repeat(env, before)
    return {
        "shape": f"{count} x {trainer.settings.window}",
        "training_per_s": round(steps / training),
        "simulator_per_s": round(steps / simulator),
        "simulator_share": round(simulator / training, 2),
        "update_share": round(sum(updates) / training, 2),
        **memory,
        "first_update_s": round(first["update_seconds"], 1),
        "cold_start_s": cold,
    }


def _repeat(env: _Recorded, before: dict[str, Tensor]) -> float:
    """The seconds that the recorded steps take with no learner."""
    env.restore(before)
    start = time.perf_counter()
    with single_threaded():
        for each in env.actions:
            env.worlds.step(each)
    wait_for(env.device)
    return time.perf_counter() - start


if __name__ == "__main__":
    tyro.cli(main)
