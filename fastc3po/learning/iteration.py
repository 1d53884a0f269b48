"""One iteration of training, and the state that the next one needs."""

import math
import time

import torch
from torch import Tensor

from fastc3po.config.settings import MAX_EPISODES, Settings
from fastc3po.devices import wait_for
from fastc3po.distributed import ALONE, ProcessGroup
from fastc3po.errors import TrainingError
from fastc3po.learning.finite import NonFiniteError, require_finite
from fastc3po.learning.learner import Learner
from fastc3po.learning.metrics import EpisodeTracker, Metrics
from fastc3po.learning.rollout import Window, collect, first_episodes
from fastc3po.learning.rows import Rows
from fastc3po.state import State, nest, section
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.tasks import AnyTask, spaces_of
from fastc3po_envs import Task


class Iteration:
    """Call `start` or `restore` first. `env` holds this process's share of the worlds."""

    _obs: Tensor  # [n, D] where the next window starts

    def __init__(
        self, task: AnyTask, env: TrainingWorlds, learner: Learner, group: ProcessGroup = ALONE
    ) -> None:
        self.env, self.learner, self.group = env, learner, group
        self.settings = settings = learner.settings
        self.step = self.iteration = 0
        ours, self._by_episode = isinstance(task, Task), settings.outcome == "episode"
        self._staggered = ours and not self._by_episode
        self._episodes = EpisodeTracker(settings.worlds, task.episode_steps, ours, env.device)
        episode_steps = task.episode_steps if ours else None
        self._length = episode_steps if self._by_episode else settings.window

    @property
    def finished(self) -> bool:
        return self.step >= self.settings.steps

    def start(self) -> None:
        self._restart_worlds()
        self.learner.policy.normaliser.absorb(self._obs, self.group)

    def iterate(self) -> Metrics:
        before = self.step
        try:
            return self._iterate()
        except NonFiniteError as error:
            raise TrainingError(
                f"Training turned non-finite in iteration {self.iteration + 1:,}, after step "
                f"{before:,}. It began in {error}"
            ) from None

    def state(self) -> State:
        """All that the next iteration depends on, the same in every process."""
        parts = self.group.poll(nest(obs=self._obs.cpu(), worlds=self.env.snapshot()))
        worlds = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        counts = {"step": torch.tensor(self.step), "iteration": torch.tensor(self.iteration)}
        return self.learner.state() | worlds | counts | nest(episodes=self._episodes.state())

    def restore(self, state: State, keep_worlds: bool) -> None:
        self.learner.restore(state)
        self.step, self.iteration = int(state["step"]), int(state["iteration"])
        self._episodes.restore(section(state, "episodes"))
        if keep_worlds:
            self._obs = self.group.part(state["obs"]).to(self.env.device)
            worlds = section(state, "worlds")
            self.env.restore({key: self.group.part(tensor) for key, tensor in worlds.items()})
        else:
            self._restart_worlds()

    def _iterate(self) -> Metrics:
        settings = self.settings
        started = time.perf_counter()
        window = self._collect()
        wait_for(self.env.device)
        collected = time.perf_counter()

        left = 1 - self.step / settings.total_steps if settings.anneal else 1.0
        rows = Rows(window, self.group)
        metrics: Metrics = {"step": self.step + rows.size, "iteration": self.iteration + 1}
        metrics |= self._episodes.record(window, settings.penalty, self.step + rows.size)
        metrics |= self.learner.update(window, rows, self._episodes.mean_length, left)
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise NonFiniteError(f"{broken[0]}. Lower the scale of the reward and the penalty.")
        self.step, self.iteration = self.step + rows.size, self.iteration + 1
        metrics["rollout_seconds"] = collected - started
        metrics["update_seconds"] = time.perf_counter() - collected
        return metrics

    def _collect(self) -> Window:
        if self._by_episode and self.iteration:
            self._restart_worlds()
        learner = self.learner
        window, self._obs = collect(
            self.env, learner.policy, self._obs, self._length, learner.generator, self.group
        )
        if self._by_episode:
            window = first_episodes(window)
        stages = {
            "the environment's first observations": window.obs[0],
            "the environment's observations": window.final_obs,
            "the environment's reward": window.reward,
            "the environment's cost": window.cost,
        }
        require_finite(stages, self.group, "Make the environment give finite numbers.")
        return window

    def _restart_worlds(self) -> None:
        # Evaluation numbers its worlds from 0, so it never meets a layout from training.
        first = MAX_EPISODES + self.iteration * self.settings.worlds
        first += self.group.rank * self.env.count
        self._obs = self.env.reset(self.settings.seed, stagger=self._staggered, first_world=first)
        self._episodes.restart(self._staggered)


def learner_bytes(task: AnyTask, settings: Settings) -> int:
    """A generous estimate of an iteration's peak memory in all, without the simulator's."""
    spaces, hidden = spaces_of(task), settings.hidden
    # Per step: observations before and after, stacked, normalised and in float64; then the
    # activations of a whole-batch pass, and those that a gradient keeps.
    floats = 10 * spaces.observation_size + 6 * spaces.action_size + 32 + 2 * max(hidden)
    if settings.algorithm.step == "trust_region":
        floats += 8 * sum(hidden)
    else:
        floats += 3 * sum(hidden) // (settings.minibatches if settings.ladder == "tr" else 1)
    length = settings.window if settings.outcome == "window" else task.episode_steps
    parameters = (spaces.observation_size + sum(hidden)) * max(hidden)
    return 4 * (floats * settings.worlds * length + 12 * parameters)
