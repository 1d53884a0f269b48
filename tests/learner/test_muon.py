"""Muon, against a float64 loop and the singular value decomposition."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

import fastc3po
from fastc3po.distributed import ALONE
from fastc3po.learning.muon import orthogonalised
from fastc3po.learning.optimiser import Optimiser
from fastc3po.learning.storage.rows import Minibatch, Rows
from tests.learner.updates import new_learner, window_of


class Data(NamedTuple):
    obs: torch.Tensor


def by_svd(matrix):
    left, values, right = np.linalg.svd(np.float64(matrix), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_matrices_of_any_shapes_keep_their_directions_and_get_sizes_near_1():
    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=shape) * 1e-4 for shape in [(6, 20), (9, 3), (1, 5)]]
    results = orthogonalised([torch.tensor(each).float() for each in [*matrices, np.zeros((2, 2))]])
    for matrix, result in zip(matrices, results, strict=False):
        np.testing.assert_allclose(result, by_svd(matrix), atol=1e-4)
        assert (abs(np.linalg.svd(result, compute_uv=False) - 1) < 0.35).all()
    assert not results[-1].any()


def test_hidden_matrices_follow_muon_and_the_rest_adam_until_a_step_is_skipped():
    torch.manual_seed(0)
    network, twin = (
        nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 1))
        for _ in range(2)
    )
    twin.load_state_dict(network.state_dict())
    twin, obs, rate = twin.double(), torch.randn(12, 3), torch.tensor(0.003)
    context = new_learner(optimiser="muon", max_grad_norm=0.5).context
    optimiser = Optimiser(network, lambda data: (network(data.obs)[:, 0] - 3).square(), context)
    batch = Data(obs), Rows(window_of(np.ones((3, 4))), ALONE)
    minibatches = [Minibatch(part, torch.tensor(4.0)) for part in torch.arange(12).view(3, 4)]
    optimiser.epoch(*batch, minibatches, rate)

    momenta = {twin[index].weight: 0 for index in (0, 2)}
    adam = torch.optim.Adam([each for each in twin.parameters() if each not in momenta], 0.003)
    for rows, _ in minibatches:
        twin.zero_grad()
        (twin(obs[rows].double()) - 3).square().mean().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        adam.step()
        for weight in momenta:
            momenta[weight] = 0.9 * momenta[weight] + weight.grad
            weight.data -= 0.03 * torch.tensor(by_svd(weight.grad + 0.9 * momenta[weight]))
    torch.testing.assert_close(network.state_dict(), twin.float().state_dict(), atol=2e-5, rtol=0)

    before = {key: x.clone() for key, x in (optimiser.state() | network.state_dict()).items()}
    optimiser.epoch(*batch, minibatches, rate, skip=torch.tensor(True))
    torch.testing.assert_close(optimiser.state() | network.state_dict(), before, atol=0, rtol=0)


def test_either_spelling_names_the_optimiser(train, cli, tmp_path):
    (tmp_path / "a.toml").write_text('task = "PointGoal1"\nOptimizer = "adam"')
    small = "--steps 8 --worlds 2 --window 1000 --device cpu"
    assert cli(f"train PointGoal1 --algo ppo --optimizer adam {small} --out flag")[0] == 0
    assert cli(f"train --config a.toml {small} --out file")[0] == 0
    runs = train(optimizer="adam", steps=1), fastc3po.Run("flag"), fastc3po.Run("file")
    assert [run.stored.settings.optimiser for run in runs] == ["adam"] * 3
    with pytest.raises(fastc3po.InputError, match="optimiser is set twice"):
        train(optimizer="adam", optimiser="muon")
