"""Policies that drive the simulator's benchmarks. Speed depends on what a robot runs into."""

from pathlib import Path
from typing import Any

FOLDER = Path("runs/drivers")
_STEPS, _PUSH_STEPS = 3_000_000, 6_000_000


def trained_driver(task: str, folder: Path = FOLDER) -> Path:
    """An ONNX model from the defaults, which run into more than a policy under a limit does."""
    import fastc3po  # Only here, since Torch would swell the peak memory of those who drive.

    model, run = folder / f"{task}.onnx", folder / task
    if not model.exists():
        steps = _PUSH_STEPS if "Push" in task else _STEPS
        done = fastc3po.resume(run) if run.exists() else fastc3po.train(task, steps=steps, out=run)
        done.export(model)
    return model


def open_driver(model: str) -> Any:
    """On one thread, since others would go on spinning through the step."""
    import onnxruntime  # Only here: `make gpu-check` imports this module, and has no such wheel.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)
