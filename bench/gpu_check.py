"""`make gpu-check`: every GPU path, the most important first, within a time limit."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import tyro

from bench.report import RESULTS, save

_PYTEST = "pytest -q -n 4 --dist loadfile"
_LEARNER_TESTS = ("bridge", "capture", "held_actions", "simulator", "training")


def main(device: Literal["cpu", "cuda"] = "cuda", only: tuple[str, ...] = ()) -> None:
    """Run each step, even after one that fails. The status is 1 unless all passed.

    Args:
        device: cuda has 8 minutes. cpu is a rehearsal, with no limit and its results in build/.
        only: the names of the steps to run, such as those for which no time was left.
    """
    out = RESULTS if device == "cuda" else Path("build/gpu-check")
    deadline = time.monotonic() + (470 if device == "cuda" else 10**6)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as runs:
        steps = _steps(device, out, Path(runs))
        if unknown := set(only) - set(steps):
            raise SystemExit(f"Unknown step {unknown.pop()}. Choose from: {', '.join(steps)}.")
        for name in only or steps:
            began = time.monotonic()
            result = _run(steps[name], deadline)
            rows.append(
                {"step": name, "result": result, "seconds": round(time.monotonic() - began)}
            )
            save("gpu-check", device, rows, out)
    sys.exit(any(row["result"] != "passed" for row in rows))


def _steps(device: str, out: Path, runs: Path) -> dict[str, list[list[Any]]]:
    """Each step's commands, as arguments of `python -m`."""
    on, quick = ["--device", device], [*_PYTEST.split(), "-m", "not slow"]
    bench = [*on, "--out", out]
    train = [
        "fastc3po",
        "train",
        "PointGoal1",
        "--engine",
        "lite",
        "--seeds",
        "0,1",
        "--steps",
        "100k",
    ]
    speed = ["bench.locomotion", "--tasks", "HalfCheetahVelocity", "--no-reference", "--seconds", 2]
    robot = ["fastc3po", "train", "examples/scamper.toml", "--steps", "20k"]
    return {
        "training-lite": [["bench.training", "--engine", "lite", "--seconds", 3, *bench]],
        "simulator-lite": [["bench.tensors", *bench]],
        "kernels": [["bench.kernels", *bench]],
        "training-mjx": [["bench.training", "--engine", "mjx", "--seconds", 3, *bench]],
        "commands": [
            [*train, *on, "--out", runs],
            ["fastc3po", "resume", runs / "seed-1", "--steps", "200k"],
            ["fastc3po", "eval", runs / "seed-1", *on],
            ["fastc3po", "doctor"],
        ],
        "off-policy": [
            [*train[:5], "--algo", "sac-lag", "--steps", "50k", *on, "--out", runs / "sac"],
            ["fastc3po", "resume", runs / "sac", "--steps", "100k"],
        ],
        "limit": [
            [*train[:5], "--cost-limit", 500, "--steps", "100k", *on, "--out", runs / "limit"],
            ["fastc3po", "certify", runs / "limit", "--episodes", 256, *on],
        ],
        "locomotion": [
            [*quick, "tests/envs/test_locomotion_engines.py"],
            [*speed, "--engine", "mjx", "--worlds", 4096 if device == "cuda" else 32, *bench],
            [*speed, *bench],
            *([*robot, "--engine", x, *on, "--out", runs / x] for x in ("mjx", "mujoco")),
        ],
        "tests": [
            [
                *quick,
                *("-k", "not two_architectures", "tests/kernels", "tests/envs/test_lite_cuda.py"),
                *(f"tests/learner/test_{name}.py" for name in _LEARNER_TESTS),
            ]
        ],
        "parity": [[*quick, "tests/envs/test_parity.py"]],
    }


def _run(commands: list[list[Any]], deadline: float) -> str:
    for command in commands:
        arguments = [sys.executable, "-m", *map(str, command)]
        with subprocess.Popen(arguments, process_group=0) as process:
            try:
                if process.wait(max(0, deadline - time.monotonic())):
                    return "failed"
            except subprocess.TimeoutExpired:
                return "out of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
    return "passed"


if __name__ == "__main__":
    tyro.cli(main)
