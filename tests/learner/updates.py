"""One update of a learner, on a window that the test writes."""

import torch

from fastc3po.distributed import ALONE
from fastc3po.learning.cost_tail import Spending
from fastc3po.learning.easing import Easing
from fastc3po.learning.gradient_step import GradientStep
from fastc3po.learning.learner import Learner
from fastc3po.learning.rollout import Window
from fastc3po.learning.rows import Rows
from fastc3po.learning.schedule import Schedule
from fastc3po.runs.defaults import complete_settings
from fastc3po.runs.named import read_named
from fastc3po.worlds.spaces import Spaces
from tests.learner.runs import SHORT_TASK

SPACES = Spaces(3, (-1.0, -1.0), (1.0, 1.0))


def new_learner(**options):
    options = {"hidden": (4,), "worlds": 10, "action_repeat": 1} | options
    settings = complete_settings(SHORT_TASK, read_named(options))
    return Learner(SPACES, settings, torch.device("cpu"))


def window_of(reward, seed=0, **fields):
    """Random observations and actions around `reward` [T, N], with no cost and no ending."""
    reward = torch.as_tensor(reward, dtype=torch.float32)
    luck, no = torch.Generator().manual_seed(seed), torch.zeros_like(reward, dtype=torch.bool)
    obs = torch.randn(len(reward) + 1, reward.shape[1], 3, generator=luck)
    actions = 0.6 * torch.randn(*reward.shape, 2, generator=luck)
    window = Window(obs[:-1], actions, obs[1:], reward, 0 * reward, no, no, no, no.int())
    return window._replace(**fields)


def update(learner, window, episode_steps=20, remaining=1.0):
    numbers = torch.tensor([episode_steps, remaining], dtype=torch.float64)
    rows = Rows(window, ALONE)
    spending = Spending(window.cost, window.cost.sum() / rows.size * episode_steps)
    schedule = Schedule.of(learner.settings, numbers[1], 1, rows.steps)
    easing = Easing(learner.settings, schedule)
    figures, faults = learner.update(window, rows, spending, numbers[0], schedule, easing)
    assert not any(faults.values())
    return {name: figure.item() for name, figure in figures.items()}


def iterate(iteration):
    iteration.launch()
    return iteration.read()


def coefficients(learner, window, monkeypatch, episode_steps=20):
    """[T, N]: what the update hands its policy step, to multiply each ∇log π by."""
    batches = []
    monkeypatch.setattr(GradientStep, "step", lambda _, batch, __: batches.append(batch) or {})
    update(learner, window, episode_steps)
    return batches[0].samples.advantages.view_as(window.reward).double().numpy()
