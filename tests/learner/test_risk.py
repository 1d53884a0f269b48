import numpy as np
import pytest
from scipy.stats import norm

import fastc3po
from fastc3po.risk import CPT, Custom, CVaR, Neutral, Pow, Wang
from fastc3po.risk.families import parse
from tests.learner.objectives import EXPONENTIAL, OBJECTIVES, normal, prospect
from tests.learner.runs import read_metrics, same_state

# N(0.3, 1.2²) without sampling error, in no order.
SAMPLE = np.random.default_rng(0).permutation(norm.ppf((np.arange(4e5) + 0.5) / 4e5, 0.3, 1.2))


@pytest.mark.parametrize(
    ("profile", "objective"),
    [
        *((parse(text), objective) for text, objective in OBJECTIVES.items()),
        (CPT(), prospect(0.3)),
        (Custom(lambda p: np.sin(p * np.pi / 2), lambda r: -np.expm1(-r / 2)), EXPONENTIAL),
    ],
    ids=[*OBJECTIVES, "cpt", "custom"],
)
def test_j_matches_numerical_integration(profile, objective):
    assert profile.statistic(SAMPLE) == pytest.approx(
        objective.integrate(normal(0.3, 1.2)), abs=1e-3
    )


def test_j_matches_the_closed_forms():
    assert Wang(0.75).statistic(SAMPLE) == pytest.approx(0.3 - 0.75 * 1.2, abs=1e-4)
    shortfall = norm.pdf(norm.ppf(0.1)) / 0.1
    assert CVaR(0.1).statistic(SAMPLE) == pytest.approx(0.3 - 1.2 * shortfall, abs=1e-4)
    assert CVaR(0.3).statistic([9, 1, 5, 3, 7]) == pytest.approx((1 + 0.5 * 3) / 1.5)


def test_weights_are_the_slope_of_w():
    z = norm.ppf((np.arange(1000) + 0.5) / 1000)
    slope = np.exp(-0.75 * z - 0.75**2 / 2)
    assert Wang(0.75).weights(1000)[10:-10] == pytest.approx(slope[10:-10], rel=1e-3)
    assert CVaR(0.25).weights(10) == pytest.approx([4, 4, 2, *[0] * 7])
    assert (Neutral().weights(4096, 0.03) == 1).all()


@pytest.mark.parametrize(
    ("profile", "low", "high"),
    [
        (Wang(0.75), True, False),
        (Wang(-0.75), False, True),
        (Pow(1), True, False),
        (Pow(-1), False, True),
        (CPT(), True, True),
        (CVaR(0.01), False, False),
    ],
    ids=str,
)
def test_the_tail_levels_only_the_infinitely_steep_ends(profile, low, high):
    expected = profile.weights(1000)
    for steep, end in [(low, slice(30)), (high, slice(970, None))]:
        if steep:
            expected[end] = expected[end].mean()
    assert profile.weights(1000, 0.03) == pytest.approx(expected)
    assert expected.mean() == pytest.approx(1)


@pytest.mark.parametrize("text", [*OBJECTIVES, "cpt", " Wang : .5", "CPT:loss-aversion=1"])
def test_a_profile_survives_being_written_down(text):
    assert parse(str(parse(text))) == parse(text)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"w": lambda p: 0.1 + 0.9 * p}, r"w\(0\) must be 0"),
        ({"w": lambda p: p / 2}, r"not 0 and 0\.5"),
        ({"w": lambda p: p + np.sin(2 * np.pi * p)}, r"w must never fall, but does after 0\.275"),
        ({"w": lambda p: min(2 * p, 1)}, "w must map a NumPy array"),
        ({"w": 0.5}, "w must map a NumPy array"),
        ({"u": lambda r: r.sum()}, "u must map a NumPy array"),
        ({"u": np.square}, "u must never fall"),
        ({"u": np.log}, "u must be finite"),
    ],
)
def test_a_custom_profile_is_checked(functions, message):
    with pytest.raises(fastc3po.InputError, match=message):
        Custom(**functions)


def test_a_utility_is_checked_again_over_the_outcomes_met(train):
    with pytest.raises(fastc3po.TrainingError, match="outcomes met, u must never fall"):
        train(risk=Custom(u=np.sin), penalty=1)


def test_a_custom_profile_trains_as_the_named_one_that_it_spells_out(train):
    custom = train(risk=Custom(lambda p: p**0.5))
    named = train(risk="pow:1", out="named")
    assert same_state(custom, named) and read_metrics(custom) == read_metrics(named)
    assert custom.evaluate(8).summary["objective"] == named.evaluate(8).summary["objective"]
    assert fastc3po.Run("run").evaluate(8).summary["objective"] is None
    with pytest.raises(fastc3po.InputError, match="Give it in Python"):
        fastc3po.resume("run", 2560)
