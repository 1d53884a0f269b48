import jax
import jax.numpy as jnp
import pytest
import torch

from fastc3po.devices import resolve_device
from fastc3po.errors import InputError
from fastc3po.worlds.mjx import Bridge, jax_device


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    device = resolve_device(request.param)
    with jax.default_device(jax_device(device)):
        yield device


def test_strided_tensors_cross_with_their_values(device):
    bridge, whole = Bridge(device), torch.arange(24.0, device=device).view(4, 6)
    for view in (whole.T, whole[:, ::2], whole[1:, 1:], whole[:1].expand(3, 6)):
        array = bridge.to_jax(view)
        assert array.devices() == {jax_device(device)}
        (back,) = bridge.to_torch([array + 1])
        assert back.is_contiguous() and torch.equal(back, view + 1)


def test_neither_side_sees_the_other_reuse_a_buffer(device):
    bridge, tensor = Bridge(device), torch.ones(1024, device=device)
    array = bridge.to_jax(tensor)
    tensor.zero_()
    (back,) = bridge.to_torch([array])
    assert back.sum() == 1024
    back.zero_()
    assert array.sum() == 1024


def test_every_type_of_a_step_crosses(device):
    arrays = [jnp.array([True, False]), jnp.array([1, 2], jnp.int32), jnp.zeros((2, 0))]
    flags, counts, empty = Bridge(device).to_torch(arrays)
    assert (flags.dtype, flags.tolist()) == (torch.bool, [True, False])
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 2])
    assert (empty.shape, empty.device) == ((2, 0), device)


def test_each_side_waits_for_the_others_unfinished_work(device):
    size = 2048 if device.type == "cuda" else 64
    slow_identity = jax.jit(
        lambda x: jax.lax.fori_loop(0, 10, lambda _, y: y @ jnp.eye(size), x) + 1
    )
    bridge, eye = Bridge(device), torch.eye(size, device=device)
    value = torch.zeros(size, size, device=device)
    for _ in range(20):
        for _ in range(10):
            value = value @ eye
        (value,) = bridge.to_torch([slow_identity(bridge.to_jax(value + 1))])
    bridge.close()
    assert value.unique().tolist() == [40]


def test_a_device_that_jax_lacks_is_an_error_not_a_fallback():
    with pytest.raises(InputError, match="but JAX cannot"):
        jax_device(torch.device("cuda", 99))
