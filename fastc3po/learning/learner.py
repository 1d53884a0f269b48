"""What training changes, and the update that changes it. The settings choose the parts."""

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.batch import Batch, Constraint
from fastc3po.learning.clipped import clipped_step
from fastc3po.learning.critic import Critic, centred, spread
from fastc3po.learning.fade import fade_noise, faded_rate
from fastc3po.learning.finite import require_finite
from fastc3po.learning.metrics import Metrics
from fastc3po.learning.multiplier import Multiplier
from fastc3po.learning.optimiser import Optimiser
from fastc3po.learning.ranking import above_baseline, rank, ranking_metrics, step_utilities
from fastc3po.learning.rollout import Window
from fastc3po.learning.rows import Rows
from fastc3po.learning.trust_region import trust_region_step
from fastc3po.models.networks import ValueNetwork, seeded
from fastc3po.models.policy import Policy
from fastc3po.state import State, nest, section
from fastc3po.worlds.spaces import Spaces


class Learner:
    def __init__(self, spaces: Spaces, settings: Settings, device: torch.device) -> None:
        self.settings = settings
        self.generator = torch.Generator(device).manual_seed(settings.seed)
        self.policy = Policy(spaces, settings).to(device)
        self._optimiser = Optimiser(self.policy, settings.max_grad_norm)
        constraint = settings.algorithm.constraint
        self._multiplier = Multiplier(settings) if constraint == "multiplier" else None
        self._critics = {}
        with seeded(settings.seed + 2**31):  # not the actor's numbers again
            for name in ("critic", "cost_critic") if constraint else ("critic",):
                critic = ValueNetwork(spaces.observation_size, settings.hidden).to(device)
                self._critics[name] = Critic(critic, settings, self.generator)
        self._networks = {"policy": self.policy} | {
            name: critic.network for name, critic in self._critics.items()
        }
        self._optimisers = {"policy": self._optimiser} | {
            name: critic.optimiser for name, critic in self._critics.items()
        }

    def update(self, window: Window, rows: Rows, episode_steps: float, left: float) -> Metrics:
        """Learn from `window`. Episodes last about `episode_steps`; `left` scales the steps."""
        settings, normaliser = self.settings, self.policy.normaliser
        for critic in self._critics.values():
            critic.optimiser.set_rate(left * settings.value_lr)
        seen = window._replace(obs=normaliser(window.obs), final_obs=normaliser(window.final_obs))
        metrics: Metrics = {}

        excess = price = 0.0
        if settings.algorithm.constraint:
            cost = window.cost.sum().item() / rows.size * episode_steps
            excess = (cost - settings.cost_limit) / episode_steps
            if self._multiplier:
                self._multiplier.update(cost, rows.size)
                price = metrics["multiplier"] = self._multiplier.value

        span = settings.window / episode_steps if settings.outcome == "window" else 1.0
        profile = settings.risk._over(span)
        gains = window.reward - settings.penalty * window.cost
        ranking = rank(gains - price * window.cost, profile, settings.estimator, settings.tail)
        if settings.ladder == "base":  # equation 10. Centring again would move its baseline.
            advantages = above_baseline(ranking.outcomes, profile).expand_as(gains)
        else:
            utilities = step_utilities(gains, profile)
            advantages, error = self._critics["critic"].advantages(utilities, seen, rows)
            advantages, metrics["value_loss"] = centred(advantages, rows), error.item()
        advantages = advantages / spread(advantages, rows)

        constraint = None
        if settings.algorithm.constraint:
            cost_advantages, error = self._critics["cost_critic"].advantages(
                window.cost, seen, rows
            )
            cost_advantages, metrics["cost_value_loss"] = (
                centred(cost_advantages, rows),
                error.item(),
            )
            if self._multiplier:
                advantages = (advantages - price * cost_advantages) / (1 + price)
            else:
                constraint = Constraint(rows.share(cost_advantages), excess)

        # Weights are never negative, so weighting A is weighting the clipped objective.
        weighted = rows.share(advantages * ranking.weights)
        obs, actions = rows.of_own(seen.obs), rows.of_own(window.actions)
        batch = Batch(self.policy.actor, rows, obs, actions, weighted)
        if settings.algorithm.step == "trust_region":
            metrics |= trust_region_step(
                batch, left * settings.max_kl, settings.damping, self.generator, constraint
            )
        else:
            self._optimiser.set_rate(left * settings.policy_lr * faded_rate(batch, settings, left))
            metrics |= clipped_step(batch, self._optimiser, settings, self.generator)
        fade_noise(batch, settings, left)
        # Only now, so that the rollout and the update saw the same normaliser.
        normaliser.absorb(rows.of_own(window.obs), rows.group)

        self._require_finite(ranking.outcomes, advantages, rows)
        return ranking_metrics(ranking, profile) | metrics | batch.metrics()

    def adopt(self, state: State) -> None:
        """Take those networks that another run's `state` has, and nothing else."""
        for name, network in self._networks.items():
            if weights := section(state, name):
                network.load_state_dict(weights)

    def state(self) -> State:
        return nest(
            **{name: network.state_dict() for name, network in self._networks.items()},
            **{
                f"{name}_optimiser": optimiser.state()
                for name, optimiser in self._optimisers.items()
            },
            **({"multiplier": self._multiplier.state()} if self._multiplier else {}),
            generator={self.generator.device.type: self.generator.get_state()},
        )

    def restore(self, state: State) -> None:
        for name, network in self._networks.items():
            network.load_state_dict(section(state, name))
            self._optimisers[name].restore(section(state, f"{name}_optimiser"))
        if self._multiplier:
            self._multiplier.restore(state["multiplier"])
        # Each kind of device has its own kind of generator.
        if (saved := state.get(f"generator.{self.generator.device.type}")) is not None:
            self.generator.set_state(saved)
        else:
            self.generator.manual_seed(self.settings.seed + int(state["step"]))

    def _require_finite(self, outcomes: Tensor, advantages: Tensor, rows: Rows) -> None:
        weights = {
            f"the {name.replace('_', ' ')} network": torch.cat(
                [tensor.flatten() for tensor in network.state_dict().values()]
            )
            for name, network in reversed(self._networks.items())  # as they were updated
        }
        stages = {"the outcomes": outcomes, "the advantages": rows.of_all(advantages), **weights}
        advice = "Lower the learning rates, or the scale of the reward and the penalty."
        require_finite(stages, rows.group, advice)
