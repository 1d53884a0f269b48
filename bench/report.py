"""This module writes a benchmark's result file, with the hardware and versions behind it."""

import json
import multiprocessing
import os
import platform
import resource
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
_LIBRARIES = ("gymnasium", "jax", "mujoco-mjx", "numba", "numpy", "torch", "triton")


def peak_memory_mb() -> int:
    """Return the most host memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def device_of(worlds: Any) -> str:
    """Name the kind of device that `worlds` step on."""
    return "cpu" if worlds.gpu is None else "cuda"


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, so that earlier work affects no start time or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def save(
    name: str,
    device: str,
    rows: list[dict[str, Any]],
    folder: Path = RESULTS,
    printed: Sequence[str] = (),
) -> None:
    """Write `rows` to `<folder>/<name>-<device>.json`. Print all their columns, or `printed`."""
    rows = [{column: _plain(value) for column, value in row.items()} for row in rows]
    columns = printed or list(dict.fromkeys(column for row in rows for column in row))
    table = Table(*columns, title=f"{name} on {device}")
    for row in rows:
        table.add_row(*(str(row.get(column, "")) for column in columns))
    Console(width=160).print(table)

    result = {
        "commit": _commit(),
        "hardware": _hardware(device),
        "python": platform.python_version(),
        "versions": {library: metadata.version(library) for library in _LIBRARIES},
        "rows": rows,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}-{device}.json").write_text(json.dumps(result, indent=1) + "\n")


def saved_rows(folder: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    """Read the rows that `save` wrote to `folder` under each of `names`, for every device."""
    files = (file for name in names for file in sorted(folder.glob(f"{name}-*.json")))
    return [row for file in files for row in json.loads(file.read_text())["rows"]]


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format a Markdown table, for the docs."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _plain(value: Any) -> Any:
    """Convert `value` for JSON, with floats rounded to five significant digits."""
    value = value.item() if isinstance(value, np.generic) else value
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _commit() -> str:
    """Name the current commit, with -dirty if the packages have uncommitted changes."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(RESULTS.parents[1]), *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    if not (shutil.which("git") and (commit := git("rev-parse", "--short=7", "HEAD"))):
        return "unknown"
    if git("status", "--porcelain", "fastc3po", "envs", "kernels"):
        return f"{commit}-dirty"
    return commit


def _hardware(device: str) -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware = {"cpu": next(names, platform.machine()), "cores": len(os.sched_getaffinity(0))}
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        hardware["gpu"] = subprocess.check_output(query, text=True).strip()
    return hardware
