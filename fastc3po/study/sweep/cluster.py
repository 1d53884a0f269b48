"""A sweep's runs on a Ray cluster. Every checkpoint comes back, so a lost worker loses little."""

import logging
import math
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fastc3po.errors import InputError, TrainingError
from fastc3po.imports import local_sources
from fastc3po.runs.store.folder import RunFolder
from fastc3po.study.sweep.backlog import Backlog
from fastc3po.study.sweep.grid import Trial
from fastc3po.study.sweep.parcels import Parcel, pack, unpack
from fastc3po.study.sweep.process import MODULES, Ending, TrialProcess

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
            self._needs = resources_per_process(_nodes(), device)
        except InputError:
            self.close()
            raise
        self.has_gpus = "GPU" in self._needs
        self._actor_class: Any = ray.remote(_Attempt).options(
            num_cpus=self._needs.get("CPU", 0), num_gpus=self._needs.get("GPU", 0)
        )

    def close(self) -> None:
        ray.shutdown()

    def run(self, trials: Mapping[Path, Trial], at_once: int) -> Iterator[tuple[Path, str]]:
        """Yields each folder as its run ends, with the cause if it failed."""
        backlog, threads = Backlog(trials, at_once, _ATTEMPTS), math.ceil(self._needs.get("CPU", 1))
        modules = local_sources()
        active: dict[Any, tuple[list[Path], Any]] = {}  # each pending call's folders and actor
        while backlog or active:
            # Ray would queue any number, but each would hold its checkpoints in memory meanwhile.
            while backlog and (free := max(1, places(_nodes(), self._needs)) - len(active)) > 0:
                folders, actor = backlog.take(free), self._actor_class.remote()
                work = [(trials[folder], folder.name, pack(folder)) for folder in folders]
                active[actor.begin.remote(work, modules, threads)] = folders, actor
            for call in ray.wait(list(active), timeout=_POLL_SECONDS)[0]:
                folders, actor = active.pop(call)
                if (endings := _receive(call, folders)) is None:
                    active[actor.advance.remote()] = folders, actor
                else:
                    ray.kill(actor)
                    yield from backlog.settle(dict(zip(folders, endings, strict=True)))


def resources_per_process(nodes: list[dict[str, float]], device: str) -> dict[str, float]:
    """A GPU and its share of the cores, or else the smallest node's cores."""
    if device != "cpu" and (shares := [x.get("CPU", 0) / x["GPU"] for x in nodes if x.get("GPU")]):
        # Ray takes whole numbers, or a fraction of one core.
        share = math.floor(min(shares)) or math.floor(min(shares) * 100) / 100
        return {"GPU": 1, "CPU": share} if share else {"GPU": 1}
    if device == "cuda":
        raise InputError('The sweep asks for device = "cuda", but the cluster has no GPU.')
    if not (cores := [node["CPU"] for node in nodes if node.get("CPU")]):
        raise InputError("The cluster has no node with a CPU to offer. Start a worker node.")
    return {"CPU": min(cores)}


def places(nodes: list[dict[str, float]], needs: dict[str, float]) -> int:
    """How many processes fit at once."""
    return sum(int(min(node.get(key, 0) // need for key, need in needs.items())) for node in nodes)


Report = tuple[list[Parcel], list[Ending] | None]  # the endings once the process is over


class _Attempt:
    """One process's runs, in folders on the worker's own disk."""

    def begin(self, work: list[tuple[Trial, str, Parcel]], modules: Parcel, threads: int) -> Report:
        self._scratch = tempfile.TemporaryDirectory(prefix="fastc3po-")
        scratch, trials = Path(self._scratch.name), {}
        unpack(modules, scratch / MODULES)
        for trial, name, parcel in work:
            unpack(parcel, scratch / "runs" / name)
            trials[scratch / "runs" / name] = trial
        self._sent = {folder: _checkpoint_stamp(folder) for folder in trials}
        # Ray has set CUDA_VISIBLE_DEVICES, and the process inherits it.
        self._process = TrialProcess(trials, scratch, threads)
        return self.advance()

    def advance(self) -> Report:
        """Waits for the next checkpoint, or for the end. A run with no news has an empty parcel."""
        while self._process.running:
            before, self._sent = self._sent, {path: _checkpoint_stamp(path) for path in self._sent}
            if self._sent != before:
                return [{} if self._sent[x] == before[x] else pack(x) for x in before], None
            time.sleep(_POLL_SECONDS)
        with self._scratch:
            return [pack(folder) for folder in self._sent], self._process.wait()


def _checkpoint_stamp(folder: Path) -> int:
    checkpoint = RunFolder(folder).checkpoint
    return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0


def _receive(call: Any, folders: list[Path]) -> list[Ending] | None:
    try:
        parcels, endings = ray.get(call)
        for parcel, folder in zip(parcels, folders, strict=True):
            unpack(parcel, folder)
        return endings
    except InputError as error:
        ending = Ending(str(error))
    except ray.exceptions.RayTaskError as error:
        ending = Ending(f"{type(error.cause).__name__} on its worker: {error.cause}")
    except ray.exceptions.RayError as error:
        ending = Ending(f"Ray lost its worker: {' '.join(str(error).split())[-300:]}", killed=True)
    return [ending] * len(folders)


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
