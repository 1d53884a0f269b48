"""Opens a task, on an engine, as an environment. An engine is imported only when it is used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fastc3po.config.readers import whole
from fastc3po.config.settings import read_device
from fastc3po.devices import require_memory, resolve_device
from fastc3po.errors import OnFailure
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.gym_worlds import GymWorlds
from fastc3po.worlds.protocol import Step, TrainingWorlds, Worlds
from fastc3po.worlds.tasks import AnyTask
from fastc3po_envs import Task
from fastc3po_envs.catalog import TaskSource
from fastc3po_envs.worlds import AUTO, MAX_WORLDS, checked, choose_engine

if TYPE_CHECKING:
    from fastc3po.worlds.lite import LiteTensorWorlds
    from fastc3po.worlds.mjx import MjxTensorWorlds

    Simulator = MjxTensorWorlds | LiteTensorWorlds

REFERENCE = "safety-gymnasium"


def engine_on(device: torch.device, engine: str, count: int) -> str:
    """`engine`, or the one that `auto` stands for."""
    return choose_engine(engine, count, lambda: device.type == "cuda")


def open_task(
    task: AnyTask,
    engine: str,
    count: int,
    device: torch.device,
    learner_bytes: int = 0,
    on_failed_capture: OnFailure | None = None,
) -> AbstractContextManager[TrainingWorlds]:
    """`count` worlds of any task. Given `on_failed_capture`, `mjx` captures its step."""
    if isinstance(task, GymTask):
        require_memory(device, count, learner_bytes)
        return closing(GymWorlds(task, count, device))
    return closing(open_simulator(task, engine, count, device, learner_bytes, on_failed_capture))


def make_worlds(
    task: TaskSource, count: int, engine: str = AUTO, device: str = "auto"
) -> "Simulator":
    """`count` worlds of one of our tasks, whose `reset` and `step` take and give tensors."""
    count = whole(1, MAX_WORLDS)("count", count)
    return open_simulator(task, engine, count, resolve_device(read_device("device", device)))


def open_simulator(
    task: TaskSource,
    engine: str,
    count: int,
    device: torch.device,
    learner_bytes: int = 0,
    on_failed_capture: OnFailure | None = None,
) -> "Simulator":
    """Once it is clear that the worlds fit beside the learner."""
    task, engine = checked(task, engine)
    if engine_on(device, engine, count) == "lite":
        from fastc3po.worlds.lite import LiteTensorWorlds
        from fastc3po_envs.lite.worlds import memory_needed

        needed = memory_needed(task, count, on_gpu=device.type == "cuda")
        require_memory(device, count, needed + learner_bytes)
        return LiteTensorWorlds(task, count, device)

    from fastc3po.worlds.mjx import MjxTensorWorlds

    simulator = MjxTensorWorlds(task, count, device, on_failed_capture)
    require_memory(device, count, count * simulator.worlds.env.bytes_per_world + learner_bytes)
    return simulator


@contextmanager
def open_reference(task: Task, count: int) -> Iterator[Worlds]:
    """`count` worlds of the real Safety-Gymnasium."""
    from fastc3po_envs.reference import ReferenceWorlds

    with ReferenceWorlds(task, count) as worlds:
        yield _ReferenceTensorWorlds(worlds, count)


class _ReferenceTensorWorlds:
    def __init__(self, worlds: Any, count: int) -> None:
        self.count = count
        self.device = torch.device("cpu")
        self._worlds = worlds

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        if stagger:
            raise ValueError("The reference runs whole episodes only.")
        return _to_torch(self._worlds.reset(seed, first_world=first_world))

    def step(self, actions: Tensor) -> Step:
        step = self._worlds.step(actions.numpy())
        return Step(**{name: _to_torch(array) for name, array in step._asdict().items()})


def _to_torch(array: Any) -> Tensor:
    tensor = torch.tensor(array)
    return tensor.float() if tensor.is_floating_point() else tensor
