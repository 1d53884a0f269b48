"""Writing that either completes or leaves the old file as it was."""

import os
from pathlib import Path

from fastc3po.errors import InputError


def require_writable(path: Path) -> None:
    """Refuse, without writing anything, a path where no file can be made."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is not a file. Give a file's name.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if not folder.is_dir():
        raise InputError(f"Cannot write under {folder}: it is a file. Choose another path.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write in {folder}: permission denied. Choose another path.")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of `path` left. No other writer may be at work."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink()
