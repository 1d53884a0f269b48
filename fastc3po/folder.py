"""The run folder: which files it holds, and how they are written."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import fastc3po_envs
from fastc3po.checkpoint import FORMAT, require_known_format
from fastc3po.errors import InputError
from fastc3po.files import require_writable, write_atomically

_LIBRARIES = ("fastc3po", "torch", "triton", "jax", "mujoco", "mujoco-mjx", "gymnasium", "numpy")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.checkpoint = path / "checkpoint.safetensors"
        self._files = (self.config, self.record, self.metrics, self.checkpoint)

    def require_vacant(self) -> None:
        require_writable(self.config)
        if any(file.exists() for file in self._files):
            raise self._occupied()

    def require_output(self, path: Path) -> None:
        """Refuse an output file that cannot be written, or that is part of this run."""
        require_writable(path)
        if path.resolve() in [file.resolve() for file in self._files]:
            raise InputError(f"{path} is part of the run. Choose another name.")

    def create(self, config: str, device: str, kernels: str) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self.metrics.touch(exist_ok=False)  # only one of two racing processes can
        except FileExistsError:
            raise self._occupied() from None
        record = {
            "format": FORMAT,
            "physics_revision": fastc3po_envs.PHYSICS_REVISION,
            "device": device,
            "kernels": kernels,
            "versions": library_versions(),
        }
        write_atomically(self.config, config.encode())
        write_atomically(self.record, (json.dumps(record, indent=2) + "\n").encode())

    def log(self, metrics: dict[str, float]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")

    def read_record(self) -> dict[str, Any]:
        try:
            record = json.loads(self.record.read_text(encoding="utf-8-sig"))
            version, _ = int(record["format"]), int(record["physics_revision"])
        except (FileNotFoundError, NotADirectoryError):
            cause = f"has no {self.record.name}" if self.path.is_dir() else "is not a folder"
            raise InputError(
                f"No run at {self.path}: it {cause}. Give the folder that fastc3po train wrote."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.record} is damaged or unreadable ({error}).") from None
        require_known_format(self.path, version)
        return record

    def _occupied(self) -> InputError:
        return InputError(
            f"{self.path} already holds a run, or a file that a run would replace. "
            "Choose another --out, or remove it first."
        )
