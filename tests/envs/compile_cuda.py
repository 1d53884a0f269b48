"""Compiles lite's CUDA kernel with no GPU, and prints what its PTX holds for each architecture."""

import json
import re
import sys
from types import SimpleNamespace
from unittest import mock

from numba import cuda, typeof

from fastc3po_envs.lite.cuda import step_worlds
from fastc3po_envs.lite.launch import example_arguments


def main(*architectures):
    signature = tuple(map(typeof, (*example_arguments(), 1, 1)))
    found = {}
    for name in architectures:
        capability = divmod(int(name.removeprefix("sm_")), 10)
        device = SimpleNamespace(compute_capability=capability)
        with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
            ptx, _ = cuda.compile_ptx(step_worlds, signature, cc=capability, fastmath=True)
        found[re.search(r"\.target (\w+)", ptx)[1]] = {
            kind: len(re.findall(rf"\.{kind}\b", ptx)) for kind in ("f32", "f64")
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
