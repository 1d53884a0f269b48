"""Training runs that a benchmark keeps, so that it can be stopped and started again."""

from pathlib import Path
from typing import Any

import fastc3po

# Held fixed, so that tuning the defaults does not move the figures of these benchmarks.
_FIXED: dict[str, Any] = {"estimator": "paper", "gamma": 0.99, "lam": 0.95, "fade": 0}
_FIXED |= {"activation": "tanh", "mirror": False, "lidar_power": 1, "ease_in": 0}
_FIXED |= {"action_repeat": 1, "optimiser": "adam", "bound_penalty": 0, "initial_drive": 0}
_FIXED |= {"worlds": 1024, "window": 32, "epochs": 4, "minibatches": 16}
_FIXED |= {"policy_lr": 2e-3, "value_lr": 2e-3}


def finished_run(folder: Path, task: str, **settings: Any) -> fastc3po.Run:
    """The run in `folder`, trained or resumed as needed. One that is there keeps its settings."""
    if folder.exists():
        return fastc3po.resume(folder)
    return fastc3po.train(task, out=folder, **_FIXED | settings)
