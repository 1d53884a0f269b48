from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastc3po_kernels import gae

# The interpreter computes in NumPy, which warns about the non-finite input given on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered:RuntimeWarning")
quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)
EPSILON = np.finfo(np.float32).eps


@dataclass(frozen=True)
class Window:
    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    gamma: float
    lam: float

    def tensors(self, device):
        arrays = (self.rewards, self.values, self.next_values, self.terminated, self.truncated)
        return [torch.tensor(array, device=device) for array in arrays]

    def run(self, backend, device):
        results = gae(*self.tensors(device), self.gamma, self.lam, backend=backend)
        return [result.cpu().numpy() for result in results]

    def episode_from(self, step, world):
        """The steps from this one to the end of its episode or of the window."""
        ends = np.flatnonzero((self.terminated | self.truncated)[step:, world])
        return slice(step, step + ends[0] + 1 if len(ends) else len(self.rewards)), world

    def bootstraps(self):
        return np.where(self.terminated, 0, self.next_values.astype(np.float64))

    def errors(self):
        return self.rewards + self.gamma * self.bootstraps() - self.values

    def sum_ahead(self, terms, decay):
        """The definition, as a forward sum in float64, where both backends scan."""
        sums = np.empty(terms.shape)
        for index in np.ndindex(terms.shape):
            ahead = terms[self.episode_from(*index)]
            sums[index] = (decay ** np.arange(len(ahead)) * ahead).sum()
        return sums

    def advantages(self):
        return self.sum_ahead(self.errors(), self.gamma * self.lam)

    def rounding(self):
        """A few float32 roundings of every term that goes into each advantage."""
        sizes = abs(self.rewards) + abs(self.values) + abs(self.bootstraps())
        return 8 * EPSILON * self.sum_ahead(sizes, self.gamma * self.lam)


def random_window(steps, worlds, end_rate=0.1, gamma=0.99, lam=0.95, seed=0):
    rng = np.random.default_rng(seed)
    floats = rng.standard_normal((3, steps, worlds), dtype=np.float32)
    return Window(*floats, *(rng.random((2, steps, worlds)) < end_rate), gamma, lam)


factors = st.sampled_from([0.95, 0.0, 1.0]) | st.floats(0.01, 1)
windows = st.builds(
    random_window,
    steps=st.sampled_from([7, 1, 2, 16, 19]),
    worlds=st.integers(1, 4),
    end_rate=st.sampled_from([0.15, 0.0, 0.5, 1.0]),
    gamma=factors,
    lam=factors,
    seed=st.integers(0, 2**32),
)


def assert_matches_oracle(window, backend, device):
    advantages, returns = window.run(backend, device)
    expected, rounding = window.advantages(), window.rounding()
    np.testing.assert_array_less(abs(advantages - expected), rounding)
    np.testing.assert_array_less(abs(returns - (expected + window.values)), rounding)


def test_worked_example(backend, device):
    window = Window(
        rewards=np.float32([[1], [2], [3], [4], [5]]),
        values=np.float32([[1], [1], [1], [1], [1]]),
        next_values=np.float32([[2], [4], [6], [8], [10]]),
        terminated=np.bool([[0], [1], [0], [0], [0]]),
        truncated=np.bool([[0], [0], [0], [1], [0]]),
        gamma=0.5,
        lam=0.5,
    )
    advantages, returns = window.run(backend, device)
    assert advantages[:, 0].tolist() == [1 + 1 / 4, 1, 5 + 7 / 4, 7, 9]
    assert returns[:, 0].tolist() == [2.25, 2, 7.75, 8, 10]


@quick
@given(window=windows)
def test_matches_oracle(backend, device, window):
    assert_matches_oracle(window, backend, device)


@pytest.mark.parametrize(
    ("steps", "worlds"),
    [
        *[(1, 1), (1, 70), (3, 33), (129, 3), (1000, 1), (1025, 2)],
        pytest.param(128, 1024, marks=pytest.mark.gpu),
        pytest.param(1025, 67, marks=pytest.mark.gpu),
    ],
)
def test_matches_oracle_across_tiles(backend, device, steps, worlds):
    window = random_window(steps, worlds, end_rate=0.002, gamma=0.999, lam=0.99)
    assert_matches_oracle(window, backend, device)


@quick
@given(window=windows)
def test_lambda_zero_gives_td_errors(backend, device, window):
    window = replace(window, lam=0)
    advantages, _ = window.run(backend, device)
    np.testing.assert_array_less(abs(advantages - window.errors()), window.rounding())


@quick
@given(window=windows)
def test_lambda_one_gives_discounted_returns(backend, device, window):
    last = window.terminated | window.truncated
    last[-1] = True
    next_values = np.where(last, window.next_values, np.roll(window.values, -1, axis=0))
    window = replace(window, next_values=next_values, lam=1)
    payments = window.rewards + window.gamma * last * window.bootstraps()
    _, returns = window.run(backend, device)
    expected = window.sum_ahead(payments, window.gamma)
    np.testing.assert_array_less(abs(returns - expected), window.rounding())


@quick
@given(window=windows, data=st.data())
def test_permuting_worlds_permutes_results(backend, device, window, data):
    order = data.draw(st.permutations(range(window.rewards.shape[1])))
    tensors = [tensor[:, order].contiguous() for tensor in window.tensors(device)]
    permuted, _ = gae(*tensors, window.gamma, window.lam, backend=backend)
    np.testing.assert_array_equal(permuted.cpu(), window.run(backend, device)[0][:, order])


@quick
@given(
    window=windows,
    field=st.sampled_from(["rewards", "values", "next_values"]),
    poison=st.sampled_from([np.nan, np.inf, -np.inf]),
    data=st.data(),
)
def test_non_finite_input_stays_in_its_episode(backend, device, window, field, poison, data):
    spot = tuple(data.draw(st.integers(0, size - 1)) for size in window.rewards.shape)
    array = getattr(window, field).copy()
    array[spot] = poison
    poisoned = replace(window, **{field: array})
    spared = np.isfinite(poisoned.advantages())
    clean_results = window.run(backend, device)
    for result, clean in zip(poisoned.run(backend, device), clean_results, strict=True):
        np.testing.assert_array_equal(np.isfinite(result), spared)
        np.testing.assert_array_equal(result[spared], clean[spared])


@pytest.mark.parametrize("end", [10, 11, 12])
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_nan_stops_at_an_end_beside_a_tile_edge(backend, device, flag, end):
    window = random_window(12 + 128, 1, end_rate=0)
    window.rewards[-1] = np.nan
    getattr(window, flag)[end] = True
    advantages, _ = window.run(backend, device)
    np.testing.assert_array_equal(np.isnan(advantages[:, 0]), np.arange(12 + 128) > end)


def test_termination_ignores_the_next_value(backend, device):
    window = random_window(9, 2, end_rate=0.4)
    window.next_values[window.terminated] = np.nan
    assert_matches_oracle(window, backend, device)


def test_each_input_has_its_own_strides_and_is_left_alone(backend, device):
    window = random_window(11, 3)
    window.truncated[:] = window.truncated[:, :1]
    rewards, values, next_values, terminated, truncated = window.tensors(device)
    strided = [
        rewards.T.contiguous().T,
        values.repeat_interleave(2, dim=0)[1::2],
        next_values.repeat_interleave(3, dim=1)[:, 2::3],
        terminated.repeat(1, 2)[:, 3:],
        truncated[:, :1].contiguous().expand(11, 3),
    ]
    advantages, returns = gae(*strided, window.gamma, window.lam, backend=backend)
    assert advantages.is_contiguous() and returns.is_contiguous()
    np.testing.assert_array_less(
        abs(advantages.cpu().numpy() - window.advantages()), window.rounding()
    )
    assert all(map(torch.equal, strided, window.tensors(device)))


def test_results_are_float32_without_grad(backend, device):
    tensors = random_window(3, 2).tensors(device)
    tensors[1].requires_grad_()
    for result in gae(*tensors, 1, 1, backend=backend):
        assert (result.dtype, result.requires_grad) == (torch.float32, False)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rewards": np.zeros((3, 2))}, TypeError, "rewards must be a torch.Tensor"),
        ({"values": torch.zeros(3, 2).double()}, TypeError, "values must have dtype torch.float32"),
        ({"truncated": torch.zeros(3, 2)}, TypeError, "truncated must have dtype torch.bool"),
        ({"rewards": torch.zeros(3)}, ValueError, r"rewards must have a non-empty shape \[T, N\]"),
        ({"rewards": torch.zeros(0, 2)}, ValueError, "non-empty"),
        ({"values": torch.zeros(4, 2)}, ValueError, r"values has shape \[4, 2\], but rewards"),
        ({"values": torch.zeros(3, 2, device="meta")}, ValueError, "values is on meta"),
        ({"gamma": 1.5}, ValueError, r"gamma must be in \[0, 1\]"),
        ({"lam": float("nan")}, ValueError, r"lam must be in \[0, 1\]"),
    ],
)
def test_bad_arguments_are_named(backend, change, error, message):
    names = ["rewards", "values", "next_values", "terminated", "truncated", "gamma", "lam"]
    arguments = dict(zip(names, [*random_window(3, 2).tensors("cpu"), 0.9, 0.9], strict=True))
    with pytest.raises(error, match=message):
        gae(**arguments | change, backend=backend)
