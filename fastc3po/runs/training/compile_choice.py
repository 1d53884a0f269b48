"""What `--compile` means for a run here, and the tools that compiling needs."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.learning.advantages.ranking import ranking_backend
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.compile.compilation import Compilation
from fastc3po.learning.off_policy.learner import OffPolicy
from fastc3po.worlds.training_task import TrainingTask
from fastc3po_kernels import resolve_backend

# In a shorter run, fusing costs more time than it saves.
_FUSED_STEPS = 3_000_000
_FUSED_REPLAY_STEPS = 300_000  # Each step is learnt from many times, in small batches.
_INSTALL = "On Debian or Ubuntu: apt install g++ python3-dev."


def choose_compilation(
    task: TrainingTask, settings: Settings, device: torch.device, processes: int
) -> Compilation:
    """It does not depend on any cache, so a resumed run takes the path that it took before."""
    if settings.compile == "off":
        return Compilation(reason="--compile off")
    if not task.is_native:
        return Compilation(reason="an outside environment")

    reasons, algorithm = [], find_algorithm(settings.algo)
    least = _FUSED_REPLAY_STEPS if issubclass(algorithm.learner, OffPolicy) else _FUSED_STEPS
    if lack := missing_tool("CXX", "g++"):
        if settings.compile == "on":
            raise InputError(f"--compile on needs {lack}. {_INSTALL} Or pass --compile auto.")
        reasons.append(f"fusing needs {lack}")
    elif settings.compile == "auto" and settings.steps < least:
        reasons.append(f"fusing pays from {least:,} steps")
    if device.type == "cpu":
        return Compilation(fused=not reasons, reason="; ".join(reasons))

    fused, on_lite = not reasons, settings.engine == "lite"
    if on_lite and task.functions:
        reasons.append("the task's own functions run on the host")
    if settings.engine == "mujoco":
        reasons.append("mujoco steps on the CPU")
    wraps_on_host = any(each.reads_host for each in algorithm.wrappers)
    on_the_host = {
        f"{settings.algo}'s step reads values": algorithm.reads_host,
        "the profile's utility is Python": settings.risk._needs_numpy,
        "processes share the update": processes > 1,
    }
    return Compilation(
        fused=fused,
        captured_rollout=on_lite and not task.functions and not wraps_on_host,
        captured_steps=settings.engine == "mjx",
        captured_update=not any(on_the_host.values()),
        reason="; ".join([*reasons, *(cause for cause, holds in on_the_host.items() if holds)]),
    )


def choose_kernels(device: torch.device, worlds: int) -> str:
    """The backend of the GAE and rank kernels, once it is clear that it can start."""
    backend = resolve_backend("auto", device)
    if backend == "triton" and (lack := missing_tool("CC", "gcc", "clang")):
        raise InputError(f"On a GPU, Triton needs {lack}. {_INSTALL} Or pass --device cpu.")
    ranking = resolve_backend(ranking_backend(worlds), device)
    return backend if ranking == backend else f"{backend}, and {ranking} for so many ranks"


def missing_tool(variable: str, *compilers: str) -> str | None:
    """What is lacking to build an extension with the compiler in `variable`, or one of these."""
    compilers = (os.environ[variable],) if variable in os.environ else compilers
    if not any(map(shutil.which, compilers)):
        return f"the compiler {' or '.join(compilers)}"
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return None if header.exists() else f"the header {header}"
