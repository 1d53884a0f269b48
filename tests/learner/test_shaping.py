"""Risk over whole episodes, learnt from windows: the payments' sum, and a known optimum."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import norm

import fastc3po
from examples.routes import MEANS, SPREADS, Routes
from fastc3po.config.presets import PRESETS
from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.learning.advantages import ranking
from fastc3po.learning.advantages.shaping import Shaping
from fastc3po.learning.context import Context
from fastc3po.learning.storage.episodes import EpisodeTracker
from fastc3po.risk import CVaR, Wang
from fastc3po_kernels import rank_integral
from tests.learner.runs import read_state, same_state
from tests.learner.updates import window_of

CPU = torch.device("cpu")


def new_shaping(has_fixed_length, **settings):
    return Shaping(
        Context(Settings(**settings), None, CPU, None, has_fixed_length=has_fixed_length)
    )


def test_an_episodes_payments_sum_to_psi_and_its_last_stake_follows_the_slope():
    rng, count, eta = np.random.default_rng(0), 2048, 0.75
    outcomes = rng.permutation(ndtri((np.arange(count) + 0.5) / count))
    cost, reward = rng.random((2, 6, count))
    reward += (outcomes - (reward - 2 * cost).sum(0)) / 6
    window = window_of(reward, cost=torch.tensor(cost).float())
    window = window._replace(terminated=(torch.arange(6) == 5)[:, None].expand(6, count))
    tracker = EpisodeTracker(count, 9, False, CPU)
    tracker.restart(staggered=False)
    shaping = new_shaping(True, risk=Wang(eta), tail=0)
    # They end before the 9 steps that are expected.
    amounts, stakes = shaping.shape_rewards(window, tracker.progress(window), torch.tensor(9.0), 2)
    paid = amounts.sum(0).numpy()

    # For normal outcomes, w′(F(r)) = exp(-η r - η² / 2).
    psi, is_inner = -np.exp(-eta * outcomes - eta**2 / 2) / eta, abs(ndtr(outcomes) - 0.5) < 0.48
    assert np.ptp((paid - psi)[is_inner]) < 0.01 * np.ptp(psi[is_inner])
    slope = np.exp(-eta * (outcomes + 0.1) - eta**2 / 2)  # in the middle of a nudge of 0.2
    np.testing.assert_allclose(stakes.after[-1][is_inner], 0.1 + 0.9 * slope[is_inner], rtol=0.03)
    np.testing.assert_allclose(stakes.before[1:], stakes.after[:-1], rtol=1e-4)


def test_a_steep_profile_remembers_enough_episodes_to_find_its_tail():
    """Under cvar:0.001, ψ(R) is 1000 × min(R, the 0.1% quantile)."""
    outcomes = torch.randperm(2048, generator=torch.Generator().manual_seed(0)).double()
    window = window_of(outcomes[None], terminated=torch.ones(1, 2048, dtype=torch.bool))
    tracker = EpisodeTracker(2048, 1, False, CPU)
    tracker.restart(staggered=False)
    shaping = new_shaping(True, risk=CVaR(0.001), steps=1)
    [paid], _ = shaping.shape_rewards(window, tracker.progress(window), torch.tensor(1.0), 0.05)
    assert 0 < (paid < paid.max()).double().mean() < 0.002


def paid_for(lengths, rate, **settings):
    """Payments [T, N] and live steps, for whole episodes that gain `rate` at every step."""
    times, lengths = torch.arange(1, max(lengths) + 1)[:, None], torch.tensor(lengths)
    live = times <= lengths
    window = window_of(rate * live, terminated=times == lengths, live=live)
    tracker = EpisodeTracker(len(lengths), len(times), False, CPU)
    tracker.restart(staggered=False)
    shaping = new_shaping(False, **settings)
    return shaping.shape_rewards(window, tracker.progress(window), lengths.double().mean(), 0), live


@pytest.mark.parametrize("rate", [1.0, -1.0])
def test_an_early_end_is_paid_no_lump(rate):
    """A profile that is all but neutral must pay each step its own gain."""
    (amounts, stakes), live = paid_for(list(range(20, 148)), rate, risk=Wang(1e-4))
    # Eight quantiles miss the mean outcome by a half. A forecast's lump would be up to 63.
    np.testing.assert_allclose(amounts, rate * live, atol=0.1)
    np.testing.assert_allclose(stakes.before, 1, atol=0.01)


def test_payments_of_episodes_that_end_early_sum_to_psi():
    """Under cvar:0.5, ψ(R) is 2 × min(R, the median)."""
    lengths = np.arange(20, 148)
    (amounts, _), _ = paid_for(lengths.tolist(), 1.0, risk=CVaR(0.5))
    assert np.ptp(amounts.sum(0).numpy() - 2 * np.minimum(lengths, 83.5)) < 1.01


@pytest.mark.parametrize(
    ("risk", "lengths"), [(Wang(0.75), [50] * 128), (CVaR(0.1), [50] * 100 + [*range(20, 48)])]
)
def test_where_ties_leave_psi_flat_a_step_is_paid_its_own_gain(risk, lengths):
    (amounts, stakes), live = paid_for(lengths, -1.0, risk=risk)
    assert torch.equal(amounts, -1.0 * live) and (stakes.after == 1).all()


def test_the_default_ranks_its_outcomes_in_the_triton_kernel(train, monkeypatch):
    pytest.importorskip("triton")
    options = {"steps": 256, "device": "auto"}
    twin = train(**options)
    monkeypatch.setattr(ranking, "rank_integral", partial(rank_integral, backend="triton"))
    kernel = train(out="kernel", **options)
    torch.testing.assert_close(read_state(kernel), read_state(twin), rtol=1e-4, atol=1e-5)
    monkeypatch.setattr(ranking, "rank_integral", lambda outcomes, table, points: points)
    assert not same_state(train(out="unranked", **options), twin)


def test_a_run_too_short_for_its_profile_is_refused():
    with pytest.raises(InputError, match="about 200 episodes is too short"):
        fastc3po.train("PointGoal1", risk="cvar:0.001", steps="200k")


STILL_OUTSIDE = {"engine", "activation", "fade", "peak_noise", "lidar_power"}
STILL_OUTSIDE |= {"action_repeat", "bound_penalty", "initial_drive"}
IN_WINDOWS = {name: getattr(Settings, name) for name in PRESETS["external",].keys() - STILL_OUTSIDE}
IN_WINDOWS |= {"steps": 200_000, "worlds": 128, "window": 32}
SLOW = pytest.mark.slow
SETTLED = pytest.mark.xfail(reason="it has settled on the neutral route by then", strict=True)
BLIND = pytest.mark.xfail(
    reason="a window's weight does not see later risk", raises=AssertionError, strict=True
)


def route_learnt(risk, out="run", **options):
    fastc3po.train(Routes, risk=risk, device="cpu", out=out, progress=False, **options)
    return fastc3po.load(out)(np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("eta", "options"),
    [
        *(pytest.param(eta, IN_WINDOWS, id=f"windows {eta}") for eta in (0.75, -0.75)),
        *(pytest.param(eta, IN_WINDOWS, id=f"windows {eta}", marks=SLOW) for eta in (0, 0.1)),
        *(pytest.param(eta, {}, id=f"episodes {eta}", marks=SLOW) for eta in (0.75, 0, -0.75)),
        pytest.param(0.75, IN_WINDOWS | {"ease_in": 0.7}, id="eased", marks=[SLOW, SETTLED]),
    ],
)
def test_a_profile_takes_its_own_best_route(eta, options):
    assert route_learnt(Wang(eta), **options) == np.argmax(MEANS - eta * SPREADS)


@SLOW
@BLIND
@pytest.mark.parametrize("eta", [0.75, -0.75])
def test_the_papers_estimator_takes_the_best_route_on_every_seed(eta):
    """It needs several seeds, since about one run in five takes the best route by chance."""
    options = IN_WINDOWS | {"estimator": "paper"}
    for seed in range(4):
        route = route_learnt(Wang(eta), f"run-{seed}", seed=seed, **options)
        assert route == np.argmax(MEANS - eta * SPREADS)


@pytest.mark.parametrize("alpha", [0.05, pytest.param(0.95, marks=SLOW)])
def test_cvar_takes_its_own_best_route_though_psi_is_flat_for_most_episodes(alpha):
    best = np.argmax(MEANS - SPREADS * norm.pdf(ndtri(alpha)) / alpha)
    assert route_learnt(CVaR(alpha), **IN_WINDOWS) == best
