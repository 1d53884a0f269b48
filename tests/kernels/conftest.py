"""Every kernel test runs on both backends: natively with CUDA, else through the interpreter."""

from importlib.util import find_spec

import pytest
import torch

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.fixture(scope="session", params=["torch", pytest.param("triton", marks=needs_triton)])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
