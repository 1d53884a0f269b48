"""Upper confidence bounds, on costs whose distribution is known."""

import numpy as np
import pytest
from scipy import stats

from fastc3po.risk.limits import Limit

TRIALS = 400
LEAST_COVERAGE = 0.95 - 3 * np.sqrt(0.95 * 0.05 / TRIALS)
SHARES = (np.arange(400_000) + 0.5) / 400_000
# Each one's quantile function, and the most that it can cost where a bound is told that.
COSTS = {
    "binomial": (stats.binom(1000, 0.02).ppf, 1000),
    "rare crash": (lambda p: 1000.0 * (p > 0.99), 1000),
    "mostly free": (lambda p: np.minimum(stats.nbinom(0.3, 0.012).ppf(p), 1000), 1000),
    "normal": (stats.norm(50, 5).ppf, None),
    "lognormal": (stats.lognorm(1.5).ppf, None),
    "pareto": (stats.pareto(2.2).ppf, None),
}


@pytest.mark.parametrize("risk", ["neutral", "cvar:0.1", "chance:0.1"])
@pytest.mark.parametrize("name", COSTS)
def test_a_95_percent_bound_covers_in_95_percent_of_trials(name, risk):
    quantile, most = COSTS[name]
    # Few enough quantiles to be quick, and enough to reach far into a tail.
    population, rng = quantile(SHARES[:: 40 if most else 1]), np.random.default_rng(0)
    limit, ordered = Limit(quantile(0.85), risk), np.sort(population)
    truth = {
        "neutral": ordered.mean(),
        "cvar": ordered[-len(ordered) // 10 :].mean(),
        "chance": np.mean(ordered > limit.level),
    }[limit.kind]
    bounds = np.array(
        [limit.bound(*np.split(rng.choice(population, 425), [400]), most) for _ in range(TRIALS)]
    )
    assert np.mean(bounds >= truth) >= LEAST_COVERAGE
    assert np.median(bounds) < 4 * truth + 0.1 * (most or 0)  # It says something, too.


def test_with_none_over_59_episodes_give_a_chance_of_5_percent():
    limit = Limit(25, "chance:0.05")
    assert [limit.is_kept_by(limit.bound(np.zeros(n), None, None)) for n in (58, 59)] == [0, 1]
    assert limit.bound(np.full(9, 26.0), None, None) == 1


def test_the_betting_bound_has_its_closed_form_where_nothing_costs():
    """Each bet multiplies the wealth by 1 + 0.9 m / (1000 - m), and all of them by 20."""
    growth = (20 ** (1 / 500) - 1) / 0.9
    assert Limit(25).bound(np.zeros(500), np.zeros(9), 1000) == pytest.approx(
        1000 * growth / (1 + growth)
    )


def test_a_diverged_episode_of_unknown_cost_leaves_no_bound():
    assert Limit(25).bound(np.array([1, np.inf]), np.ones(2), None) == np.inf


@pytest.mark.parametrize("risk", ["neutral", "cvar:0.2", "chance:0.1"])
def test_a_certificate_holds_at_the_level_that_an_earlier_sample_foretold(risk):
    population, rng, holds = COSTS["mostly free"][0](SHARES[::40]), np.random.default_rng(1), []
    for _ in range(200):
        earlier, later, pilot = np.split(rng.choice(population, 6250), [2000, 6000])
        limit = Limit(Limit(0, risk).least_level(earlier, 1000, 2000, 4000), risk)
        holds.append(limit.is_kept_by(limit.bound(later, pilot, 1000)))
    assert np.mean(holds) >= 0.97 and limit.level < 1.45 * limit.statistic(population)
