"""Whole episodes under a fixed policy."""

from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastc3po.devices import single_threaded
from fastc3po.errors import TrainingError
from fastc3po.learning.storage.episodes import require_rare_divergence
from fastc3po.learning.wrappers.wrapper import wrap
from fastc3po.runs.progress import Progress
from fastc3po.worlds.protocol import MAX_EPISODE_STEPS, Step, TrainingWorlds, endless_episode
from fastc3po.worlds.training_task import TrainingTask

Columns = dict[str, NDArray[Any]]

_WORLDS = {"cpu": 256, "cuda": 4096}  # enough to keep the device busy
_COUNTS = ("length", "diverged", "dropped_contacts")
JUMPS = "jumps"  # steps in which some action moved by over half its range


class Player(Protocol):
    """A `Policy`, or an exported one."""

    wrappers: tuple[Any, ...]
    defaults: dict[str, float]
    is_random: bool

    def choose(self, obs: Tensor, generator: torch.Generator | None) -> Tensor: ...


class _Watched(TrainingWorlds):
    """Remembers the last actions. Worlds that are `resting` [N] take no step."""

    def __init__(self, worlds: TrainingWorlds) -> None:
        self.count, self.device, self._worlds = worlds.count, worlds.device, worlds
        self.resting: Tensor | None = None

    def reset(self, seed: int, *, stagger: bool = False, first_world: int = 0) -> Tensor:
        return self._worlds.reset(seed, first_world=first_world)

    def step(self, actions: Tensor, paused: Tensor | None = None) -> Step:
        step = self._worlds.step(actions, self.resting)
        self.actions = actions
        return step


def batch_size(task: TrainingTask, episodes: int, trained_worlds: int, device: torch.device) -> int:
    """Worlds to evaluate in: as many as in training, which is compiled, if that wastes little."""
    if not task.is_native:
        return task.fixed_worlds or min(episodes, trained_worlds)
    default = _WORLDS[device.type]
    enough = min(episodes, default)
    affordable = max(2 * episodes, default if device.type == "cuda" else 0)
    return trained_worlds if enough <= trained_worlds <= affordable else enough


@torch.no_grad()
def play(
    env: TrainingWorlds,
    policy: Player,
    task: TrainingTask,
    episodes: int,
    seed: int,
    sample: bool = False,
    progress: bool = False,
) -> Columns:
    """Sums over episodes 0 to `episodes` - 1. Episode i is the first of world i."""
    names = ("return", "cost", *_COUNTS, *task.cost_sources, JUMPS)
    limits = torch.tensor([task.spaces.low, task.spaces.high], device=env.device)
    half_range = (limits[1] - limits[0]) / 2
    inner = _Watched(env)  # Jumps are of the actions that reach the task.
    env = (layers := wrap(inner, policy.wrappers))[-1]
    for name, rows in (item for layer in layers[1:] for item in layer.rows().items()):
        if name in policy.defaults:
            rows.fill_(policy.defaults[name])
    generator = (
        torch.Generator(env.device).manual_seed(seed) if sample or policy.is_random else None
    )
    outside, starts = not task.is_native, range(0, episodes, env.count)
    is_dear = task.has_dear_steps and env.device.type == "cpu"
    sums = torch.zeros(len(starts), env.count, len(names), dtype=torch.float64, device=env.device)
    with single_threaded(), Progress(episodes, progress, "episodes") as display:
        for first, totals in zip(starts, sums, strict=True):
            obs, wanted = env.reset(seed, first_world=first), min(env.count, episodes - first)
            running = torch.arange(env.count, device=env.device) < wanted
            broken, last = torch.zeros_like(running), None
            for time in range(1, 1 + (MAX_EPISODE_STEPS if outside else task.episode_steps)):
                # A NaN would pass for an action, and a discrete one for a choice.
                broken |= running & ~obs.sum(1).isfinite()
                if outside and broken.any():
                    break
                inner.resting = ~running if is_dear else None
                step = env.step(policy.choose(obs, generator))
                actions, jumped = inner.actions, torch.zeros_like(running)
                if last is not None and not task.spaces.choices:
                    jumped = ((actions - last).abs() > half_range).any(1)
                own = (
                    (step.reward, step.cost)
                    if step.own_cost is None
                    else (step.own_reward, step.own_cost)
                )
                gains: tuple[Any, ...] = (*own, running, step.diverged, step.dropped_contacts)
                row = torch.column_stack([*gains, step.costs, jumped])
                totals += row.where(running[:, None], 0)
                running &= ~(step.terminated | step.truncated)
                obs, last = step.obs, actions
                # Elsewhere, looking would stall a GPU.
                if (outside or is_dear) and not running.any():
                    break
                display.update(first + wanted * min(time / task.episode_steps, 0.999))
            if broken.any():
                raise TrainingError(f"{task.name} gave a non-finite observation in evaluation.")
            if running.any():
                raise endless_episode()
            display.update(first + wanted)
    if not sums.isfinite().all():
        raise TrainingError(f"{task.name} gave a non-finite reward or cost in evaluation.")
    columns = dict(zip(names, sums.flatten(0, 1)[:episodes].T.cpu().numpy(), strict=True))
    columns |= {name: columns[name].astype(np.int64) for name in _COUNTS}
    require_rare_divergence(int(columns["diverged"].sum()), episodes)
    return columns
