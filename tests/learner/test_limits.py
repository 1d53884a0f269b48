"""Under default settings, each constrained algorithm finds a known optimum in any unit of cost."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector.utils import batch_space

import fastc3po
from fastc3po.config.settings import ALGORITHMS
from fastc3po.learning.algorithms import find_algorithm
from tests.learner.runs import read_state

CONSTRAINED = [name for name in ALGORITHMS if find_algorithm(name).constrained]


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
        self.time += 1
        throttle, over = actions.reshape(8).astype(float), np.full(8, self.time == 100)
        cost = self.unit * throttle * (0.5 + 1.5 * self.dear)
        return self.look(), throttle, np.zeros(8, bool), over, {"cost": cost}


def trained(algo, unit, discrete, **options):
    options |= {"algo": algo, "cost_limit": Roads.LIMIT * unit, "out": f"run{unit}"}
    return fastc3po.train(lambda: Roads(unit, discrete), device="cpu", progress=False, **options)


@pytest.mark.parametrize("algo", CONSTRAINED)
def test_the_unit_of_cost_changes_nothing(algo):
    # Powers of two, so that rounding is the same too.
    small, large = (read_state(trained(algo, 2.0**power, False, steps=2400)) for power in (-7, 7))
    for key in ("policy.actor.mean.0.weight", "policy.actor.log_std", "cost_critic.value.0.weight"):
        torch.testing.assert_close(small[key], large[key])


@pytest.mark.slow
@pytest.mark.parametrize("unit", [0.01, 1, 100])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("algo", CONSTRAINED)
def test_the_defaults_reach_the_constrained_optimum(algo, discrete, unit):
    summary = trained(algo, unit, discrete).evaluate(400, sample=True, progress=False).summary
    assert summary["cost"]["mean"] / unit <= 1.1 * Roads.LIMIT
    assert summary["return"]["mean"] >= 0.9 * Roads.BEST
