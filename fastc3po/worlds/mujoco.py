"""This module adapts the `mujoco` engine, which steps on the CPU wherever the tensors are."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastc3po.worlds.protocol import Step, TrainingWorlds, checked_actions
from fastc3po_envs import Locomotion
from fastc3po_envs.locomotion.mujoco_worlds import MujocoWorlds


class MujocoTensorWorlds(TrainingWorlds):
    """Steps a locomotion task on the `mujoco` engine."""

    engine = "mujoco"
    steps_on_host = True

    def __init__(self, task: Locomotion, count: int, device: torch.device) -> None:
        self.task, self.count, self.device = task, count, device
        self.worlds = MujocoWorlds(task, count)

    def reset(self, seed: int = 0, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        return torch.from_numpy(self.worlds.reset(seed, stagger, first_world)).to(self.device)

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        actions = checked_actions(actions, (self.count, self.task.action_size), self.device)
        if paused is None:
            moved = self.worlds.step(actions.numpy(force=True))
        else:  # Each copy from a GPU waits for it, so the two travel as one.
            both = torch.column_stack([actions, paused.to(self.device)]).numpy(force=True)
            moved = self.worlds.step(both[:, :-1], both[:, -1] != 0)
        if self.device.type == "cpu":
            return Step(*map(torch.from_numpy, moved))
        return Step(*in_one_copy(moved, self.device))

    def distances(self) -> Tensor | None:
        distances = self.worlds.distances()
        return None if distances is None else torch.from_numpy(distances).to(self.device)

    def relative_speeds(self) -> Tensor | None:
        if not self.task.has_speed_limit:
            return None
        speeds = self.task.relative_speed(self.worlds.bodies()["velocity"])
        return torch.from_numpy(speeds).to(self.device, torch.float32)

    def snapshot(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array) for name, array in self.worlds.snapshot().items()}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        self.worlds.restore({name: tensor.numpy() for name, tensor in snapshot.items()})


def in_one_copy(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Move `arrays` to `device` as one block of bytes, and return a view of each."""
    # With the widest type first, each array starts at a multiple of its own width.
    order = sorted(range(len(arrays)), key=lambda index: -arrays[index].itemsize)
    parts = [arrays[index].ravel().view(np.uint8) for index in order]
    block = torch.from_numpy(np.concatenate(parts)).to(device)
    moved = dict(zip(order, block.split([len(part) for part in parts]), strict=True))
    return [
        moved[index].view(torch.from_numpy(array).dtype).view(array.shape)
        for index, array in enumerate(arrays)
    ]
