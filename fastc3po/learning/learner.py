"""What training changes, and the update that changes it. The algorithm chooses the parts."""

import torch
from torch import Tensor, nn

from fastc3po.config.settings import Settings
from fastc3po.distributed import ProcessGroup
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.batch import Batch, Limit
from fastc3po.learning.compilation import EAGER, Compilation
from fastc3po.learning.context import Context, Figures
from fastc3po.learning.critic import Critic
from fastc3po.learning.fade import fade_noise
from fastc3po.learning.finite import count_non_finite
from fastc3po.learning.ranking import Ranker
from fastc3po.learning.rollout import Window
from fastc3po.learning.rows import Rows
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
        context = Context(settings, device, self.generator, compilation)
        layers, normaliser = self.policy.actor.layers, self.policy.normaliser
        self._forward = context.forward_pass(layers)
        self._forward_raw = context.forward_pass(lambda obs: layers(normaliser(obs)))
        self._ranker = Ranker(settings, device)
        self._policy_step = algorithm.policy_step(self.policy.actor, context)
        self._multiplier = algorithm.multiplier(context) if algorithm.multiplier else None
        with seeded(settings.seed + 2**31):  # not the actor's numbers again
            self._critics = {
                name: Critic(
                    ValueNetwork(spaces.observation_size, settings.hidden).to(device), context
                )
                for name in (("critic", "cost_critic") if algorithm.constrained else ("critic",))
            }
        self._networks: dict[str, nn.Module] = {
            name: each.network for name, each in self._critics.items()
        }
        self._networks["policy"] = self.policy

    def act(self, obs: Tensor, group: ProcessGroup) -> tuple[Tensor, Tensor]:
        """Actions for raw `obs` [n, D]: as sampled, and as the worlds take them."""
        sample = self.policy.actor.distribution(self._forward_raw(obs)).sample(
            self.generator, group
        )
        return sample, self.policy.to_action(sample)

    def update(
        self, window: Window, rows: Rows, episode_steps: Tensor, remaining: Tensor
    ) -> tuple[Figures, Figures]:
        """Learn from `window`. Gives the metrics, and the counts of non-finite stages.

        Episodes last about `episode_steps` [], and `remaining` [] scales the steps.
        """
        settings, normaliser, ranker = self.settings, self.policy.normaliser, self._ranker
        seen = window._replace(obs=normaliser(window.obs), final_obs=normaliser(window.final_obs))
        figures: Figures = {}

        ranked = gains = window.reward - settings.penalty * window.cost
        episode_cost = window.cost.sum(dtype=torch.float64) / rows.size * episode_steps
        if self._multiplier:
            figures["multiplier"] = self._multiplier.update(episode_cost, rows.size)
            ranked = gains - figures["multiplier"] * window.cost
        by_window = settings.outcome == "window"
        share = settings.window / episode_steps if by_window else torch.ones_like(episode_steps)
        ranking = ranker.rank(ranked, share)

        if settings.ladder == "base":  # equation 10. Centring again would move its baseline.
            advantages = ranker.above_baseline(ranking.outcomes, share).expand_as(gains)
        else:
            advantages, figures["value_loss"] = self._critics["critic"].advantages(
                ranker.step_utilities(gains, share), seen, rows, remaining
            )
        advantages, limit = advantages / rows.spread(advantages), None
        if cost_critic := self._critics.get("cost_critic"):
            cost_advantages, figures["cost_value_loss"] = cost_critic.advantages(
                window.cost, seen, rows, remaining
            )
            if self._multiplier:
                advantages = self._multiplier.combine(
                    advantages, cost_advantages, figures["multiplier"]
                )
            if self._policy_step.keeps_limit:
                excess = (episode_cost - settings.cost_limit) / episode_steps
                limit = Limit(rows.share(cost_advantages), excess)

        # Weights are never negative, so weighting A is weighting the clipped objective.
        weighted = rows.share(advantages * ranking.weights)
        obs, actions = seen.obs.flatten(0, 1), window.actions.flatten(0, 1)
        batch = Batch(self.policy.actor, self._forward, rows, obs, actions, weighted, limit)
        figures |= self._policy_step.step(batch, remaining)
        fade_noise(batch, settings, remaining)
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
