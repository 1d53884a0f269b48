"""The choice between a Triton kernel and its Torch twin."""

from importlib.util import find_spec
from typing import Literal, get_args

import torch

Backend = Literal["auto", "triton", "torch"]


def resolve_backend(backend: Backend, device: torch.device | str) -> Literal["triton", "torch"]:
    """Name the implementation that `backend` selects for tensors on `device`.

    "auto" is Triton on a CUDA device where Triton is installed, and Torch elsewhere.
    "triton" is Triton or a ValueError.
    """
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be one of {get_args(Backend)}, got {backend!r}")
    kind = torch.device(device).type
    if backend == "torch":
        return "torch"
    if backend == "auto":
        return "triton" if kind == "cuda" and find_spec("triton") else "torch"
    if not find_spec("triton"):
        raise ValueError("backend='triton' needs Triton, which is not installed; use 'torch'")
    if kind != "cuda" and not (kind == "cpu" and _triton_interprets()):
        raise ValueError(
            f"backend='triton' needs CUDA tensors, got {kind} tensors; use backend='torch', or "
            "set TRITON_INTERPRET=1 before Triton is imported to interpret the kernels on a CPU"
        )
    return "triton"


def _triton_interprets() -> bool:
    import triton

    return bool(triton.knobs.runtime.interpret)
