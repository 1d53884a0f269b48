"""A sweep's runs on a Ray cluster. Every checkpoint comes back, so a lost worker loses little."""

import logging
import socket
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fastc3po.errors import InputError, TrainingError
from fastc3po.runs.folder import RunFolder
from fastc3po.study.sweep.grid import Trial
from fastc3po.study.sweep.parcels import Parcel, pack, unpack
from fastc3po.study.sweep.process import Ending, TrialProcess
from fastc3po.study.text import printable

try:
    import ray
except ImportError:
    raise InputError("--ray needs an extra: pip install 'fastc3po[ray]'") from None

_ATTEMPTS = 3
_POLL_SECONDS = 1
_CONNECT_SECONDS = 5


class Cluster:
    def __init__(self, address: str, device: str) -> None:
        if address != "auto":
            _require_listening(address)
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"Cannot join Ray at {address}: {error}") from None
        try:
            self._needs = resources_per_run(_nodes(), device)
        except InputError:
            self.close()
            raise
        self._actor_class: Any = ray.remote(_Attempt).options(
            num_cpus=self._needs.get("CPU", 0), num_gpus=self._needs.get("GPU", 0)
        )

    def close(self) -> None:
        ray.shutdown()

    def run(self, trials: Mapping[Path, Trial]) -> Iterator[tuple[Path, str]]:
        """Yields each folder as its run ends, with the cause if it failed."""
        waiting, attempts = deque(trials), Counter[Path]()
        active: dict[Any, tuple[Path, Any]] = {}  # each pending call's folder and actor
        while waiting or active:
            # Ray would queue any number, but each would hold its checkpoint in memory meanwhile.
            while waiting and len(active) < max(1, places(_nodes(), self._needs)):
                folder, actor = waiting.popleft(), self._actor_class.remote()
                attempts[folder] += 1
                active[actor.begin.remote(trials[folder], pack(folder))] = folder, actor
            for call in ray.wait(list(active), timeout=_POLL_SECONDS)[0]:
                folder, actor = active.pop(call)
                if (ending := _receive(call, folder)) is None:
                    active[actor.advance.remote()] = folder, actor
                    continue
                ray.kill(actor)
                if ending.killed and attempts[folder] < _ATTEMPTS:
                    print(printable(f"Resuming {folder}. {ending.failure}"), file=sys.stderr)
                    waiting.appendleft(folder)
                else:
                    yield folder, ending.failure


def resources_per_run(nodes: list[dict[str, float]], device: str) -> dict[str, float]:
    """A GPU, or else the smallest node's cores, since the simulator takes all that it finds."""
    if device != "cpu" and any(node.get("GPU") for node in nodes):
        return {"GPU": 1}
    if device == "cuda":
        raise InputError('The sweep asks for device = "cuda", but the cluster has no GPU.')
    if not (cores := [node["CPU"] for node in nodes if node.get("CPU")]):
        raise InputError("The cluster has no node with a CPU to offer. Start a worker node.")
    return {"CPU": min(cores)}


def places(nodes: list[dict[str, float]], needs: dict[str, float]) -> int:
    """How many runs fit at once."""
    return sum(int(min(node.get(key, 0) // need for key, need in needs.items())) for node in nodes)


class _Attempt:
    """One attempt at one run, in a folder on the worker's own disk."""

    def begin(self, trial: Trial, parcel: Parcel) -> tuple[Parcel, Ending | None]:
        self._scratch = tempfile.TemporaryDirectory(prefix="fastc3po-")
        self._folder = RunFolder(Path(self._scratch.name, "run"))
        unpack(parcel, self._folder.path)
        self._sent = self._checkpoint_stamp()
        # Ray has set CUDA_VISIBLE_DEVICES, and the process inherits it.
        self._process = TrialProcess(trial, self._folder.path, Path(self._scratch.name))
        return self.advance()

    def advance(self) -> tuple[Parcel, Ending | None]:
        """Waits for the next checkpoint, or for the end."""
        while self._process.running:
            if (stamp := self._checkpoint_stamp()) != self._sent:
                self._sent = stamp
                return pack(self._folder.path), None
            time.sleep(_POLL_SECONDS)
        with self._scratch:
            return pack(self._folder.path), self._process.wait()

    def _checkpoint_stamp(self) -> int:
        checkpoint = self._folder.checkpoint
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0


def _receive(call: Any, folder: Path) -> Ending | None:
    try:
        parcel, ending = ray.get(call)
        unpack(parcel, folder)
        return ending
    except InputError as error:
        return Ending(str(error))
    except ray.exceptions.RayTaskError as error:
        return Ending(f"{type(error.cause).__name__} on its worker: {error.cause}")
    except ray.exceptions.RayError as error:
        return Ending(f"Ray lost its worker: {' '.join(str(error).split())[-300:]}", killed=True)


def _nodes() -> list[dict[str, float]]:
    try:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise TrainingError(f"Lost the cluster ({error}). The same command continues.") from None


def _require_listening(address: str) -> None:
    """Ray itself would retry for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach Ray at {address}: {error}. Give HOST:PORT as `ray start --head` printed "
            "it, ray://HOST:PORT, or auto."
        ) from None
