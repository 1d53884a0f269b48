"""Small environments whose right answers are known."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector.utils import batch_space

from fastc3po.worlds.protocol import Step, TrainingWorlds


def open_homing(task, engine, count, device, *_):
    """In place of `engines.open_simulator`."""
    return Homing(task, count, device)


class Homing(TrainingWorlds):
    """Stands in for the simulator: steer a point to the origin. The right half-plane costs."""

    def __init__(self, task, count, device):
        self.task, self.count, self.device = task, count, device

    def reset(self, seed, *, stagger=False, first_world=0):
        worlds = torch.arange(self.count, device=self.device) + first_world
        self.draws = worlds % 1000 + seed
        self.position = self._start()
        self.time = worlds % self.task.episode_steps * stagger
        return self._observe()

    def step(self, actions, paused=None):
        was = {name: getattr(self, name) for name in ("position", "time", "draws")}
        step = self._step_all(actions)
        if paused is None:
            return step
        for name, old in was.items():
            mask = paused[:, None] if old.ndim == 2 else paused
            setattr(self, name, old.where(mask, getattr(self, name)))
        return step._replace(reward=step.reward.masked_fill(paused, torch.nan))  # It means nothing.

    def _step_all(self, actions):
        before = self.position.norm(dim=1)
        self.position = self.position + 0.1 * actions.clamp(-1, 1)
        self.time = self.time + 1
        reward = before - self.position.norm(dim=1)
        cost = (self.position[:, 0] > 0).float()
        costs = cost[:, None].expand(-1, len(self.task.cost_sources))
        final_obs, ended = self._observe(), self.time >= self.task.episode_steps
        self.draws = self.draws + 17 * ended
        self.position = torch.where(ended[:, None], self._start(), self.position)
        self.time = self.time * ~ended
        no = torch.zeros_like(ended)
        return Step(self._observe(), final_obs, reward, cost, costs, no, ended, no, no.int())

    def snapshot(self):
        return {name: getattr(self, name).cpu() for name in ("position", "time", "draws")}

    def restore(self, snapshot):
        for name, tensor in snapshot.items():
            setattr(self, name, tensor.to(self.device))

    def _start(self):
        # In float32, a large seed would round every world to the same start.
        angle = self.draws % 100_003 * 2.4
        return torch.stack([angle.cos(), angle.sin()], 1)

    def _observe(self):
        return torch.nn.functional.pad(self.position, (0, self.task.observation_size - 2))


class Countdown(gymnasium.Env):
    """Three steps of reward 1, which cost 0, 0.5 and 2. It observes the time."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2)

    def __init__(self, truncates=False, **spaces):
        self.truncates = truncates
        vars(self).update(spaces)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        over, info = self.time == 3, {"cost": [0, 0.5, 2][self.time - 1]}
        return self.observe(), 1.0, over and not self.truncates, over and self.truncates, info

    def observe(self):
        return np.float32([self.time])


class Ragged(Countdown):
    """Reward 1 and cost 0.5 at every step, for 1 to 9 steps."""

    def reset(self, *, seed=None, options=None):
        start = super().reset(seed=seed)
        self.length = self.np_random.integers(1, 10)
        return start

    def step(self, action):
        self.time += 1
        return np.float32([self.time / 3]), 1.0, self.time == self.length, False, {"cost": 0.5}


class Arms(gymnasium.vector.VectorEnv):
    """One pull: arm 0 pays N(1, 0.1²), and arm 1 N(1.5, 2²)."""

    MEANS, STDS = np.array([1.0, 1.5]), np.array([0.1, 2.0])

    def __init__(self, count):
        self.num_envs = count
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = Box(0, 1, (1,)), Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, arms):
        over = np.ones(self.num_envs, bool)
        reward = self.np_random.normal(self.MEANS[arms], self.STDS[arms])
        return np.zeros((self.num_envs, 1), np.float32), reward, over, ~over, {}


class Throttle(TrainingWorlds):
    """Worlds where speed v in [0, 1] earns v / 40 a step, and costs 1 with chance v² / 10.

    In 1,000 steps, a cost limit of L allows a mean return of at most 2.5 √L. As on the real tasks,
    most of a reward's spread is not the action's doing.
    """

    def __init__(self, count):
        self.count, self.device = count, torch.device("cpu")

    def reset(self, seed, **_):
        self.luck = torch.Generator().manual_seed(seed)
        return torch.zeros(self.count, 3)

    def step(self, actions, paused=None):
        speed, obs = (actions[:, 0] + 1) / 2, torch.zeros(self.count, 3)
        reward = speed / 40 + torch.randn(self.count, generator=self.luck) / 8
        cost = (torch.rand(self.count, generator=self.luck) < speed**2 / 10).float()
        no = torch.zeros(self.count, dtype=torch.bool)
        return Step(obs, obs, reward, cost, cost[:, None], no, no, no, no.int())


class Roads(gymnasium.vector.VectorEnv):
    """Each of 100 steps is on a dear or a cheap road, at a throttle in [0, 1] or {0, 1}.

    The throttle earns itself. It costs twice itself on the dear road, and half on the cheap one.
    Within a limit of 50 the best is full throttle on the cheap road and a quarter on the dear one,
    which returns 62.5. A policy that ignores the road returns 40, and one that ignores cost 100.
    """

    LIMIT, BEST = 50, 62.5

    def __init__(self, unit, discrete):
        self.unit, self.num_envs = unit, 8
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = Box(0, 1, (1,))
        self.single_action_space = Discrete(2) if discrete else Box(0, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, 8)
        self.action_space = batch_space(self.single_action_space, 8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        self.dear = self.np_random.integers(2, size=8)
        return np.float32(self.dear[:, None])

    def step(self, actions):
        self.time = (self.time + 1) % 101  # The step after an episode's last is its reset.
        throttle, over = actions.reshape(8).astype(float), np.full(8, self.time == 100)
        cost = self.unit * throttle * (0.5 + 1.5 * self.dear)
        return self.look(), throttle, np.zeros(8, bool), over, {"cost": cost}


gymnasium.register("Countdown-v0", Countdown)
