"""Compile what the launchers would run on GPUs of the given capabilities, without having one.

Prints a JSON list with an entry per launch. Run it without TRITON_INTERPRET.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from fastc3po_kernels._gae_triton import gae_triton
from fastc3po_kernels._rank_integral_triton import rank_integral_triton
from fastc3po_kernels._rank_weights_triton import rank_weights_triton


def compile_launches(capability):
    # Going through the launchers specialises arguments as a GPU would: a 1 becomes a constant.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps one target per device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    kernels = []
    triton.JITFunction.__getitem__ = lambda function, grid: (
        lambda *args, **options: kernels.append(
            function.run(*args, grid=grid, warmup=True, **options)
        )
    )
    for shape in [(1, 1), (128, 4096)]:
        floats, flags = torch.empty(shape), torch.empty(shape, dtype=torch.bool)
        gae_triton(floats, floats, floats, flags, flags, 0.99, 0.95)
    for count in [1, 4096, 65_536]:
        rank_weights_triton(torch.empty(count), torch.empty(count))
    for count, size in [(1, 1), (257, 65_536)]:
        rank_integral_triton(*(torch.empty(x).double() for x in (count, count + 1, size)))
    return kernels


if __name__ == "__main__":
    launches = [
        {
            "name": kernel.name,
            "target": re.search(r"\.target (sm_\d+)", kernel.asm["ptx"])[1],
            "is_binary": kernel.asm["cubin"].startswith(b"\x7fELF"),
            "shared_bytes": kernel.metadata.shared,
        }
        for capability in sys.argv[1:]
        for kernel in compile_launches(int(capability))
    ]
    print(json.dumps(launches))
