"""One iteration of training, and the state that the next one needs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fastc3po.config.settings import MAX_EPISODES, Settings
from fastc3po.devices import Stopwatch
from fastc3po.distributed import ALONE, ProcessGroup
from fastc3po.errors import TrainingError
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.capture import Captured
from fastc3po.learning.context import Figures, Metrics
from fastc3po.learning.cost_tail import CostTail, Spending
from fastc3po.learning.easing import Easing
from fastc3po.learning.episodes import EpisodeTracker
from fastc3po.learning.finite import count_non_finite
from fastc3po.learning.learner import Learner
from fastc3po.learning.rollout import Window, collect, first_episodes, joined
from fastc3po.learning.rows import Rows
from fastc3po.learning.schedule import Schedule, share_remaining
from fastc3po.learning.shaping import Shaping, is_shaped
from fastc3po.learning.wrappers.held_actions import HeldActions
from fastc3po.state import State, copy_state, nest, section
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.tasks import AnyTask, spaces_of
from fastc3po_envs import Task


class Iteration:
    """Call `start` or `restore`, and then `launch` and `read` in turn.

    `launch` only queues work on a GPU, so the host may serve other runs until it calls `read`.
    `worlds` are this process's share.
    """

    def __init__(
        self, task: AnyTask, worlds: TrainingWorlds, learner: Learner, group: ProcessGroup = ALONE
    ) -> None:
        self.settings = settings = learner.settings
        hold = settings.action_repeat
        worlds = HeldActions(worlds, learner.context) if hold > 1 else worlds
        self.worlds, self.learner, self.group = worlds, learner, group
        self.step = self.number = 0
        ours, self._by_episode = isinstance(task, Task), settings.outcome == "episode"
        self._staggered = ours and not self._by_episode
        fixed = isinstance(task, Task) and not task.terminate_on_cost
        self._episodes = EpisodeTracker(
            settings.worlds, task.episode_steps, fixed, worlds.device, hold
        )
        alpha = settings.cost_tail_share
        self._tail = CostTail(alpha, settings, worlds.device) if alpha < 1 else None
        self._shaping = Shaping(settings, fixed, worlds.device) if is_shaped(settings) else None
        episode_actions = math.ceil(task.episode_steps / hold) if ours else None
        self._length = episode_actions if self._by_episode else settings.window_steps // hold
        # Where lengths vary, the short episodes end first, so the long ones are waited for too.
        settling_steps = task.episode_steps * (1 if fixed else 2)
        self._settling_windows = self._staggered * math.ceil(settling_steps / settings.window_steps)
        size = learner.policy.spaces.observation_size
        self._obs = torch.zeros(worlds.count, size, device=worlds.device)  # of the next window
        self._pace = torch.ones((), dtype=torch.float64, device=worlds.device)  # of the schedule

        self._rollout: Callable[[], Window] = self._collect
        self._update: Callable[[Window, Tensor], tuple[Figures, Figures]] = self._learn
        checked_by = self, learner.generator, learner.compilation.on_failure
        if learner.compilation.captured_rollout:
            self._rollout = Captured("rollout", self._collect, *checked_by)
        if learner.compilation.captured_update:
            self._update = Captured("update", self._learn, *checked_by)

    @property
    def finished(self) -> bool:
        return self.step >= self.settings.steps

    def start(self) -> None:
        self._restart_worlds()
        self.learner.policy.normaliser.absorb(self._obs, group=self.group)
        self._settle_worlds()

    def launch(self) -> None:
        share, device = share_remaining(self.settings, self.step), self.worlds.device
        remaining = torch.full((), share, dtype=torch.float64, device=device)
        self._stopwatch = Stopwatch(device)
        if self._by_episode and self.number:
            self._restart_worlds()
        window = self._rollout()
        self._stopwatch.lap("rollout_seconds")
        self._figures, self._faults = self._update(window, remaining)
        self._stopwatch.lap("update_seconds")

    def read(self) -> Metrics:
        """Wait for the iteration that was launched, and give its row of the log."""
        values = _to_host(self._faults | self._figures)
        causes = [cause for cause in self._faults if values.pop(cause)]
        advice = "Lower the scale of the reward and the penalty."
        causes += [f"{name}. {advice}" for name, x in values.items() if not math.isfinite(x)]
        if causes:
            raise TrainingError(
                f"Training turned non-finite in iteration {self.number + 1:,}, after step "
                f"{self.step:,}. It began in {causes[0]}"
            )
        step = self.step + int(values.pop("steps"))
        metrics = self._episodes.conclude(values, step)
        self.step, self.number = step, self.number + 1
        return {"step": step, "iteration": self.number, **metrics, **self._stopwatch.laps()}

    def state(self) -> State:
        """All that the next iteration depends on, the same in every process."""
        parts = self.group.poll(nest(obs=self._obs.cpu(), worlds=self.worlds.snapshot()))
        worlds = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        counts = {"step": torch.tensor(self.step), "iteration": torch.tensor(self.number)}
        counts["schedule_left"] = self._pace * share_remaining(self.settings, self.step)
        return self.learner.state() | worlds | counts | self._tallies()

    def restore(self, state: State, keep_worlds: bool = True) -> None:
        """Raises KeyError or ValueError if `state` is of another shape."""
        self.learner.restore(state)
        self.step, self.number = int(state["step"]), int(state["iteration"])
        tallies = self._tallies()
        # Earlier formats remembered no lengths.
        none = {k: torch.zeros_like(x) for k, x in tallies.items() if "shaping.lengths" in k}
        copy_state(none | state, tallies)
        self._pace.copy_(state["schedule_left"] / (share_remaining(self.settings, self.step) or 1))
        if keep_worlds:
            copy_state({"obs": self.group.part(state["obs"])}, {"obs": self._obs})
            worlds = section(state, "worlds")
            self.worlds.restore({key: self.group.part(tensor) for key, tensor in worlds.items()})
        else:
            self._restart_worlds()
            self._settle_worlds()

    def _tallies(self) -> State:
        parts = {"episodes": self._episodes, "tail": self._tail, "shaping": self._shaping}
        return nest(**{name: part.state() for name, part in parts.items() if part})

    def _collect(self) -> Window:
        window, obs = collect(self.worlds, self.learner.act, self._obs, self._length, self.group)
        self._obs.copy_(obs)
        return first_episodes(window) if self._by_episode else window

    def _learn(self, window: Window, remaining: Tensor) -> tuple[Figures, Figures]:
        window = joined(window, self.group)
        stages = {
            "the environment's first observations": window.obs[0],
            "the environment's observations": window.final_obs,
            "the environment's reward": window.reward,
            "the environment's cost": window.cost,
        }
        faults = count_non_finite(stages, "Make the environment give finite numbers.", self.group)
        rows = Rows(window, self.group)
        progress = self._episodes.progress(window) if self._tail or self._shaping else None
        figures = {"steps": rows.steps} | self._episodes.record(window, self.settings.penalty)
        length = self._episodes.mean_length
        spending = Spending(window.cost, window.cost.sum(dtype=torch.float64) / rows.steps * length)
        if self._tail and progress:
            self._tail.remember(progress)
            spending = self._tail.spending(spending, progress, length)
            figures["cost_tail_estimate"] = spending.level
        schedule = Schedule.of(self.settings, remaining, self._pace, rows.steps)
        easing, payments = Easing(self.settings, schedule), None
        if self._shaping and progress:
            payments = self._shaping.payments(window, progress, length, easing.penalty)
        learnt, later = self.learner.update(
            window, rows, spending, length, schedule, easing, payments
        )
        return figures | learnt, faults | later

    def _restart_worlds(self) -> None:
        # Evaluation numbers its worlds from 0, so it never meets a layout from training.
        first = MAX_EPISODES + self.number * self.settings.worlds
        first += self.group.rank * self.worlds.count
        obs = self.worlds.reset(self.settings.seed, stagger=self._staggered, first_world=first)
        self._obs.copy_(obs)
        self._episodes.restart(self._staggered)

    def _settle_worlds(self) -> None:
        """Play out the staggered first episodes, and learn nothing from them.

        They all begin clear of every object, so their steps cost far less than a whole episode's.
        """
        for _ in range(self._settling_windows):
            self._episodes.follow(joined(self._rollout(), self.group))


def learner_bytes(task: AnyTask, settings: Settings) -> int:
    """A generous estimate of an iteration's peak memory in all, without the simulator's."""
    spaces, hidden = spaces_of(task), settings.hidden
    # Per step: observations before and after, stacked, normalised and in float64; then the
    # activations of a whole-batch pass, and those that a gradient keeps.
    floats = 10 * spaces.observation_size + 6 * spaces.action_size + 32 + 2 * max(hidden)
    floats += find_algorithm(settings.algo).policy_step.floats_per_row(settings)
    length = settings.window if settings.outcome == "window" else task.episode_steps
    length = math.ceil(length / settings.action_repeat)
    parameters = (spaces.observation_size + sum(hidden)) * max(hidden)
    return 4 * (floats * settings.worlds * length + 12 * parameters)


def _to_host(figures: Figures) -> Metrics:
    """In one read. Counts stay whole numbers."""
    values = torch.stack([each.double() for each in figures.values()]).tolist()
    return {
        name: value if tensor.is_floating_point() else int(value)
        for (name, tensor), value in zip(figures.items(), values, strict=True)
    }
