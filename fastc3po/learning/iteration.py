"""Runs one iteration of training, and holds the state that the next one needs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastc3po.config.settings import MAX_EPISODES, Settings
from fastc3po.devices import Stopwatch
from fastc3po.errors import TrainingError
from fastc3po.learning.action_repeat import ActionRepeat
from fastc3po.learning.agent import Agent
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.compile.capture import Captured
from fastc3po.learning.constraints.estimator import CostEstimator
from fastc3po.learning.constraints.limited_worlds import with_limits
from fastc3po.learning.context import LogRow, Metrics
from fastc3po.learning.learner import Experience
from fastc3po.learning.readout import count_non_finite, to_host
from fastc3po.learning.schedule import Schedule, fraction_remaining
from fastc3po.learning.storage.episodes import EpisodeTracker
from fastc3po.learning.storage.rows import Rows
from fastc3po.learning.storage.window import Window, collect, gather_signals, whole_episodes
from fastc3po.learning.wrappers.wrapper import wrap
from fastc3po.models.networks import bfloat16_products
from fastc3po.state import State, copy_state, nest, section
from fastc3po.worlds.protocol import TrainingWorlds
from fastc3po.worlds.training_task import TrainingTask

_MIN_BURN_IN_STEPS = 250
# Estimates of cost may be biased for this fraction of a run. The multiplier hardly moves so early.
_BIASED_FRACTION = 0.15


class Iteration:
    """Collects a rollout and learns from it, and holds the state that the next one needs.

    Call `start` or `restore`, and then `collect_and_update` and `read_metrics` in turn. On a GPU
    the first only queues work, and the second waits for it. `worlds` are this process's share.
    """

    def __init__(self, task: TrainingTask, worlds: TrainingWorlds, agent: Agent) -> None:
        context, self.agent = agent.context, agent
        settings, device = context.settings, worlds.device
        self.settings, self.group = settings, context.group
        self.step = 0  # the simulator's steps so far, in all worlds
        self.number = 0  # iterations so far

        if context.algorithm.constrained:
            worlds = with_limits(worlds, task, settings)
        layers = wrap(worlds, agent.wrappers)
        self.worlds, self._wrappers = layers[-1], layers[1:]
        # Action repeat is outermost, so that the wrappers see every step, as in evaluation.
        self._repeat = ActionRepeat(self.worlds, agent)
        self._by_episode = settings.outcome == "episode"
        self._staggered = task.is_builtin and not self._by_episode

        # The log is of the task's own reward and cost. Wrappers may give others to learn from.
        new_tracker = partial(
            EpisodeTracker,
            count=settings.worlds,
            max_steps=task.episode_steps,
            fixed_length=task.has_fixed_length,
            device=device,
            action_repeat=settings.action_repeat,
        )
        self._episodes = new_tracker()
        self._wrapped_episodes = new_tracker() if agent.wrappers else None
        limits = settings.limits if context.algorithm.constrained else Settings().limits
        self.estimators = [
            CostEstimator(context.for_limit(limit), index, task, new_tracker)
            for index, limit in enumerate(limits)
        ]

        self._length = _rollout_length(task, settings)
        least_batch = settings.least_batch if settings.may_join_episodes else 0
        steps_per_action = settings.worlds * settings.action_repeat
        self._episode_starts = max(1, math.ceil(least_batch / steps_per_action))
        needs_burn_in = self._staggered and task.starts_clear
        self._burn_in_windows = _burn_in_windows(task, settings) if needs_burn_in else 0

        size = context.spaces.observation_size
        self._obs = torch.zeros(worlds.count, size, device=device)  # where the next window starts
        self._pace = torch.ones((), dtype=torch.float64, device=device)  # See `Schedule.of`.
        self._metrics: Metrics = {}  # of the last iteration, still on the device
        self._non_finite: Metrics = {}  # likewise: counts of non-finite numbers, by cause
        self._graphs: dict[str, Callable[..., Any]] = {}

    @property
    def finished(self) -> bool:
        """Return whether the run has taken all of its steps."""
        return self.step >= self.settings.steps

    @property
    def episode_steps(self) -> float:
        """Return the approximate mean length of recent episodes."""
        return self._episodes.mean_length.item()

    def start(self) -> None:
        """Reset the worlds, and prepare the first iteration of a new run."""
        self._restart_worlds()
        self.agent.policy.normaliser.update(self._obs, group=self.group)
        self._burn_in()

    def collect_and_update(self) -> None:
        """Collect a window of steps from every world, and learn from it."""
        compilation = self.agent.context.compilation
        self._stopwatch = Stopwatch(self.worlds.device)
        if self._by_episode and self.number:
            self._restart_worlds()
        window = self._rollout(self._is_closed_loop())
        self._stopwatch.lap("rollout_seconds")

        remaining = torch.full_like(self._pace, fraction_remaining(self.settings, self.step))
        update: Callable[..., Any] = self._update
        if compilation.captured_update:
            update = self._captured("update", update)
        with bfloat16_products(compilation.bfloat16):
            self._metrics, self._non_finite = update(window, remaining)
        self._stopwatch.lap("update_seconds")

    def _update(self, window: Window, remaining: Tensor) -> tuple[Metrics, Metrics]:
        """Learn from `window`. Return the metrics, and counts of non-finite numbers by cause."""
        window = gather_signals(window, self.group)
        rows = Rows(window, self.group, self.agent.context.has_fixed_length)
        non_finite = self._non_finite_in_worlds(window)
        experience, statistics = self._estimate(window, rows, remaining)

        metrics: Metrics = {}
        for part in (*self._wrappers, self.agent.learner):
            metrics |= part.learn(experience)
        taken = metrics.keys() & {*statistics, "step", "iteration", "cost_rate"}
        if taken:
            raise TrainingError(f"The log already has a metric {min(taken)}. Rename yours.")

        # The normaliser changes last, so that the rollout and the update saw the same one.
        stride = rows.sampling_stride
        live = rows.live.view(len(window.obs), -1)[::stride].flatten()
        self.agent.policy.normaliser.update(window.obs[::stride].flatten(0, 1), live, self.group)
        non_finite |= self._non_finite_in_learner(experience.watched)
        return statistics | metrics, non_finite

    def _estimate(
        self, window: Window, rows: Rows, remaining: Tensor
    ) -> tuple[Experience, Metrics]:
        """Track the window's episodes, and estimate the cost that a limit constrains."""
        episodes, scored = self._episodes, window.scored
        progress = task_progress = episodes.progress(scored)
        if self._wrapped_episodes:
            progress = self._wrapped_episodes.progress(window)
            self._wrapped_episodes.advance(window)
        statistics = {"steps": rows.steps} | episodes.record(scored, self.settings.penalty)

        length, costs = episodes.mean_length, {}
        for estimator in self.estimators:
            costs[estimator.limit.name], found = estimator.estimate(
                window, rows, task_progress, length
            )
            statistics = found | statistics
        schedule = Schedule.of(self.settings, remaining, self._pace, rows.steps)
        experience = Experience(window, rows, progress, costs, length, schedule, watched={})
        return experience, statistics

    def read_metrics(self) -> LogRow:
        """Wait for the iteration to end, and return its row of the log."""
        values = to_host(self._non_finite | self._metrics)
        causes = [cause for cause in self._non_finite if values.pop(cause)]
        advice = "Lower the scale of the reward and the penalty."
        causes += [f"{name}. {advice}" for name, x in values.items() if not math.isfinite(x)]
        if causes:
            raise TrainingError(
                f"Training turned non-finite in iteration {self.number + 1:,}, after step "
                f"{self.step:,}. It began in {causes[0]}"
            )
        step = self.step + int(values.pop("steps"))
        row = self._episodes.finish_metrics(values, step)
        self.step, self.number = step, self.number + 1
        return {"step": step, "iteration": self.number, **row, **self._stopwatch.laps()}

    def state(self) -> State:
        """Return all that the next iteration depends on. It is the same in every process."""
        rows = {key: tensor.cpu() for key, tensor in self._per_world_state().items()}
        parts = self.group.all_gather_object(rows | nest(worlds=self.worlds.snapshot()))
        worlds = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        counts = {"step": torch.tensor(self.step), "iteration": torch.tensor(self.number)}
        counts["schedule_left"] = self._pace * fraction_remaining(self.settings, self.step)
        return self.agent.state() | worlds | counts | self._estimator_state()

    def restore(self, state: State, keep_worlds: bool = True) -> None:
        """Load what `state` returned. Without `keep_worlds`, the worlds start new episodes.

        It raises KeyError or ValueError if `state` has other keys or shapes.
        """
        self.agent.restore(state)
        self.step, self.number = int(state["step"]), int(state["iteration"])
        copy_state(state, self._estimator_state())
        remaining = fraction_remaining(self.settings, self.step)
        self._pace.copy_(state["schedule_left"] / (remaining or 1))
        per_world = self._per_world_state()
        copy_state({key: self.group.part(state[key]) for key in per_world}, per_world)
        if keep_worlds:
            worlds = section(state, "worlds")
            self.worlds.restore({key: self.group.part(tensor) for key, tensor in worlds.items()})
        else:
            self._restart_worlds()
            self._burn_in()

    def _captured(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the CUDA graph of the first `function` that was given under this `name`."""
        if name not in self._graphs:
            context = self.agent.context
            on_failure = context.compilation.on_failure
            self._graphs[name] = Captured(name, function, self, context.generator, on_failure)
        return self._graphs[name]

    def _is_closed_loop(self) -> bool:
        """Return whether the next batch reaches the run's last part, where only noise repeats."""
        settings = self.settings
        if settings.action_repeat == 1 or not settings.closed_loop:
            return False
        actions = self._length or math.ceil(self.episode_steps / settings.action_repeat)
        batch_end = self.step + settings.worlds * actions * settings.action_repeat
        return batch_end > (1 - settings.closed_loop) * settings.steps

    def _rollout(self, closed_loop: bool = False) -> Window:
        advance = self._repeat.closed_loop if closed_loop else self._repeat.open_loop
        act, starts = self.agent.learner.act, self._episode_starts

        def rollout() -> Window:
            window, obs = collect(act, advance, self._obs, self._length, self.group, starts)
            self._obs.copy_(obs)
            return whole_episodes(window, starts) if self._by_episode else window

        compilation = self.agent.context.compilation
        if compilation.captured_rollout:
            return self._captured("closed-loop rollout" if closed_loop else "rollout", rollout)()
        with bfloat16_products(compilation.bfloat16):
            return rollout()

    def _non_finite_in_worlds(self, window: Window) -> Metrics:
        stages = {
            "the environment's first observations": window.obs[0],
            "the environment's observations": window.final_obs,
            "the environment's reward": window.scored.reward,
            "the environment's cost": window.scored.cost,
        }
        return count_non_finite(stages, "Make the environment give finite numbers.", self.group)

    def _non_finite_in_learner(self, watched: dict[str, Tensor]) -> Metrics:
        weights = {}
        for name, network in self.agent.networks().items():
            tensors = [each.flatten() for each in network.state_dict().values()]
            if tensors:
                weights[f"the {name.replace('_', ' ')} network"] = torch.cat(tensors)
        advice = "Lower the learning rates, or the scale of the reward and the penalty."
        return count_non_finite(watched | weights, advice, self.group)

    def _per_world_state(self) -> State:
        """Return the state that has a row for each world, other than the simulator's."""
        wrappers = {f"wrapper{index}_rows": x.rows() for index, x in enumerate(self._wrappers)}
        return nest(obs=self._obs, **wrappers)

    def _estimator_state(self) -> State:
        """Return the state of the episode statistics and the cost estimators, by checkpoint key."""
        state = nest(episodes=self._episodes.state())
        if self._wrapped_episodes:
            state |= nest(learnt=self._wrapped_episodes.state())
        for estimator in self.estimators:
            state |= estimator.state()
        return state

    def _restart_worlds(self) -> None:
        # Evaluation numbers its worlds from 0, so it never meets a layout from training.
        first = MAX_EPISODES + self.number * self.settings.worlds
        first += self.group.rank * self.worlds.count
        obs = self.worlds.reset(self.settings.seed, stagger=self._staggered, first_world=first)
        if obs.shape != self._obs.shape:
            raise TrainingError(
                f"The worlds give observations of shape {list(obs.shape)}, and their task's spaces "
                f"say {list(self._obs.shape)}."
            )
        self._obs.copy_(obs)
        self._episodes.restart(self._staggered)
        if self._wrapped_episodes:
            self._wrapped_episodes.restart(self._staggered)
        for estimator in self.estimators:
            estimator.restart(self._staggered)

    def _burn_in(self) -> None:
        """Play out the staggered first episodes, and learn nothing from them.

        They all begin clear of every object, so their steps would bias the estimate of cost
        downwards.
        """
        for _ in range(self._burn_in_windows):
            window = gather_signals(self._rollout(), self.group)
            self._episodes.advance(window.scored)
            if self._wrapped_episodes:
                self._wrapped_episodes.advance(window)
            for estimator in self.estimators:
                estimator.advance(window)


def _rollout_length(task: TrainingTask, settings: Settings) -> int | None:
    """Return the actions in a window, or None where it lasts until its episodes have ended."""
    if settings.outcome != "episode":
        return settings.window_steps // settings.action_repeat
    if task.is_builtin:
        return math.ceil(task.episode_steps / settings.action_repeat)
    return None


def _burn_in_windows(task: TrainingTask, settings: Settings) -> int:
    """Return how many windows to play before training, so that estimates of cost are soon valid.

    They are valid once the first episodes are over. A long run may begin before that.
    """
    # Where lengths vary, the short episodes end first, so the long ones are waited for too.
    first_episodes = task.episode_steps * (1 if task.has_fixed_length else 2)
    in_training = _BIASED_FRACTION * settings.steps / settings.worlds
    steps = max(first_episodes - in_training, min(first_episodes, _MIN_BURN_IN_STEPS))
    return math.ceil(steps / settings.window_steps)


def learner_bytes(task: TrainingTask, settings: Settings) -> int:
    """Overestimate an iteration's peak memory over all processes, without the simulator's."""
    spaces, hidden, algorithm = task.spaces, settings.hidden, find_algorithm(settings.algo)
    length = settings.window if settings.outcome == "window" else task.episode_steps
    rows = settings.worlds * math.ceil(length / settings.action_repeat) + settings.least_batch
    # Per row: observations before and after, stacked and in float64; then what a gradient keeps.
    floats = 6 * spaces.observation_size + 6 * spaces.action_size + 32
    if algorithm.policy_step:
        floats += algorithm.policy_step.floats_per_row(settings)
    parameters = (spaces.observation_size + sum(hidden)) * max(hidden)
    own = algorithm.learner.bytes_needed(spaces, settings, rows)
    return 4 * (floats * rows + 12 * parameters) + own
