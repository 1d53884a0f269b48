"""Which device to use, what it can hold, and how Torch shares a CPU with the simulator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from torch import Tensor

from fastc3po.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CACHED_ROWS = 2048


def resolve_device(name: str) -> torch.device:
    """The device that `auto`, `cpu` or `cuda` stands for here."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        cause = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"Device cuda was asked for, but Torch {torch.__version__} {cause}. "
            "Pass --device cpu, or run fastc3po doctor."
        )
    return torch.device("cpu")


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def free_memory(device: torch.device) -> int:
    """Bytes that are left on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, max(0, int(limit) - psutil.Process().memory_info().rss))
    return free


def require_memory(device: torch.device, worlds: int, needed: int) -> None:
    free = free_memory(device)
    if needed > free:
        fitting = worlds * free // needed
        fix = f"--worlds {fitting} or fewer, or " if fitting else ""
        raise InputError(
            f"{worlds:,} worlds need about {needed / 1e9:,.1f} GB of memory, and {device.type} has "
            f"{free / 1e9:,.1f} GB free. Use {fix}a shorter --window."
        )


def wait_for(device: torch.device) -> None:
    """Let queued work finish, so that a clock reading means something."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def cached_blocks(rows: Tensor) -> Sequence[Tensor]:
    """`rows` [B, ...] in pieces that stay in a CPU's cache. A GPU takes them whole."""
    return rows.split(_CACHED_ROWS) if rows.is_cpu else [rows]


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep Torch on the calling thread.

    Its OpenMP workers spin after each operation, on the cores that the simulator needs next.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
