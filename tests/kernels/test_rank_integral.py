from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastc3po_kernels import rank_integral

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def oracle(outcomes, table, point):
    """In exact fractions: each stretch between the worst outcome and `point`, times its weight."""
    low, high = sorted([min(outcomes), point])
    cuts = sorted({low, high, *(x for x in outcomes if low < x < high)})
    total = sum(
        (Fraction(stop) - Fraction(start)) * Fraction(table[sum(x <= start for x in outcomes)])
        for start, stop in pairwise(cuts)
    )
    return float(total if point >= min(outcomes) else -total)


def run(outcomes, table, points, backend, device):
    tensors = (torch.tensor(np.float64(x), device=device) for x in (outcomes, table, points))
    return rank_integral(*tensors, backend=backend).cpu().numpy()


@st.composite
def batches(draw):
    value = st.sampled_from([0.0, -0.0, 1.0, -500.0]) | st.floats(-1e6, 1e6, width=32)
    outcomes = draw(st.lists(value, min_size=1, max_size=30))
    size, entry = len(outcomes) + 1, st.just(0.0) | st.floats(2**-20, 2**20, width=32)
    table = draw(st.lists(entry, min_size=size, max_size=size))
    return outcomes, table, draw(st.lists(value | st.sampled_from(outcomes), min_size=1))


def test_worked_example(backend, device):
    integrals = run([4, 1, 1], [10, 7, 3, 0.5], [0, 1, 2, 4, 6], backend, device)
    assert integrals.tolist() == [-10, 0, 3, 9, 10]


@quick
@given(batches())
def test_it_matches_exact_arithmetic(backend, device, batch):
    outcomes, table, points = batch
    expected = [oracle(outcomes, table, point) for point in points]
    np.testing.assert_allclose(run(*batch, backend, device), expected, rtol=1e-13, atol=0)


@quick
@given(batches(), st.randoms(use_true_random=False))
def test_the_order_of_the_outcomes_changes_nothing(backend, device, batch, random):
    shuffled = random.sample(batch[0], len(batch[0]))
    assert (run(shuffled, *batch[1:], backend, device) == run(*batch, backend, device)).all()


@pytest.mark.parametrize("count", [1, 63, 64, 65, 257])
def test_sizes_around_a_tile_with_ties_and_strides(backend, device, count):
    rng = np.random.default_rng(count)
    arrays = rng.normal(size=count).round(1), rng.random(count + 1), 2 * rng.normal(size=65)
    strided = [torch.tensor(x, device=device).repeat_interleave(2)[::2] for x in arrays]
    outcomes, table, points = (x.tolist() for x in arrays)
    expected = [oracle(outcomes, table, point) for point in points]
    np.testing.assert_allclose(rank_integral(*strided, backend=backend).cpu(), expected, rtol=1e-12)
    assert all((x.cpu().numpy() == y).all() for x, y in zip(strided, arrays, strict=True))


def test_it_is_exactly_flat_where_the_weights_are_0(backend, device):
    outcomes = np.random.default_rng(0).normal(size=100)
    table, points = np.arange(101) < 10, np.linspace(np.sort(outcomes)[9], 5, 20)
    assert np.ptp(run(outcomes, table / 0.1, points, backend, device)) == 0


def test_a_nan_point_gives_a_nan_and_changes_no_other(backend, device):
    np.testing.assert_equal(run([0, 1], [1, 2, 3], [np.nan, 2], backend, device), [np.nan, 5])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"table": torch.ones(2).double()}, ValueError, "table must have 3 entries, got 2"),
        ({"points": torch.ones(2)}, TypeError, "points must have dtype torch.float64"),
        ({"points": torch.ones(2, 2).double()}, ValueError, r"points must have .* shape \[P\]"),
        ({"table": torch.ones(3, device="meta").double()}, ValueError, "table is on meta"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    sizes = {"outcomes": 2, "table": 3, "points": 1}
    with pytest.raises(error, match=message):
        rank_integral(**{name: torch.ones(n).double() for name, n in sizes.items()} | change)
