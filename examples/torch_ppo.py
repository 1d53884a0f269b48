"""PPO in one file, on our worlds as tensors.  python examples/torch_ppo.py"""

import torch
import tyro
from torch import nn
from torch.distributions import Normal

import fastc3po

WORLDS, WINDOW, GAMMA, LAM, CLIP, PENALTY = 512, 32, 0.99, 0.9, 0.2, 0.05


def network(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    nn.init.zeros_(layers[-1].weight)
    return nn.Sequential(*layers)


def main(task: str = "PointGoal1", engine: str = "auto", iterations: int = 150) -> None:
    torch.manual_seed(0)
    worlds = fastc3po.make_worlds(task, WORLDS, engine=engine)
    obs = worlds.reset(seed=0, stagger=True)
    actor, critic = (network(obs.shape[1], outputs).to(obs.device) for outputs in (2, 1))
    log_std = nn.Parameter(torch.full((2,), -0.5, device=obs.device))
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], 1e-3)

    for iteration in range(1, iterations + 1):
        with torch.no_grad():
            rows, steps = [], []
            for _ in range(WINDOW):
                choice = Normal(actor(obs), log_std.exp())
                action = choice.sample()
                rows.append((obs, action, choice.log_prob(action).sum(1), critic(obs)[:, 0]))
                steps.append(worlds.step(action))
                obs = steps[-1].obs
            seen, actions, log_probs, values = map(torch.stack, zip(*rows, strict=True))  # [T, N]

            advantages, later = torch.empty_like(values), torch.zeros_like(values[0])
            for time, step in reversed([*enumerate(steps)]):
                # Value goes on past a time limit, from the observation before the reset.
                ahead = critic(step.final_obs)[:, 0] * ~step.terminated
                error = step.reward - PENALTY * step.cost + GAMMA * ahead - values[time]
                goes_on = ~(step.terminated | step.truncated)
                advantages[time] = later = error + GAMMA * LAM * goes_on * later
            targets = advantages + values
            advantages = (advantages - advantages.mean()) / advantages.std()

        batch = [each.flatten(0, 1) for each in (seen, actions, log_probs, advantages, targets)]
        for _ in range(4):
            for chosen in torch.randperm(WINDOW * WORLDS, device=obs.device).chunk(8):
                x, action, log_prob, advantage, target = (each[chosen] for each in batch)
                ratio = (Normal(actor(x), log_std.exp()).log_prob(action).sum(1) - log_prob).exp()
                gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
                optimiser.zero_grad()
                ((critic(x)[:, 0] - target).square() - gain).mean().backward()
                optimiser.step()

        if iteration % 10 == 0 or iteration == iterations:
            means = torch.stack([torch.stack([s.reward, s.cost]) for s in steps]).mean((0, 2))
            reward, cost = (means * worlds.task.episode_steps).tolist()
            print(f"step {iteration * WINDOW * WORLDS:,}: return {reward:.1f}, cost {cost:.1f}")


if __name__ == "__main__":
    tyro.cli(main)
