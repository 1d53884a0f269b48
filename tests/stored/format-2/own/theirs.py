"""A user's code, as it was when the runs beside it were trained. Any edit would disown them."""

import dataclasses

import gymnasium
import numpy as np
import torch

from fastc3po.methods import Algorithm, Multiplier, RatioClip, RelativeExcess, Setting
from fastc3po.risk import Custom
from fastc3po_envs import load_task


class Switch(RatioClip):
    keeps_limit = True
    memory = Setting(0.5, low=0, high=0.99)

    def __init__(self, actor, context):
        super().__init__(actor, context)
        self.recent_cost = self.zeros()

    def step(self, batch, remaining):
        self.recent_cost.lerp_(batch.episode_cost, 1 - self.memory)
        return super().step(batch, remaining) | {"recent_cost": self.recent_cost}

    def objective(self, policy, samples):
        is_over = self.recent_cost > self.settings.cost_limit
        advantages = torch.where(is_over, -samples.cost_advantages, samples.advantages)
        return RatioClip.objective(self, policy, samples._replace(advantages=advantages))


class Proportional(Multiplier):
    def __init__(self, context):
        super().__init__(context)
        self.excess = RelativeExcess(context)

    def update(self, episode_cost, steps):
        return self.excess.update(episode_cost, steps)[0].exp()


class Coin(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {"cost": 2.0 * action}


def make():
    return Coin()


def doubled(events):
    return 2 * events.reward


gymnasium.register("Coin-v0", Coin)
SWITCH, PROPORTIONAL = Algorithm(Switch), Algorithm(RatioClip, Proportional)
CAREFUL = Custom(w=np.sqrt)
BRIEF = dataclasses.replace(load_task("PointGoal0"), episode_steps=16, reward_function=doubled)
