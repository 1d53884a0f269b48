"""Without CUDA, Triton kernels run through the interpreter and `gpu` tests are skipped."""

import gc
import os

import pytest
import torch

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    """Searching the libraries' millions of objects for garbage would be a tenth of the time."""
    gc.set_threshold(20_000)
    gc.freeze()


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    """No test cuts the power."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _never_online(monkeypatch):
    """Not even for a developer who is logged in to Weights & Biases."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
