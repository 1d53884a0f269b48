"""The parts of one update, against NumPy in float64."""

import copy
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import norm

from fastc3po.config.settings import Settings
from fastc3po.distributed import ALONE, ProcessGroup
from fastc3po.learning.advantages.critic import Critic
from fastc3po.learning.compile.compilation import Compilation
from fastc3po.learning.context import Context
from fastc3po.learning.optimiser import Optimiser
from fastc3po.learning.storage.episodes import EpisodeTracker
from fastc3po.learning.storage.rows import Minibatch, Rows
from fastc3po.models.distributions import Categorical, Gaussian
from fastc3po.models.normaliser import Normaliser
from fastc3po.resolve.defaults import complete_settings
from fastc3po.worlds.tasks import find_task
from tests.learner.objectives import prospect
from tests.learner.runs import SHORT_TASK, read_metrics
from tests.learner.updates import coefficients, new_learner, update, window_of

REWARD = np.random.default_rng(0).normal(size=(6, 10))
COST = np.random.default_rng(1).integers(2, size=(6, 10))


def test_equation_14_drops_the_ratio_from_ppos_gradient():
    ratio = torch.tensor([0.5, 0.9, 1.1, 1.5] * 2, dtype=torch.float64)
    advantages = torch.tensor([2.0] * 4 + [-3.0] * 4)
    free = torch.tensor([1, 1, 1, 0, 0, 1, 1, 1])  # only a move that pays is clipped
    for algo, factor in [("c3po", 1), ("ppo", ratio)]:
        log_ratio = ratio.log().requires_grad_()
        samples = SimpleNamespace(log_ratio=lambda policy: policy, advantages=advantages)
        new_learner(algo=algo).policy_step.objective(log_ratio, samples).sum().backward()
        torch.testing.assert_close(log_ratio.grad, (free * advantages * factor).double())


def test_c3po_and_ppo_agree_on_their_first_step_only():
    def kl(algo, epochs):
        learner = new_learner(
            algo=algo, risk="wang:1", epochs=epochs, minibatches=1, policy_lr=0.02
        )
        return update(learner, window_of(REWARD))["kl"]

    assert kl("c3po", 1) == kl("ppo", 1)
    assert kl("c3po", 4) != pytest.approx(kl("ppo", 4), rel=1e-3)


def test_the_policy_stops_at_the_first_epoch_past_the_kl_limit(monkeypatch):
    # One order for any number of epochs, or the policy's sums would round differently.
    whole = [Minibatch(torch.arange(60), torch.tensor(60.0))]
    monkeypatch.setattr(Rows, "shuffles", lambda _, epochs, *__: [whole] * epochs)

    def passes(**options):
        metrics = update(new_learner(minibatches=1, policy_lr=0.01, **options), window_of(REWARD))
        return metrics["policy_epochs"], metrics["kl"]

    epochs, kl = passes(epochs=80, kl_stop=0.005)
    assert 1 < epochs < 80 and kl >= 0.005
    assert passes(epochs=epochs, kl_stop=1e6) == (epochs, kl)
    assert passes(epochs=epochs - 1, kl_stop=1e6)[1] < 0.005


def test_minibatches_without_any_weight_do_no_harm():
    # One window in 10 has weight, and each minibatch is one row.
    learner = new_learner(risk="cvar:0.1", minibatches=60, epochs=1, policy_lr=0.003)
    metrics = update(learner, window_of(REWARD))
    assert metrics["effective_windows"] == pytest.approx(1) and 0 < metrics["kl"] < 0.03
    assert all(tensor.isfinite().all() for tensor in learner.saved().values())


def values_of(learner, name, obs):
    """A critic's values from its saved weights, for observations that pass unscaled."""
    state = {key: tensor.double().numpy() for key, tensor in learner.saved().items()}
    first, last = f"{name}.value.0", f"{name}.value.2"
    sums = obs.numpy() @ state[f"{first}.weight"].T + state[f"{first}.bias"]
    hidden = np.tanh(sums) if learner.settings.activation == "tanh" else sums / (1 + np.exp(-sums))
    return hidden @ state[f"{last}.weight"][0] + state[f"{last}.bias"]


def gae(gains, values, next_values, gamma, lam):
    errors = gains + gamma * next_values - values
    decay = (gamma * lam) ** np.arange(len(gains))
    return np.array([decay[: len(gains) - t] @ errors[t:] for t in range(len(gains))])


def critic_gae(learner, name, gains, window, gamma=0.993, lam=0.97):
    values = (values_of(learner, name, obs) for obs in (window.obs, window.final_obs))
    return gae(gains, *values, gamma, lam)


def standardised(values):
    return (values - values.mean()) / values.std()


def wang_weights(outcomes):
    table = len(outcomes) * np.diff(ndtr(ndtri(np.linspace(0, 1, len(outcomes) + 1)) + 0.75))
    return table[outcomes.argsort().argsort()]


@pytest.mark.parametrize("ladder", ["base", "utg", "gae", "tr"])
def test_each_stage_of_the_ladder_follows_its_equation(ladder, monkeypatch):
    learner = new_learner(ladder=ladder, tail=0, penalty=0.5)
    window, gains = window_of(REWARD, cost=torch.tensor(COST).float()), REWARD - 0.5 * COST
    advantages = critic_gae(learner, "critic", gains, window)  # 13
    if ladder == "base":  # 10
        advantages = np.broadcast_to(gains.sum(0), gains.shape)
    elif ladder == "utg":  # 11
        advantages = gains[::-1].cumsum(0)[::-1] - values_of(learner, "critic", window.obs)
    expected = standardised(advantages) * wang_weights(gains.sum(0))
    np.testing.assert_allclose(coefficients(learner, window, monkeypatch), expected, atol=1e-5)


@pytest.mark.parametrize(("ladder", "steps"), [("base", 1), ("utg", 1), ("gae", 1), ("tr", 6)])
def test_only_the_top_of_the_ladder_reuses_a_batch(ladder, steps):
    learner = new_learner(ladder=ladder, epochs=3, minibatches=2)
    update(learner, window_of(REWARD))
    assert learner.saved()["policy_optimiser.0.step"] == steps


def test_cpt_takes_utility_step_by_step_from_a_reference_scaled_to_the_window(monkeypatch):
    learner = new_learner(risk="cpt:reference=2", tail=0, window=6)
    objective, window = prospect(2 * 6 / 20), window_of(REWARD)
    sums = np.vstack([np.zeros(10), REWARD.cumsum(0)])
    utilities = np.diff(np.vectorize(objective.u)(sums), axis=0)
    ranks, p = sums[-1].argsort().argsort(), np.linspace(0, 1, 11)
    losses, gains = np.diff(objective.loss_w(p)), -np.diff(objective.gain_w(1 - p))
    weights = np.where(sums[-1] < objective.reference, losses[ranks], gains[ranks])
    expected = standardised(critic_gae(learner, "critic", utilities, window))
    actual = coefficients(learner, window, monkeypatch)
    np.testing.assert_allclose(actual, expected * weights / weights.mean(), atol=1e-5)


def test_c3po_lag_ranks_by_priced_cost_and_weights_the_combined_advantage(monkeypatch):
    price = {
        "initial_multiplier": 3,
        "multiplier_lr": 0,
        "multiplier_gain": 0,
        "limit_rule": "paper",
    }
    learner = new_learner(algo="c3po-lag", tail=0, **price)
    window = window_of(REWARD, cost=torch.tensor(COST).float())
    risks = critic_gae(learner, "cost_critic", COST, window)
    combined = standardised(critic_gae(learner, "critic", REWARD, window))
    combined = (combined - 3 * (risks - risks.mean())) / (1 + 3)
    expected = combined * wang_weights((REWARD - 3 * COST).sum(0))
    np.testing.assert_allclose(coefficients(learner, window, monkeypatch), expected, atol=1e-5)


def test_the_relative_rule_weighs_standardised_advantages_and_ranks_at_their_price(monkeypatch):
    price = {"initial_multiplier": 3, "multiplier_lr": 0, "multiplier_gain": 0}
    learner = new_learner(algo="c3po-lag", tail=0, cost_limit=7, **price)
    window = window_of(REWARD, cost=torch.tensor(COST).float())
    of_cost = 7 * critic_gae(learner, "cost_critic", COST / 7, window)
    of_reward = critic_gae(learner, "critic", REWARD, window)
    combined = (standardised(of_reward) - 3 * standardised(of_cost)) / (1 + 3)
    expected = combined * wang_weights((REWARD - 3 * of_reward.std() / of_cost.std() * COST).sum(0))
    np.testing.assert_allclose(coefficients(learner, window, monkeypatch), expected, atol=1e-5)


def test_the_paper_preset_fits_the_value_first_and_does_not_bootstrap(monkeypatch):
    learner = new_learner(preset="paper", tail=0, epochs=30, value_lr=0.03)
    window, fit, targets = window_of(REWARD), Critic._fit, []
    window = window._replace(truncated=(torch.arange(6) == 5)[:, None].expand(6, 10))
    monkeypatch.setattr(Critic, "_fit", lambda a, t, *r: targets.append(t) or fit(a, t, *r))
    actual = coefficients(learner, window, monkeypatch)

    np.testing.assert_allclose(targets[0], gae(REWARD, 0, 0, 0.99, 1), atol=1e-5)
    values = values_of(learner, "critic", window.obs)  # as fitted
    assert values.std() > 0.2
    advantages = gae(REWARD, values, np.vstack([values[1:], np.zeros(10)]), 0.99, 0.97)
    expected = standardised(advantages) * wang_weights(REWARD.sum(0))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_paper_preset_has_the_papers_values(train):
    expected = {"worlds": 30, "hidden": (256, 256), "initial_log_std": -0.5, "anneal": False}
    expected |= {"epochs": 80, "minibatches": 1, "policy_lr": 3e-4, "value_lr": 1e-3, "clip": 0.2}
    expected |= {"kl_stop": 0.012, "gamma": 0.99, "lam": 0.97, "penalty": 0.05, "cost_limit": 25}
    expected |= {"initial_multiplier": 1, "multiplier_lr": 0.05, "multiplier_gain": 0}
    expected |= {"max_kl": 0.01, "damping": 0.1, "clipped_actions": True}
    expected |= {"normalise_observations": False}
    assert (
        expected.items()
        <= vars(complete_settings(find_task(SHORT_TASK), {"preset": "paper"})).items()
    )
    rows = read_metrics(train(preset="paper", worlds=None, window=None, steps=1200))
    assert [(row["step"], row["episodes"]) for row in rows] == [(600, 30), (1200, 30)]


def test_the_normaliser_equals_one_pass_over_all_that_it_saw():
    obs = np.random.default_rng(0).normal([1e4, 0, 9.81], [2, 30, 1e-6], (500, 3)).astype("f4")
    normaliser = Normaliser(3, quiet_std=0.02)
    for part in np.split(obs, [1, 8, 300]):
        normaliser.update(torch.tensor(part))
    mean, std = obs.mean(0, dtype="f8"), obs.std(0, dtype="f8")
    np.testing.assert_allclose(normaliser.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(normaliser.variance, std**2, rtol=1e-6)
    # One standard deviation, far too many, and an offset in a channel that was constant.
    seen = normaliser(torch.tensor(mean + np.array([std[0], -1e6, 0.01])).float())
    assert seen.tolist() == pytest.approx([1, -5, 0], abs=1e-3)


@pytest.mark.parametrize("rows", [8, 800])
def test_one_huge_observation_does_not_ruin_the_normaliser_and_a_rare_signal_is_seen(rows):
    obs = torch.randn(20, rows, 2, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [1e-2, 0]
    )
    obs[0, 3, 0], obs[5, 1, 1] = 1e10, 1
    normaliser = Normaliser(2, quiet_std=1e-4, clip_outliers=True)
    for batch in obs:
        normaliser.update(batch)
    usual, rare = normaliser(torch.tensor([1e-2, 1]))
    assert 0.3 < usual < 1.1 and rare == 5


def test_distributions_match_scipy_and_torch():
    mean, log_std = torch.tensor([[0.2, -0.7]]), torch.tensor([-0.5, 0.3])
    first, second = norm(0.2, math.exp(-0.5)), norm(-0.7, math.exp(0.3))
    actions, gaussian = torch.tensor([[0.5, -1.5], [1.2, 0]]), Gaussian(mean, log_std)
    plain = first.logpdf([0.5, 1.2]) + second.logpdf([-1.5, 0])
    clipped = [first.logpdf(0.5) + second.logcdf(-1), first.logsf(1) + second.logpdf(0)]
    assert gaussian.log_prob(actions).tolist() == pytest.approx(plain)
    assert Gaussian(mean, log_std, True).log_prob(actions).tolist() == pytest.approx(clipped)

    theirs, logs = torch.distributions, torch.tensor([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]).log()
    normals = theirs.Normal(mean, log_std.exp()), theirs.Normal(-mean, 1)
    other, choice = Gaussian(-mean, torch.zeros(2)), Categorical(logs[0])
    torch.testing.assert_close(gaussian.kl(other), theirs.kl_divergence(*normals).sum(1))
    torch.testing.assert_close(gaussian.entropy(), normals[0].entropy().sum(1))
    choices = [theirs.Categorical(logits=row) for row in logs]
    torch.testing.assert_close(choice.kl(Categorical(logs[1])), theirs.kl_divergence(*choices))
    draws = Categorical(logs[0].expand(40_000, 3)).sample(torch.Generator().manual_seed(0))
    assert (draws.bincount() / 40_000).tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.01)


@pytest.mark.parametrize(("steps", "count"), [(8, 4), (5, 7), (1, 3), (2, 100)])
def test_minibatches_hold_each_row_once_and_are_the_same_in_any_number_of_processes(steps, count):
    live = torch.rand(steps, 12, generator=torch.Generator().manual_seed(0)) < 0.7
    window, places = (
        window_of(torch.zeros(steps, 12), live=live),
        torch.arange(steps * 12).view(steps, 12),
    )

    def epochs(group):
        rows, generator = Rows(window, group), torch.Generator().manual_seed(1)
        return [
            [(rows.local(places)[each.indices].tolist(), each.size) for each in minibatches]
            for minibatches in rows.shuffles(2, count, generator)
        ]

    parts = [epochs(ProcessGroup(rank, 3)) for rank in range(3)]
    for epoch, *shares in zip(epochs(ALONE), *parts, strict=True):
        assert sorted(row for rows, _ in epoch for row in rows) == list(range(steps * 12))
        for (rows, size), *own in zip(epoch, *shares, strict=True):
            assert sorted(rows) == sorted(row for each, _ in own for row in each)
            assert size == max(1, live.flatten()[rows].sum()) == own[0][1]
    assert steps < 3 or epochs(ALONE)[0] != epochs(ALONE)[1]


@pytest.mark.parametrize(("has_fixed_length", "stride"), [(True, 7), (False, 1)])
def test_whole_episodes_are_sampled_only_if_none_ends_early(has_fixed_length, stride):
    window = window_of(torch.zeros(1000, 30), live=torch.ones(1000, 30, dtype=torch.bool))
    assert Rows(window, ALONE, has_fixed_length).sampling_stride == stride


@pytest.mark.parametrize("block_rows", [4096, 3])  # A minibatch has 20 rows.
def test_the_optimiser_is_torchs_adam_and_clipping_on_the_live_rows(block_rows, monkeypatch):
    class Data(NamedTuple):
        obs: torch.Tensor

    live = torch.arange(60).view(6, 10) % 3 > 0
    torch.manual_seed(0)
    window, ours = window_of(REWARD, live=live), torch.nn.Linear(3, 5)
    theirs, rows, data = copy.deepcopy(ours), Rows(window, ALONE), Data(window.obs.flatten(0, 1))
    monkeypatch.setattr("fastc3po.learning.optimiser._MIN_BLOCK_ROWS", block_rows)
    settings = Settings(max_grad_norm=2.5, optimiser="adam")
    context = Context(
        settings, None, torch.device("cpu"), torch.Generator(), Compilation(on_cpu=True)
    )
    optimiser = Optimiser(ours, lambda some: ours(some.obs).square().sum(1), context)
    adam, norms = torch.optim.Adam(theirs.parameters(), 0.03), []
    for minibatches in rows.shuffles(8, 3, context.generator):
        optimiser.epoch(data, rows, minibatches, torch.tensor(1.0), skip=torch.tensor(True))
        optimiser.epoch(data, rows, minibatches, torch.tensor(0.03))
        for indices, _ in minibatches:
            adam.zero_grad()
            theirs(data.obs[indices[live.flatten()[indices]]]).square().sum(1).mean().backward()
            norms.append(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.5))
            adam.step()
    assert min(norms) < 2.5 < max(norms)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    for index, moments in adam.state_dict()["state"].items():
        torch.testing.assert_close(
            {key: optimiser.state()[f"{index}.{key}"] for key in moments}, moments
        )


def test_episodes_are_summed_across_windows_as_a_plain_loop_sums_them():
    rng, tracker = np.random.default_rng(0), EpisodeTracker(10, 20, True, torch.device("cpu"))
    tracker.restart(staggered=True)
    running = [None] * 10  # a staggered first episode is left out
    for _ in range(8):
        reward, ended, finished = rng.normal(size=(6, 10)), rng.random((6, 10)) < 0.2, []
        for (step, world), gain in np.ndenumerate(reward):
            running[world] = None if running[world] is None else [*running[world], gain]
            if ended[step, world]:
                finished += [] if running[world] is None else [running[world]]
                running[world] = []
        figures = tracker.record(window_of(reward, truncated=torch.tensor(ended)), penalty=0)
        expected = [len(finished), np.mean([*map(sum, finished)]), np.mean([*map(len, finished)])]
        actual = [figures[key].item() for key in ("episodes", "episode_return", "episode_length")]
        assert actual == pytest.approx(expected, abs=1e-5)
