"""What training changes, and the update that changes it. The algorithm chooses the parts."""

import torch
from torch import Tensor, nn

from fastc3po.config.settings import Settings
from fastc3po.distributed import ProcessGroup
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.batch import Batch, Costs
from fastc3po.learning.compilation import EAGER, Compilation
from fastc3po.learning.context import Context, Figures
from fastc3po.learning.cost_tail import Spending
from fastc3po.learning.critic import Critic, Stakes
from fastc3po.learning.easing import Easing
from fastc3po.learning.fade import fade_noise
from fastc3po.learning.finite import count_non_finite
from fastc3po.learning.ranking import Ranker, Ranking
from fastc3po.learning.rollout import Window
from fastc3po.learning.rows import Rows
from fastc3po.learning.schedule import Schedule
from fastc3po.learning.shaping import Payments
from fastc3po.models.mirror import UNCHANGED, mirror_gradients, mirror_weights
from fastc3po.models.networks import ValueNetwork, seeded
from fastc3po.models.policy import Policy
from fastc3po.state import State, copy_state, nest, section
from fastc3po.worlds.spaces import Spaces


class Learner:
    """All of its state is in tensors that change in place, so that a graph can replay an update."""

    def __init__(
        self,
        spaces: Spaces,
        settings: Settings,
        device: torch.device,
        compilation: Compilation = EAGER,
    ) -> None:
        self.settings, self.compilation = settings, compilation
        self.generator = torch.Generator(device).manual_seed(settings.seed)
        self.policy = Policy(spaces, settings).to(device)
        algorithm = find_algorithm(settings.algo)
        has_rule = "limit_rule" in algorithm.setting_names
        is_relative = not has_rule or settings.limit_rule == "relative"
        self._relative = algorithm.constrained and is_relative
        context = Context(settings, device, self.generator, compilation, self._relative)
        self.context = context
        layers, normaliser = self.policy.actor.layers, self.policy.normaliser
        self._forward = context.forward_pass(layers)
        self._forward_raw = context.forward_pass(lambda obs: layers(normaliser(obs)))
        self._normalise = context.forward_pass(normaliser)
        self._ranker = Ranker(settings, device)
        with seeded(settings.seed + 2**30):  # for any networks of their own
            self._policy_step = algorithm.policy_step(self.policy.actor, context)
            self._multiplier = algorithm.multiplier(context) if algorithm.multiplier else None
        for part in filter(None, (self._policy_step, self._multiplier)):
            part.seal()
        scaled = {"critic": settings.scale_values}
        if algorithm.constrained:
            scaled["cost_critic"] = settings.scale_values or self._relative
        with seeded(settings.seed + 2**31):  # not the actor's numbers again
            sizes = spaces.observation_size, settings.hidden, settings.activation
            self._critics = {
                name: Critic(ValueNetwork(*sizes).to(device), context, is_scaled)
                for name, is_scaled in scaled.items()
            }
        self._networks: dict[str, nn.Module] = {
            name: each.network for name, each in self._critics.items()
        }
        if settings.mirror and spaces.symmetry:
            mirror_gradients(self.policy.actor, *spaces.symmetry)
            for network in self._networks.values():
                mirror_weights(network, spaces.symmetry.observation, UNCHANGED)
                mirror_gradients(network, spaces.symmetry.observation, UNCHANGED)
        self._networks["policy"] = self.policy

    def act(self, obs: Tensor, group: ProcessGroup) -> tuple[Tensor, Tensor]:
        """Actions for raw `obs` [n, D]: as sampled, and as the worlds take them."""
        sample = self.policy.actor.distribution(self._forward_raw(obs)).sample(
            self.generator, group
        )
        return sample, self.policy.to_action(sample)

    def update(
        self,
        window: Window,
        rows: Rows,
        spending: Spending,
        episode_steps: Tensor,
        schedule: Schedule,
        easing: Easing,
        payments: Payments | None = None,
    ) -> tuple[Figures, Figures]:
        """Learn from `window`. Gives the metrics, and the counts of non-finite stages.

        Episodes last about `episode_steps` [] of the simulator's. Any `payments` already hold the
        risk profile, so no window is weighted by its rank.
        """
        settings, normaliser, ranker = self.settings, self.policy.normaliser, self._ranker
        obs, final_obs = (
            self._normalise(each.flatten(0, 1)).view_as(each)
            for each in (window.obs, window.final_obs)
        )
        seen = window._replace(obs=obs, final_obs=final_obs)
        figures: Figures = {}
        remaining = schedule.remaining

        ranked = gains = window.reward - easing.penalty * window.cost
        by_window = settings.outcome == "window"
        share = (
            settings.window_steps / episode_steps if by_window else torch.ones_like(episode_steps)
        )
        if settings.ladder == "base":  # equation 10. Centring again would move its baseline.
            sums = gains.sum(0)
            advantages = easing.blend(sums - sums.mean(), ranker.above_baseline(sums, share))
            advantages = advantages.expand_as(gains)
        else:
            utilities, stakes = payments or (ranker.step_utilities(gains, share), None)
            stakes = stakes and Stakes(*(easing.blend(1, each) for each in stakes))
            advantages, figures["value_loss"] = self._critics["critic"].advantages(
                easing.blend(gains, utilities), seen, rows, remaining, stakes
            )
        spread = rows.spread(advantages)
        advantages, costs = advantages / spread, None

        if "cost_critic" in self._critics:
            cost_advantages, unit, figures["cost_value_loss"] = self._cost_advantages(
                seen._replace(cost=spending.steps), rows, remaining
            )
            episode_rows = episode_steps * (rows.size / rows.steps)
            costs = Costs(cost_advantages, spending.level, 1 / (unit * episode_rows))
            if self._multiplier:
                weight = figures["multiplier"] = self._multiplier.update(spending.level, rows.steps)
                advantages = (advantages - weight * cost_advantages) / (1 + weight)
                price = weight * spread / unit if self._relative else weight  # in reward
                ranked = gains - price * spending.steps
        ranking = ranker.rank(ranked, share) if payments is None else Ranking.even(ranked)

        # Weights are never negative, so weighting A is weighting the clipped objective.
        weighted = rows.share(advantages * easing.blend(1, ranking.weights))
        obs, actions = seen.obs.flatten(0, 1), window.actions.flatten(0, 1)
        batch = Batch(
            self.policy.actor, self._forward, rows, schedule, obs, actions, weighted, costs
        )
        figures |= self._policy_step.step(batch, remaining)
        fade_noise(batch, settings)
        # Only now, so that the rollout and the update saw the same normaliser.
        normaliser.absorb(window.obs.flatten(0, 1), rows.live, rows.group)

        faults = self._count_non_finite(ranking.outcomes, advantages, rows)
        return ranker.figures(ranking, share) | figures | batch.figures(), faults

    def adopt(self, state: State) -> None:
        """Take those networks that another run's `state` has, and nothing else."""
        for name, network in self._networks.items():
            if weights := section(state, name):
                network.load_state_dict(weights)

    def state(self) -> State:
        return self._tensors() | {self._generator_key: self.generator.get_state()}

    def restore(self, state: State) -> None:
        tensors = self._tensors()
        # Format 1 may leave out an optimiser that has taken no step.
        unused = {
            key: torch.zeros_like(tensor)
            for key, tensor in tensors.items()
            if (part := key.partition(".")[0]).endswith("_optimiser") and not section(state, part)
        }
        copy_state(state | unused, tensors)
        if self._generator_key in state:
            self.generator.set_state(state[self._generator_key])
        else:
            self.generator.manual_seed(self.settings.seed + int(state["step"]))

    @property
    def _generator_key(self) -> str:
        """Each kind of device has its own kind of generator."""
        return f"generator.{self.generator.device.type}"

    def _tensors(self) -> State:
        return nest(
            **{name: network.state_dict() for name, network in self._networks.items()},
            **{f"{name}_optimiser": each.optimiser.state() for name, each in self._critics.items()},
            policy_optimiser=self._policy_step.state(),
            multiplier=self._multiplier.state() if self._multiplier else {},
        )

    def _cost_advantages(
        self, seen: Window, rows: Rows, remaining: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[T, N], the cost [] that is 1 in them, and the critic's error []."""
        critic = self._critics["cost_critic"]
        if not self._relative:
            advantages, error = critic.advantages(seen.cost, seen, rows, remaining)
            return advantages, torch.ones_like(error), error
        limit = self.settings.cost_limit or 1.0
        advantages, error = critic.advantages(seen.cost / limit, seen, rows, remaining)
        spread = rows.spread(advantages)
        return advantages / spread, spread * limit, error

    def _count_non_finite(self, outcomes: Tensor, advantages: Tensor, rows: Rows) -> Figures:
        weights = {
            f"the {name.replace('_', ' ')} network": torch.cat(
                [tensor.flatten() for tensor in network.state_dict().values()]
            )
            for name, network in self._networks.items()
        }
        stages = {"the outcomes": outcomes, "the advantages": advantages, **weights}
        advice = "Lower the learning rates, or the scale of the reward and the penalty."
        return count_non_finite(stages, advice, rows.group)
