"""Opens a task, on an engine, as an environment. JAX is imported only for our own engines."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import torch
from torch import Tensor

import fastc3po_envs
from fastc3po.devices import require_memory
from fastc3po.environment import Environment, Step, TrainingEnvironment
from fastc3po.outside import GymEnvironment, GymTask
from fastc3po.tasks import AnyTask
from fastc3po_envs import Task

REFERENCE = "safety-gymnasium"


def open_task(
    task: AnyTask, engine: str, count: int, device: torch.device, learner_bytes: int = 0
) -> AbstractContextManager[TrainingEnvironment]:
    """`count` worlds of one of our tasks, or of an outside one."""
    if isinstance(task, GymTask):
        require_memory(device, count, learner_bytes)
        return closing(GymEnvironment(task, count, device))
    return open_simulator(task, engine, count, device, learner_bytes)


@contextmanager
def open_simulator(
    task: Task, engine: str, count: int, device: torch.device, learner_bytes: int = 0
) -> Iterator[TrainingEnvironment]:
    """`count` worlds, once it is clear that they fit beside the learner. Compiles nothing."""
    from fastc3po import bridge
    from fastc3po_envs.worlds import Worlds

    jax_device = bridge.jax_device(device)
    env = fastc3po_envs.make(task, engine=engine)
    require_memory(device, count, count * env.bytes_per_world + learner_bytes)
    with closing(bridge.JaxEnvironment(Worlds(env, count, jax_device), count, device)) as worlds:
        yield worlds


@contextmanager
def open_reference(task: Task, count: int) -> Iterator[Environment]:
    """`count` worlds of the real Safety-Gymnasium."""
    from fastc3po_envs.reference import ReferenceWorlds

    with ReferenceWorlds(task, count) as worlds:
        yield _ReferenceEnvironment(worlds, count)


class _ReferenceEnvironment:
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
