"""How a sweep of format 1 named its runs, so that none of them is trained again.

Its digest was of the settings that differed from these defaults, which must therefore never change.
"""

import hashlib
from typing import Any

from fastc3po.worlds.training_task import TrainingTask

# fmt: off
_DEFAULTS = {
    "preset": "default", "engine": "mjx", "algo": "c3po", "risk": "wang:0.75", "outcome": "window",
    "estimator": "paper", "ladder": "tr", "tail": 0.03, "penalty": 0.05, "cost_limit": 25.0,
    "steps": 10_000_000, "window": 32, "seed": 0, "init": "", "eval_every": 0,
    "eval_episodes": 100, "tensorboard": False, "hidden": (128, 128), "initial_log_std": -0.5,
    "policy_lr": 1e-3, "value_lr": 1e-3, "anneal": True, "fade": 0.5, "epochs": 4,
    "minibatches": 16, "clip": 0.2, "kl_stop": 0.03, "max_grad_norm": 1.0, "gamma": 0.99,
    "lam": 0.9, "bootstrap": True, "scale_values": False, "clipped_actions": False, "max_kl": 0.01,
    "damping": 0.1, "initial_multiplier": 1.0, "multiplier_lr": 0.05, "multiplier_gain": 4.0,
}
_LITE = {"hidden": (64, 64), "policy_lr": 2e-3, "value_lr": 2e-3}
_OUTSIDE = {
    "engine": "gymnasium", "outcome": "episode", "penalty": 0.0, "steps": 300_000, "window": 256,
    "hidden": (64, 64), "fade": 0.0, "epochs": 10, "minibatches": 8, "gamma": 0.98,
    "scale_values": True,
}
_PAPER = {
    "outcome": "episode", "hidden": (256, 256), "policy_lr": 3e-4, "value_lr": 1e-3,
    "anneal": False, "epochs": 80, "minibatches": 1, "kl_stop": 0.012, "max_grad_norm": 1e9,
    "gamma": 0.99, "lam": 0.97, "bootstrap": False, "scale_values": False, "clipped_actions": True,
    "multiplier_gain": 0.0,
}
# fmt: on


def format_1_digest(task: TrainingTask, given: dict[str, Any]) -> str:
    """Of the run that these values in a sweep file gave."""
    algo = given.get("algo", "c3po")
    values: dict[str, Any] = {"risk": "wang:0.75" if algo.startswith("c3po") else "neutral"}
    values |= _LITE if given.get("engine") == "lite" else {}
    values |= {"penalty": 0.0} if algo == "cpo" or algo.endswith("-lag") else {}
    values |= _OUTSIDE if not task.is_native else {}
    values |= _PAPER if given.get("preset") == "paper" else {}
    values |= {name: value for name, value in given.items() if name != "compile"}
    identity = {name: x for name, x in values.items() if str(x) != str(_DEFAULTS.get(name))}
    identity |= {
        "task": task.entry if task.is_native else {"name": task.name},
        "worlds": given.get("worlds"),
        "device": None,
    }
    described = repr(sorted((key, str(value)) for key, value in identity.items()))
    return hashlib.sha256(described.encode()).hexdigest()[:10]
