"""The sweeps in bench/paper, and the result files that are made from their runs."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.paper import __main__ as paper
from bench.paper import figure, reference
from fastc3po.config.settings import ALGORITHMS
from fastc3po.study.sweep.grid import read_grid
from tests.learner.updates import coefficients, new_learner, window_of
from tests.study.synthetic import write_run

SWEEPS = Path(paper.__file__).parent
FILE, OUT = Path("mine.toml"), Path("results")


def trials_of(pattern):
    return [trial for file in SWEEPS.glob(pattern) for trial in read_grid(file)]


def test_the_full_sweeps_cover_table_1_and_every_baseline():
    table = {trial.digest for trial in trials_of("full/table1*.toml")}
    assert len(table) == 11 * 3 * 5  # rows, tasks and seeds
    configs = [tomllib.loads(trial.config) for trial in trials_of("full/[bc]*.toml")]
    assert len({(each["task"]["name"], each["algo"]) for each in configs}) == 6 * len(ALGORITHMS)


def test_the_sweeps_for_a_cpu_differ_and_have_three_seeds_of_table_1():
    digests = [trial.digest for trial in trials_of("*.toml")]
    assert len(set(digests)) == len(digests)
    table = sorted(trial.digest for trial in trials_of("table1/*.toml"))
    assert len(table) == len(set(table)) == 11 * 3 * 3
    assert set(table) < {trial.digest for trial in trials_of("full/table1*.toml")}


@pytest.fixture
def runs():
    """Two seeds of PointGoal1, with outcomes of 9 to 12 and 19 to 22. CarGoal1 has no runs."""
    FILE.write_text(
        'task = ["PointGoal1", "CarGoal1"]\nseed = [0, 1]\nepisodes = 4\nrisk = "cvar:0.5"\n'
        "worlds = 256\nsteps = 163840"
    )
    folders = []
    for seed, trial in enumerate(read_grid(FILE)[::2]):
        folders.append(Path("runs/paper/mine/PointGoal1", f"{trial.label}_{trial.digest}"))
        scores = (np.arange(4) + 10 + 10 * seed, [20] * 4)
        write_run(folders[-1], seed=seed, risk="cvar:0.5", scores=scores)
    write_run(Path("runs/paper/mine/PointGoal1/stale_0"), risk="cpt", scores=([0], [0]))
    return folders


def only_row(name):
    [row] = json.loads((OUT / name).read_text())["rows"]
    return row


def test_a_result_file_holds_the_statistics_of_its_own_runs_and_can_be_drawn(runs):
    paper.main((FILE,), tasks=("PointGoal1",), out=OUT)
    row = only_row("mine-PointGoal1-cpu.json")
    assert (row["seeds"], row["episodes"], row["seed_means"]) == ([0, 1], 8, [10.5, 20.5])
    assert (row["mean"], row["cost"], row["q05"][0]) == ([15.5, -48.03, 79.03], [20, 20, 20], 9.35)
    assert row["seed_objectives"] == [9.5, 19.5]  # the mean of each seed's worse half
    assert row["seed_minutes"] == [1, 1]

    figure.main(tuple(OUT.iterdir()), out=Path("curves.png"))
    colours = Image.open("curves.png").convert("RGB").getcolors(10**6)
    assert (31, 119, 180) in [colour for _, colour in colours]  # the first line's


def test_the_reference_shares_its_episodes_among_the_seeds(runs, monkeypatch):
    monkeypatch.setattr(reference, "reference_python", lambda: None)
    for folder, gain in zip(runs, (10, 14), strict=True):
        (folder / f"reference-{20 * 8192}-2.csv").write_text(f"return,cost\n{gain},0\n{gain},40\n")
    reference.main((FILE,), tasks=("PointGoal1",), episodes=3, out=OUT)
    row = only_row("mine-PointGoal1-reference-cpu.json")
    assert (row["episodes"], row["mean"], row["fall"]) == (4, [11, -14.41, 36.41], 4.5)
    variances = np.var([10, 8, 14, 12], ddof=1) + np.var([14, 15, 16, 17], ddof=1)
    assert row["margin"] == pytest.approx(1.96 * np.sqrt(variances / 4), rel=1e-3)


def test_a_task_that_no_sweep_has_is_named(runs):
    with pytest.raises(SystemExit, match="has the task PointGoal2"):
        paper.main((FILE,), tasks=("PointGoal2",), out=OUT)


def test_the_ladders_rungs_take_as_many_gradient_steps_of_as_many_rows():
    configs = [tomllib.loads(trial.config) for trial in trials_of("ladder*.toml")]
    assert {each["ladder"] for each in configs} == {"base", "utg", "gae", "tr"}
    for each in configs:
        epochs, minibatches = each.get("epochs", 1), each.get("minibatches", 1)  # base has neither
        rows = each["worlds"] * each["window"] / minibatches
        assert (each["steps"] * epochs / rows, rows) == (1472, 2048)


def test_the_centred_arm_only_takes_away_the_mean_of_the_weighted_advantages(monkeypatch):
    window = window_of(np.random.default_rng(0).random((6, 10)))
    plain, centred = (
        coefficients(new_learner(algo=algo, estimator="paper"), window, monkeypatch)
        for algo in ("c3po", "bench.paper.centred:CENTRED")
    )
    assert plain.mean() < -0.05
    np.testing.assert_allclose(centred, plain - plain.mean(), atol=1e-6)
