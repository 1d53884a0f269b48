import subprocess
import sys

import pytest
import torch

from fastc3po_kernels import gae, rank_weights, resolve_backend


def call_both(device, backend, count=5):
    floats = torch.ones(2, count, device=device)
    advantages, _ = gae(floats, floats, floats, floats < 0, floats < 0, 0.9, 0.9, backend=backend)
    return advantages, rank_weights(floats[0], floats[1], backend=backend)


def test_auto_picks_triton_only_on_cuda():
    pytest.importorskip("triton")
    assert resolve_backend("auto", "cpu") == "torch"
    assert resolve_backend("auto", torch.device("cuda", 1)) == "triton"
    assert resolve_backend("torch", "cuda") == "torch"


def test_without_triton_auto_picks_torch_and_triton_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert resolve_backend("auto", "cuda") == "torch"
    with pytest.raises(ValueError, match="not installed"):
        resolve_backend("triton", "cuda")


def test_triton_on_a_cpu_needs_the_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        call_both("cpu", "triton")


def test_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="backend must be one of"):
        call_both("cpu", "cuda")


def test_twins_do_not_import_triton():
    script = (
        "import sys, torch, fastc3po_kernels as kernels; ones = torch.ones(2, 2);"
        "kernels.gae(ones, ones, ones, ones < 0, ones < 0, 1, 1);"
        "kernels.rank_weights(ones[0], ones[0]); print('triton' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_twins_never_read_their_data():
    # A meta tensor has no data, so anything that would make a GPU's host wait raises.
    advantages, weights = call_both("meta", "torch")
    assert (advantages.shape, weights.shape) == ((2, 5), (5,))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [4096, 65_536])
def test_calls_never_wait_for_the_gpu(backend, count):
    expected = call_both("cuda", backend, count)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = call_both("cuda", backend, count)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, results, expected))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_kernels_follow_their_tensors_to_another_gpu():
    torch.testing.assert_close(call_both("cuda:1", "triton"), call_both("cuda:1", "torch"))
