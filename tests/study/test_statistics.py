import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from fastc3po.study.report.figures import band
from fastc3po.study.statistics import describe, estimate


def oracle(values, high_is_bad=False):
    # In 20 copies of a sample, the worst 5% is a whole number of values.
    copies = np.sort(np.repeat(values, 20))
    tail = copies[-len(values) :] if high_is_bad else copies[: len(values)]
    quantile = np.quantile(values, 0.95 if high_is_bad else 0.05)
    return [np.mean(values), np.std(values), np.median(values), quantile, tail.mean()]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-9, 9) | st.floats(-99, 99), min_size=1, max_size=70), st.booleans())
def test_statistics_match_their_definitions(values, high_is_bad):
    figures = describe(np.float64(values), high_is_bad=high_is_bad)
    assert list(figures.values()) == pytest.approx(oracle(values, high_is_bad), abs=1e-12)


@pytest.mark.parametrize("high_is_bad", [False, True])
def test_intervals_match_scipy_resampling_whole_seeds(high_is_bad):
    rng = np.random.default_rng(0)
    seeds = [rng.normal(rng.normal(0, 2), rng.uniform(1, 3), 30 + index) for index in range(12)]

    def pooled(chosen):
        return oracle(np.concatenate([seeds[int(index)] for index in chosen]), high_is_bad)

    expected = scipy.stats.bootstrap(
        (range(12),), pooled, n_resamples=2000, method="percentile", vectorized=False, rng=rng
    )
    values, lows, highs = np.array(list(estimate(seeds, high_is_bad=high_is_bad).values())).T
    assert values == pytest.approx(pooled(range(12)))
    # Each end is a sampled quantile on both sides, good to about 0.1 standard errors.
    errors = abs(np.array(expected.confidence_interval) - [lows, highs])
    assert (errors < 0.35 * expected.standard_error).all()


def test_with_two_seeds_the_interval_of_the_mean_is_their_range():
    assert estimate([np.float64([1, 3]), np.float64([10, 14])])["mean"] == (7, 2, 12)


def test_one_seed_has_no_interval():
    assert estimate([np.float64([1, 3])])["mean"] == (2, None, None)


def test_a_band_covers_the_runs_that_reached_each_step():
    long = np.float64([10, 20, 30]), np.float64([1, np.nan, 5])
    short = np.float64([10, 20]), np.float64([3, 4])
    assert np.array(band([long, short])).tolist() == [[10, 20, 30], [2, 4, 5], [1, 0, 0]]


def test_a_long_curve_is_averaged_and_keeps_its_line():
    steps = np.arange(1.0, 1222) * 8192
    at, mean, _ = band([(steps, 3 * steps)])
    assert len(at) == 150
    assert mean == pytest.approx(3 * at)
