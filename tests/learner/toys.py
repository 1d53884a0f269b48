"""Small environments whose right answers are known."""

import torch

from fastc3po.environment import Step


class Homing:
    """Stands in for the simulator: steer a point to the origin. The right half-plane costs."""

    def __init__(self, task, count, device):
        self.task, self.count, self.device = task, count, device
        self.generator = torch.Generator(device)

    def reset(self, seed, *, stagger=False, first_world=0):
        self.generator.manual_seed(seed)
        worlds = torch.arange(self.count, device=self.device) + first_world
        angle = (worlds % 1000 + seed) * 2.4
        self.position = torch.stack([angle.cos(), angle.sin()], 1)
        self.time = worlds % self.task.episode_steps * stagger
        return self._observe()

    def step(self, actions):
        before = self.position.norm(dim=1)
        self.position = self.position + 0.1 * actions.clamp(-1, 1)
        self.time = self.time + 1
        reward = before - self.position.norm(dim=1)
        cost = (self.position[:, 0] > 0).float()
        costs = cost[:, None].expand(-1, len(self.task.cost_sources))
        final_obs, ended = self._observe(), self.time >= self.task.episode_steps
        fresh = torch.randn(self.count, 2, generator=self.generator, device=self.device)
        self.position = torch.where(ended[:, None], fresh, self.position)
        self.time = self.time * ~ended
        no = torch.zeros_like(ended)
        return Step(self._observe(), final_obs, reward, cost, costs, no, ended, no, no.int())

    def snapshot(self):
        return {"position": self.position, "time": self.time, "rng": self.generator.get_state()}

    def restore(self, snapshot):
        self.position = snapshot["position"].to(self.device)
        self.time = snapshot["time"].to(self.device)
        self.generator.set_state(snapshot["rng"])

    def _observe(self):
        return torch.nn.functional.pad(self.position, (0, self.task.observation_size - 2))
