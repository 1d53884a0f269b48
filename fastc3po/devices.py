"""This module chooses a device, and manages its memory, its streams and Torch's CPU threads."""

import gc
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from fastc3po.errors import InputError, NoRoomError
from fastc3po.process import keep_jax_on_the_cpu

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CACHED_ROWS = 2048
# The wordings of Torch on a GPU, Torch on a CPU, XLA and CUDA's driver.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "resource_exhausted", "out_of_memory")


def resolve_device(name: str) -> torch.device:
    """Return the device that `auto`, `cpu` or `cuda` means on this machine."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise InputError(
            f"Device cuda was asked for, but {_why_torch_has_no_gpu()}. "
            "Pass --device cpu, or run fastc3po doctor."
        )
    keep_jax_on_the_cpu()
    return torch.device("cpu")


def choose_device(name: str, gpu_obstacle: Callable[[torch.device], str | None]) -> torch.device:
    """Resolve `name`, but let `auto` pass over a GPU that cannot be used, and say why.

    `gpu_obstacle` gives the reason that a job should not run on a GPU, or None.
    """
    device = resolve_device(name)
    if name != "auto":
        return device
    if device.type == "cuda":
        reason = gpu_obstacle(device)
    else:
        reason = f"{_why_torch_has_no_gpu()}." if shutil.which("nvidia-smi") else None
    if reason is None:
        return device
    print(f"Using the CPU, because {reason}", file=sys.stderr)
    return resolve_device("cpu")


def _why_torch_has_no_gpu() -> str:
    cause = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
    return f"Torch {torch.__version__} {cause}"


def cpu_has_bfloat16() -> bool:
    """Tell whether this CPU has bfloat16 instructions, without which bfloat16 is slower."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def describe_device(device: torch.device) -> str:
    """Return the device's type, with the card's name for a GPU."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def cuda_advice() -> str:
    """Say how to install JAX and numba-cuda for the CUDA that this Torch was built with."""
    major = (torch.version.cuda or "13").partition(".")[0]
    extra = "cuda12" if major == "12" else "cuda"
    return f"To match Torch's CUDA {major}, run pip install 'fastc3po[{extra}]'."


def free_memory(device: torch.device) -> int:
    """Return the bytes that are free on `device`, within any container's limit."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, max(0, int(limit) - psutil.Process().memory_info().rss))
    return free


def require_memory(device: torch.device, worlds: int, needed: int) -> None:
    """Refuse `worlds` that need more bytes than `device` has free, and say how many would fit."""
    if needed > free_memory(device):
        gc.collect()  # A run that has ended may still hold its memory.
    if needed > (free := free_memory(device)):
        fitting = worlds * free // needed
        fix = f"--worlds {fitting} or fewer, or " if fitting else ""
        raise NoRoomError(
            f"{worlds:,} worlds need about {needed / 1e9:,.1f} GB of memory, and {device.type} has "
            f"{free / 1e9:,.1f} GB free. Use {fix}a shorter --window."
        )


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether `error` means that Python, Torch, XLA or CUDA ran out of memory."""
    return isinstance(error, MemoryError) or any(x in str(error).lower() for x in _OUT_OF_MEMORY)


def own_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Return a new CUDA stream that follows the work queued so far, or None on a CPU.

    A run needs one, since the default stream cannot be captured as a CUDA graph.
    """
    if device.type != "cuda":
        return None
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    return stream


def on_stream(stream: torch.cuda.Stream | None) -> AbstractContextManager[Any]:
    """Make `stream` current, if there is one. On Apple Silicon, Torch refuses a stream of None."""
    return nullcontext() if stream is None else torch.cuda.stream(stream)


class Stopwatch:
    """Times consecutive phases of work on a device, without synchronising with it."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks = {"": self._mark()}

    def lap(self, name: str) -> None:
        """End the phase called `name`, and start the next."""
        self._marks[name] = self._mark()

    def laps(self) -> dict[str, float]:
        """Return each phase's seconds. The device must have finished the last one."""
        return {
            name: start.elapsed_time(end) / 1000 if self._on_gpu else end - start
            for (_, start), (name, end) in pairwise(self._marks.items())
        }

    def _mark(self) -> Any:
        if self._on_gpu:
            return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        return time.perf_counter()


def wait_for(device: torch.device) -> None:
    """Let queued work finish, so that a clock reading means something."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def cached_blocks(rows: Tensor) -> Sequence[Tensor]:
    """Split `rows` [B, ...] into blocks that fit a CPU's cache. A GPU takes them whole."""
    return rows.split(_CACHED_ROWS) if rows.is_cpu else [rows]


def single_threaded() -> AbstractContextManager[None]:
    """Temporarily limit Torch to one thread.

    Its OpenMP workers spin after each operation, on cores that the simulator needs next.
    """
    return at_most_threads(1)


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """Temporarily limit Torch to `count` threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(count, threads))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
