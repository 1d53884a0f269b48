"""Checkpoints: named tensors in one safetensors file, which holds no code."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastc3po.errors import InputError
from fastc3po.files import write_atomically

# Of the whole run folder. Raise it when an older release would misread a new run, and keep
# reading every earlier format.
FORMAT = 1

State = dict[str, Tensor]


def nest(**parts: Tensor | Mapping[str, Tensor]) -> State:
    """One flat state, in which each part's keys start with its name and a dot."""
    state = {}
    for name, part in parts.items():
        if isinstance(part, Tensor):
            state[name] = part
        else:
            state.update({f"{name}.{key}": tensor for key, tensor in part.items()})
    return state


def section(state: State, name: str) -> State:
    """The part that `nest` was given as `name`."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this fastc3po reads up to format {FORMAT}. "
            "Upgrade fastc3po."
        )


def write_checkpoint(path: Path, state: State) -> None:
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in state.items()}
    checksums = {f"crc32.{key}": _checksum(tensor) for key, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, {"format": str(FORMAT), **checksums}))


def read_checkpoint(path: Path, prefixes: tuple[str, ...] = ("",)) -> State:
    """The tensors whose keys start with one of `prefixes`, on the CPU."""
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            version = int(header["format"])
            keys = [key for key in list(file.keys()) if key.startswith(prefixes)]
            state = {key: file.get_tensor(key).clone() for key in keys}
    except FileNotFoundError:
        raise InputError(f"The checkpoint {path} is missing.") from None
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"The checkpoint {path} is damaged or unreadable ({error}).") from None
    require_known_format(path, version)
    for key, tensor in state.items():
        if header.get(f"crc32.{key}") not in (None, _checksum(tensor)):
            raise InputError(f"The checkpoint {path} is damaged: {key} fails its checksum.")
    return state


def _checksum(tensor: Tensor) -> str:
    return str(zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data))
