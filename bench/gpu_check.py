"""Run every GPU path within a time limit, the most important first, for `make gpu-check`."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, Literal

import tyro

from bench.report import RESULTS, save
from fastc3po.errors import FALLBACK_NOTICE
from fastc3po.export.write import has_onnx
from fastc3po_envs.process import allowed_threads

Steps = dict[str, list[list[Any]]]  # each step's commands, as arguments of `python -m`

_LEARNER_TESTS = ("action_repeat", "bridge", "capture", "gpu_work", "simulator", "training")
_CORES_FOR_A_STEP = 2


def main(
    device: Literal["cpu", "cuda"] = "cuda",
    only: tuple[str, ...] = (),
    minutes: float = 7.8,
    out: Path | None = None,
) -> None:
    """Run the checks side by side, and then the timings one by one. A failure stops no other step.

    Args:
        device: cpu is a rehearsal, with no time limit.
        only: the names of the steps to run, such as those for which no time was left.
        minutes: the time limit on a GPU.
        out: the folder for the results. By default bench/results, or for cpu build/gpu-check.
    """
    out = out or (RESULTS if device == "cuda" else Path("build/gpu-check"))
    deadline = time.monotonic() + (60 * minutes if device == "cuda" else 10**6)
    rows: list[dict[str, Any]] = []
    os.environ.update(PYTHONFAULTHANDLER="1", PYTHONUNBUFFERED="1")
    with tempfile.TemporaryDirectory() as runs:
        checks, timings = _checks(device, Path(runs)), _timings(device, out)
        if unknown := set(only) - set(known := [*checks, *timings]):
            raise SystemExit(f"Unknown step {unknown.pop()}. Choose from: {', '.join(known)}.")
        at_once = max(1, allowed_threads() // _CORES_FOR_A_STEP)
        for steps, workers in [(checks, at_once), (timings, 1)]:
            with ThreadPoolExecutor(workers) as pool:
                names = [name for name in steps if name in only or not only]
                started = [pool.submit(_step, name, steps[name], deadline) for name in names]
                for finished in as_completed(started):
                    rows.append(finished.result())
                    save("gpu-check", device, rows, out)
    sys.exit(any(row["result"] != "passed" for row in rows))


def _checks(device: str, runs: Path) -> Steps:
    """Give the steps that only pass or fail, and so may share the machine."""
    on, quick = ["--device", device], ["pytest", "-q", "-m", "not slow"]
    train = ["fastc3po", "train", "PointGoal1"]
    limited = [*train, "--cost-limit", 1000, *on]  # which so short a run is sure to keep
    mjx_size = (
        ["--worlds", 4096, "--steps", "300k"]
        if device == "cuda"
        else ["--worlds", 32, "--steps", "4k"]
    )
    robot = ["fastc3po", "train", "examples/scamper.toml", "--steps", "20k"]
    learner_tests = [f"tests/learner/test_{name}.py" for name in _LEARNER_TESTS]
    safe = runs / "safe"
    export = [["fastc3po", "export", safe, "--out", runs / "policy.onnx"]] if has_onnx() else []
    return {
        "tests": [[*quick, "-n", 2, "--dist", "loadfile", *learner_tests]],
        "kernel-tests": [[*quick, "tests/kernels", "tests/envs/test_lite_cuda.py"]],
        "readme": [
            ["fastc3po", "train", "PointButton2", "--cost-limit", 25, *on, "--out", safe],
            ["fastc3po", "front", safe, *on, "--out", runs / "front.png"],
            *export,
        ],
        "commands": [
            [*train, "--seeds", "0,1", "--steps", "100k", *on, "--out", runs / "seeds"],
            ["fastc3po", "resume", runs / "seeds/seed-1", "--steps", "200k"],
            ["fastc3po", "eval", runs / "seeds/seed-1", *on],
            ["fastc3po", "doctor"],
        ],
        "mjx": [[*limited, "--engine", "mjx", "--checks", 1, *mjx_size, "--out", runs / "mjx"]],
        "off-policy": [
            [*limited, "--algo", "sac-lag", "--steps", "50k", "--out", runs / "sac"],
            ["fastc3po", "resume", runs / "sac", "--steps", "100k"],
        ],
        "locomotion": [
            [*quick, "tests/envs/test_locomotion_engines.py"],
            *(
                [*robot, "--engine", x, *on, "--out", runs / f"robot-{x}"]
                for x in ("mjx", "mujoco")
            ),
        ],
        "parity": [[*quick, "tests/envs/test_parity.py"]],
    }


def _timings(device: str, out: Path) -> Steps:
    """Give the steps that measure speed, and so run alone."""
    bench = ["--device", device, "--out", out]
    few = ["--worlds", 256] if device == "cpu" else []
    robots = [
        "bench.locomotion",
        "--tasks",
        "HalfCheetahVelocity",
        "--no-reference",
        "--seconds",
        2,
    ]
    return {
        "training-lite": [["bench.training", "--engine", "lite", "--seconds", 3, *bench]],
        "simulator-lite": [["bench.tensors", *bench]],
        "kernels": [["bench.kernels", *bench]],
        "training-mjx": [["bench.training", "--engine", "mjx", "--seconds", 3, *few, *bench]],
        "simulator-locomotion": [
            [*robots, "--engine", "mjx", "--worlds", 4096 if device == "cuda" else 32, *bench],
            [*robots, *bench],
        ],
    }


def _step(name: str, commands: list[list[Any]], deadline: float) -> dict[str, Any]:
    """Run `commands` in order, up to the first that fails, and print their output in one piece."""
    began, result = time.monotonic(), "passed"
    with tempfile.TemporaryFile("w+") as output:
        for command in commands:
            line = " ".join(map(str, command))
            print(f"[{time.monotonic() - began:.0f} s] {line}", file=output, flush=True)
            if (result := _run(command, output, deadline)) != "passed":
                break
        output.seek(0)
        printed = output.read()
    if result == "passed" and FALLBACK_NOTICE in printed:  # A run warns of that, and goes on.
        result = "fell back"
    print(f"{name}: {result}\n{printed}", flush=True)
    return {"step": name, "result": result, "seconds": round(time.monotonic() - began)}


def _run(command: list[Any], output: Any, deadline: float) -> str:
    arguments = [sys.executable, "-m", *map(str, command)]
    with subprocess.Popen(arguments, stdout=output, stderr=output, process_group=0) as process:
        try:
            return "failed" if process.wait(max(0, deadline - time.monotonic())) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGABRT)  # Python then prints where it was.


if __name__ == "__main__":
    tyro.cli(main)
