"""The on-policy learner: from one window to advantages, and from those to a policy step."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fastc3po.config.settings import Settings
from fastc3po.learning.advantages.critic import Critic, Stakes
from fastc3po.learning.advantages.easing import Easing
from fastc3po.learning.advantages.ranking import Ranker, Ranking
from fastc3po.learning.advantages.shaping import BandedShaping, Shaping, is_shaped
from fastc3po.learning.context import Context, Metrics
from fastc3po.learning.learner import Experience, Learner
from fastc3po.learning.on_policy.batch import Batch, Costs
from fastc3po.learning.on_policy.fade import fade_noise
from fastc3po.learning.storage.window import Window
from fastc3po.models.networks import seeded
from fastc3po.models.policy import Policy
from fastc3po.state import State, nest
from fastc3po.worlds.spaces import Spaces


class OnPolicy(Learner):
    """The algorithm chooses its policy step, and any multiplier."""

    _given: ClassVar[tuple[str, ...]] = (*Learner._given, "_ranker")

    def __init__(self, policy: Policy, context: Context) -> None:
        super().__init__(policy, context)
        settings, algorithm = context.settings, context.algorithm
        self._forward = context.forward_pass(policy.actor.layers)
        self._normalise = context.forward_pass(policy.normaliser)
        self._ranker = Ranker(settings, context.device)
        shaping = BandedShaping if context.bands > 1 else Shaping
        self.shaping = shaping(context) if is_shaped(settings) else None
        self.policy_step = algorithm.policy_step(policy.actor, context)
        self.multiplier = algorithm.multiplier(context) if algorithm.multiplier else None
        with seeded(settings.seed + 2**31):  # whatever networks those two have drawn
            self.critic = Critic(context, settings.scale_values)
            is_scaled = settings.scale_values or context.relative_limit
            self.cost_critic = Critic(context, is_scaled) if algorithm.prices_cost else None

    def learn(self, experience: Experience) -> Metrics:
        window, rows, progress, cost, episode_steps, schedule, watched = experience
        settings, ranker, metrics = self.settings, self._ranker, {}
        obs, final_obs = (
            self._normalise(each.flatten(0, 1)).view_as(each)
            for each in (window.obs, window.final_obs)
        )
        seen = window._replace(obs=obs, final_obs=final_obs)
        easing = Easing(settings, schedule)
        ranked = gains = window.reward - easing.penalty * window.cost
        by_window = settings.outcome == "window"
        share = (settings.window_steps if by_window else episode_steps) / episode_steps

        # The advantages of the gains. Payments hold the risk profile, and ranks bring it below.
        if settings.ladder == "base":  # equation 10. Centring again would move its baseline.
            sums = gains.sum(0)
            advantages = easing.blend(sums - sums.mean(), ranker.above_baseline(sums, share))
            advantages = advantages.expand_as(gains)
        else:
            if self.shaping:
                paid, stakes = self.shaping.payments(
                    window, progress, episode_steps, easing.penalty
                )
                stakes = Stakes(*(easing.blend(1, each) for each in stakes))
            else:
                paid, stakes = ranker.step_utilities(gains, share), None
            advantages, _, metrics["value_loss"] = self.critic.learn(
                easing.blend(gains, paid), seen, rows, schedule.remaining, stakes
            )
        if self.context.bands > 1:
            advantages = rows.standardised_in_bands(advantages, self.context.bands)
        spread = rows.spread(advantages)
        advantages, costs = advantages / spread, None

        # Those of cost, and the multiplier that sets one against the other.
        if self.cost_critic:
            costs, unit, metrics["cost_value_loss"] = self._costs(
                self.cost_critic, experience, seen
            )
            if self.multiplier:
                weight = metrics["multiplier"] = self.multiplier.update(cost.level, rows.steps)
                advantages = (advantages - weight * costs.advantages) / (1 + weight)
                price = weight * spread / unit if self.context.relative_limit else weight
                ranked = gains - price * cost.steps

        # Weights are never negative, so weighting A is weighting the clipped objective.
        ranking = Ranking.even(ranked) if self.shaping else ranker.rank(ranked, share)
        weighted = advantages * easing.blend(1, ranking.weights)
        watched |= {"the outcomes": ranking.outcomes, "the advantages": advantages}

        batch = Batch(self.policy.actor, self._forward, experience, seen, weighted, costs, settings)
        metrics |= self.policy_step.step(batch, schedule.remaining)
        fade_noise(batch, settings)
        return ranker.metrics(ranking, share) | metrics | batch.metrics()

    @classmethod
    def bytes_needed(cls, spaces: Spaces, settings: Settings, rows: int) -> int:
        """For normalised observations, and the activations of a whole-batch pass."""
        return 4 * rows * (4 * spaces.observation_size + 2 * max(settings.hidden))

    def networks(self) -> dict[str, nn.Module]:
        own = {f"policy_optimiser.{k}": x for k, x in self.policy_step.members(nn.Module).items()}
        return own | {name: critic.network for name, critic in self._critics.items()}

    def saved(self) -> State:
        state = nest(
            policy_optimiser=self.policy_step.state(),
            multiplier=self.multiplier.state() if self.multiplier else {},
            shaping=self.shaping.state() if self.shaping else {},
        )
        for name, critic in self._critics.items():
            optimiser = {f"{name}_optimiser": critic.optimiser.state()}
            state |= nest(**{name: critic.network.state_dict()}, **optimiser)
        return state

    @property
    def _critics(self) -> dict[str, Critic]:
        return {"critic": self.critic} | ({"cost_critic": x} if (x := self.cost_critic) else {})

    def _costs(
        self, critic: Critic, experience: Experience, seen: Window
    ) -> tuple[Costs, Tensor, Tensor]:
        """Also the cost [] that is 1 in their advantages, and the critic's error []."""
        rows, cost, is_relative = experience.rows, experience.cost, self.context.relative_limit
        limit = (self.settings.cost_limit or 1.0) if is_relative else 1.0
        found = critic.learn(cost.steps / limit, seen, rows, experience.schedule.remaining)
        spread = rows.spread(found.advantages) if is_relative else torch.ones_like(found.error)
        unit, episode_rows = spread * limit, experience.episode_steps * (rows.size / rows.steps)
        rise = 1 / (unit * episode_rows)
        costs = Costs(found.advantages / spread, found.values * limit, cost.level, rise)
        return costs, unit, found.error
