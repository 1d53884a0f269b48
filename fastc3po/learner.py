"""What training changes: the networks, their optimisers and the random numbers."""

import torch
from torch import Tensor

from fastc3po.checkpoint import State, nest, section
from fastc3po.networks import Critic, seeded
from fastc3po.policy import Policy
from fastc3po.settings import Settings


class Learner:
    def __init__(
        self, observation_size: int, action_size: int, settings: Settings, device: torch.device
    ) -> None:
        self.policy = Policy(observation_size, action_size, settings).to(device)
        with seeded(settings.seed + 2**31):  # not the actor's numbers again
            self.critic = Critic(observation_size, settings.hidden).to(device)
        self.policy_optimiser = torch.optim.Adam(self.policy.parameters(), fused=True)
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), fused=True)
        self.set_learning_rates(settings.policy_lr, settings.value_lr)
        self.generator = torch.Generator(device).manual_seed(settings.seed)

    def set_learning_rates(self, policy: float, critic: float) -> None:
        self.policy_optimiser.param_groups[0]["lr"] = policy
        self.critic_optimiser.param_groups[0]["lr"] = critic

    def state(self) -> State:
        return nest(
            policy=self.policy.state_dict(),
            critic=self.critic.state_dict(),
            policy_optimiser=_optimiser_state(self.policy_optimiser),
            critic_optimiser=_optimiser_state(self.critic_optimiser),
            generator=self.generator.get_state(),
        )

    def restore(self, state: State) -> None:
        self.policy.load_state_dict(section(state, "policy"))
        self.critic.load_state_dict(section(state, "critic"))
        _restore_optimiser(self.policy_optimiser, section(state, "policy_optimiser"))
        _restore_optimiser(self.critic_optimiser, section(state, "critic_optimiser"))
        self.generator.set_state(state["generator"])


def _optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    moments = optimiser.state_dict()["state"]
    return nest(**{str(index): tensors for index, tensors in moments.items()})


def _restore_optimiser(optimiser: torch.optim.Optimizer, state: State) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        index, name = key.split(".")
        moments.setdefault(int(index), {})[name] = tensor.clone()
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
