"""One iteration of training, and the state that the next one needs."""

import math
import time

import torch

from fastc3po.advantage import make_batch, rank_windows
from fastc3po.checkpoint import State, nest, section
from fastc3po.devices import wait_for
from fastc3po.environment import TrainingEnvironment
from fastc3po.errors import TrainingError
from fastc3po.learner import Learner
from fastc3po.metrics import EpisodeTracker, Metrics, ranking_metrics
from fastc3po.rollout import collect
from fastc3po.settings import MAX_EPISODES, Settings
from fastc3po.update import update_critic, update_policy


class Trainer:
    def __init__(
        self, env: TrainingEnvironment, learner: Learner, settings: Settings, episode_steps: int
    ) -> None:
        self.env = env
        self.learner = learner
        self.settings = settings
        self.iteration = 0
        self._episodes = EpisodeTracker(env.count, episode_steps, env.device)
        table = settings.risk.weights(env.count, settings.tail)
        self._table = torch.tensor(table, dtype=torch.float32, device=env.device)
        # Evaluation numbers its worlds from 0, so it never meets a layout from training.
        self._obs = env.reset(settings.seed, stagger=True, first_world=MAX_EPISODES)
        learner.policy.normaliser.absorb(self._obs)

    @property
    def step(self) -> int:
        return self.iteration * self.settings.batch_steps

    def iterate(self) -> Metrics:
        learner, settings, policy = self.learner, self.settings, self.learner.policy
        started = time.perf_counter()
        window, self._obs = collect(self.env, policy, self._obs, settings.window, learner.generator)
        wait_for(self.env.device)
        collected = time.perf_counter()

        left = 1 - self.iteration / settings.iterations
        learner.set_learning_rates(left * settings.policy_lr, left * settings.value_lr)
        utilities = window.reward - settings.penalty * window.cost
        ranking = rank_windows(utilities, self._table)
        batch = make_batch(learner, window, utilities, ranking.weights, settings)
        value_loss = update_critic(learner, batch, settings)
        policy_metrics = update_policy(learner, batch, settings)
        # Only now, so that the rollout and the update saw the same normaliser.
        policy.normaliser.absorb(window.obs)
        self.iteration += 1

        metrics: Metrics = {
            "step": self.step,
            "iteration": self.iteration,
            **self._episodes.record(window, settings.penalty),
            **ranking_metrics(ranking, settings.risk),
            **policy_metrics,
            "value_loss": value_loss.item(),
            "entropy": batch.behaviour.entropy().item(),
            "action_std": batch.behaviour.log_std.exp().mean().item(),
            "rollout_seconds": collected - started,
            "update_seconds": time.perf_counter() - collected,
        }
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise TrainingError(
                f"Training became non-finite at step {self.step:,}, in {', '.join(broken)}. "
                "Lower the learning rates, or the scale of the reward and the penalty."
            )
        return metrics

    def state(self) -> State:
        """All that the next iteration depends on. The tensors are live, not copies."""
        return self.learner.state() | nest(
            step=torch.tensor(self.step),
            obs=self._obs,
            episodes=self._episodes.state(),
            worlds=self.env.snapshot(),
        )

    def restore(self, state: State) -> None:
        self.learner.restore(state)
        self.iteration = int(state["step"]) // self.settings.batch_steps
        self._obs = state["obs"].to(self.env.device)
        self._episodes.restore(section(state, "episodes"))
        self.env.restore(section(state, "worlds"))


def learner_bytes(observation_size: int, action_size: int, settings: Settings) -> int:
    """A generous estimate of an iteration's peak memory, without the simulator's."""
    # Per step: observations before and after, stacked, normalised and in float64; then the
    # activations of a whole-batch pass, and those that a minibatch keeps for its gradient.
    floats = 8 * observation_size + 6 * action_size + 32 + 2 * max(settings.hidden)
    floats += 3 * sum(settings.hidden) // settings.minibatches
    parameters = (observation_size + sum(settings.hidden)) * max(settings.hidden)
    return 4 * (floats * settings.batch_steps + 8 * parameters)
