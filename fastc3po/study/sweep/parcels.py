"""A run folder as a value, to travel between machines that share no disk."""

import shutil
from pathlib import Path

from fastc3po.runs.store.files import write_atomically
from fastc3po.runs.store.folder import RunFolder

Parcel = dict[str, bytes]  # by path within the run folder, in the order to write them


def pack(path: Path) -> Parcel:
    """A state that can be resumed, even while training goes on."""
    folder = RunFolder(path)
    files = [
        folder.config,
        folder.record,
        folder.metrics,
        folder.wandb_id,
        *folder.tensorboard.glob("*"),
    ]
    files += [
        *folder.policies.glob("*.safetensors"),
        folder.delivery,
        folder.certificate,
        folder.front,
    ]
    files += [folder.checkpoint, folder.evaluation, *folder.evaluations.glob("*.json")]
    # Metrics may be ahead of the checkpoint but never behind it. So read them later, and write
    # them earlier.
    contents = {file: file.read_bytes() for file in reversed(files) if file.exists()}
    return {file.relative_to(path).as_posix(): contents[file] for file in reversed(contents)}


def unpack(parcel: Parcel, path: Path) -> None:
    """A kill at any moment leaves `path` absent, or fit to be resumed."""
    if not parcel:
        return
    if path.exists():
        with RunFolder(path).locked():
            _write(parcel, path)
    else:
        partial = path.with_name(f".{path.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        _write(parcel, partial)
        partial.rename(path)


def _write(parcel: Parcel, path: Path) -> None:
    for name, content in parcel.items():
        write_atomically(path / name, content)
