"""Several seeds in one process."""

import pickle
import signal
from pathlib import Path

import pytest

import fastc3po
from fastc3po.errors import Interrupted, NoRoomError
from fastc3po.learning.iteration import Iteration
from fastc3po.runs.training.side_by_side import MAX_AT_ONCE
from fastc3po.worlds import engines
from tests.learner.runs import read_metrics, same_state
from tests.learner.toys import open_homing

OPTIONS = {"algo": "c3po-lag", "cost_limit": 5, "steps": 640}


@pytest.fixture
def assert_as_alone(train):
    def check(*seeds):
        for seed in seeds:
            run, alone = (
                fastc3po.Run(f"run/seed-{seed}"),
                train(seed=seed, out=f"{seed}", **OPTIONS),
            )
            assert same_state(run, alone) and read_metrics(run) == read_metrics(alone)
            assert (run.path / "config.toml").read_text() == Path(f"{seed}/config.toml").read_text()

    return check


@pytest.fixture
def before_launch(monkeypatch):
    """Calls the given function with each iteration's seed and number."""

    def arrange(action):
        def launch(iteration, plain=Iteration.collect_and_update):
            action(iteration.settings.seed, iteration.number)
            plain(iteration)

        monkeypatch.setattr(Iteration, "collect_and_update", launch)

    return arrange


def test_runs_take_turns_and_each_ends_as_it_would_alone(train, before_launch, assert_as_alone):
    order = []
    before_launch(lambda seed, _: order.append(seed))
    runs = train(seeds=range(MAX_AT_ONCE + 1), **OPTIONS)
    assert [run.path.name for run in runs] == [f"seed-{seed}" for seed in range(MAX_AT_ONCE + 1)]
    assert order[:6] == [0, 0, 1, 0, 1, 2]
    assert_as_alone(0, 3, MAX_AT_ONCE)


def test_one_that_fails_stops_no_other_and_resumes_alone(train, before_launch, assert_as_alone):
    faults = {(1, 2): ZeroDivisionError("a fault")}

    def fail(*place):
        if place in faults:
            raise faults.pop(place)

    before_launch(fail)
    with pytest.raises(fastc3po.TrainingError, match=r"1 of 3 runs failed.*\nrun/seed-1: a fault"):
        train(seeds="0, 1,2", **OPTIONS)
    assert [fastc3po.Run(f"run/seed-{seed}").finished for seed in range(3)] == [True, False, True]
    fastc3po.resume("run/seed-1")
    assert_as_alone(0, 1, 2)


def test_a_signal_saves_every_run(train, before_launch, assert_as_alone):
    due = [(1, 1)]
    before_launch(lambda *at: at in due and due.pop() and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted) as stop:
        train(seeds=[0, 1, 2], **OPTIONS)
    copy = pickle.loads(pickle.dumps(stop.value))  # as a pool of processes brings it back
    assert (str(copy), copy.signal) == (str(stop.value), signal.SIGTERM)
    for seed in range(3):
        assert f"fastc3po resume run/seed-{seed}" in str(stop.value)
        fastc3po.resume(f"run/seed-{seed}")
    assert_as_alone(0, 1, 2)


def test_a_run_without_room_waits_for_another_to_end(train, before_launch, monkeypatch):
    order = []

    def open_one_at_a_time(*arguments):
        if len(order) % 5:
            raise NoRoomError("full")
        return open_homing(*arguments)

    before_launch(lambda seed, _: order.append(seed))
    monkeypatch.setattr(engines, "open_simulator", open_one_at_a_time)
    train(seeds=[0, 1, 2], steps=640)
    assert order == [0] * 5 + [1] * 5 + [2] * 5


def test_the_command_labels_each_line_and_writes_nothing_after_a_mistake(toy_simulator, cli):
    line = "train PointGoal1 --steps 64 --worlds 2 --device cpu --out run"
    for flags, message in {
        "--seeds 0,0": "different values",
        "--seeds 0,x": "whole number",
        "--seeds 0,1 --seed 2": "not both",
        "--seeds 0,1 --worlds 1e9 --algo trpo --ladder gae": "is a stage of c3po",
    }.items():
        status, _, error = cli(f"{line} {flags}")
        assert status == 2 and message in error and not Path("run").exists()
    status, out, error = cli(f"{line} --seeds 3,4")
    assert status == 0 and "fastc3po report run" in out and "seed-4: Path: eager" in error
    assert "already holds a run" in cli(f"{line} --seeds 5,4")[2]
    assert not Path("run/seed-5").exists()
