"""This module adapts the `mjx` engine, and alone moves arrays between JAX and Torch, by DLPack."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from fastc3po.devices import cuda_advice, is_out_of_memory
from fastc3po.errors import CompilationError, InputError, OnFailure
from fastc3po.worlds.protocol import Step, TrainingWorlds, checked_actions
from fastc3po_envs import Locomotion
from fastc3po_envs.catalog import AnyTask
from fastc3po_envs.runtime import configure_jax
from fastc3po_envs.transition import ENOUGH_ALIKE


def jax_device(device: torch.device) -> Any:
    """Return the JAX device that is Torch's `device`."""
    configure_jax()
    try:
        found = jax.local_devices(backend=device.type)
        if device.type == "cpu":
            return found[0]
        # JAX may see only some of the cards, so their places in its list say nothing.
        return {card.local_hardware_id: card for card in found}[device.index]
    # JAX asserts when JAX_PLATFORMS leaves it no backend at all.
    except (RuntimeError, KeyError, AssertionError) as error:
        fix = "Unset JAX_PLATFORMS, or add cpu to it."
        if device.type == "cuda":
            fix = f"{cuda_advice()} Or pass --device cpu."
        raise InputError(f"Torch can use {device}, but JAX cannot ({error}). {fix}") from None


class Bridge:
    """Copies arrays between the libraries without leaving the device or stalling it.

    DLPack orders the reader's stream after the writer's, but it does not keep the owner's
    allocator from reusing a buffer that the other library's stream has yet to read. So each
    shared buffer is held here until Torch's stream has passed its last use.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._lent: list[Tensor] = []
        self._in_use: deque[tuple[torch.cuda.Event, list[Tensor]]] = deque()

    def to_jax(self, tensor: Tensor) -> jax.Array:
        """Copy `tensor` for JAX. The arrays of the next `to_torch` must depend on the copy."""
        # JAX takes only dense buffers, and assumes that they never change.
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        self._lent.append(copy)
        return jax.dlpack.from_dlpack(copy)

    def to_torch(self, arrays: Iterable[Any]) -> list[Tensor]:
        """Return contiguous copies of `arrays`, which Torch owns and may change or keep."""
        views = [self._view(array) for array in arrays]
        copies = [view.clone(memory_format=torch.contiguous_format) for view in views]
        if self._device.type == "cuda":
            while self._in_use and self._in_use[0][0].query():
                self._in_use.popleft()
            copied = torch.cuda.current_stream(self._device).record_event()
            self._in_use.append((copied, views + self._lent))
        self._lent = []
        return copies

    def close(self) -> None:
        """Wait until the device has read every shared buffer, and release them."""
        while self._in_use:
            self._in_use[0][0].synchronize()
            self._in_use.popleft()

    def _view(self, array: jax.Array) -> Tensor:
        if array.size == 0:  # has no address, from which Torch would find the device
            dtype = getattr(torch, array.dtype.name)
            return torch.empty(array.shape, dtype=dtype, device=self._device)
        return torch.from_dlpack(array)


class MjxTensorWorlds(TrainingWorlds):
    """Steps a built-in task on the `mjx` engine.

    Given `on_failed_capture`, it captures its step as a CUDA graph, so the device runs its loops.
    """

    engine = "mjx"

    def __init__(
        self,
        task: AnyTask,
        count: int,
        device: torch.device,
        on_failed_capture: OnFailure | None = None,
    ) -> None:
        from fastc3po_envs.mjx.worlds import MjxWorlds

        self.task, self.count, self.device = task, count, device
        self.worlds = MjxWorlds(task, count, jax_device(device))
        self._bridge, self._on_failed_capture = Bridge(device), on_failed_capture

    def reset(self, seed: int = 0, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        obs = self.worlds.reset(seed, stagger=stagger, first_world=first_world)
        return self._bridge.to_torch([obs])[0]

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        actions = checked_actions(actions, (self.count, self.task.action_size), self.device)
        if on_failure := self._on_failed_capture:
            self._on_failed_capture = None
            try:
                self._capture()
            except CompilationError as error:
                on_failure(error)
                self.worlds.captured = False
        mask = None if paused is None else self._bridge.to_jax(paused)
        return Step(*self._bridge.to_torch(self.worlds.step(self._bridge.to_jax(actions), mask)))

    def distances(self) -> Tensor | None:
        distances = self.worlds.distances()
        return None if distances is None else self._bridge.to_torch([distances])[0]

    def relative_speeds(self) -> Tensor | None:
        if not (isinstance(self.task, Locomotion) and self.task.has_speed_limit):
            return None
        speeds = self.task.relative_speed(self.worlds.bodies()["velocity"])
        return self._bridge.to_torch([speeds])[0]

    def snapshot(self) -> dict[str, Tensor]:
        arrays = self.worlds.snapshot()
        return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        self.worlds.restore({name: tensor.numpy() for name, tensor in snapshot.items()})

    def close(self) -> None:
        self._bridge.close()

    def _capture(self) -> None:
        what = "captured step of mjx"
        try:
            alike = self.worlds.capture_step()
        except jax.errors.JaxRuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise CompilationError(what, error) from error
        if alike < ENOUGH_ALIKE:
            raise CompilationError(what, f"only {alike:.0%} of worlds step as they do uncaptured")
