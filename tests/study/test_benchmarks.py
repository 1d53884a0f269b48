"""The leaderboard and Table 1: which runs they ask for, and what they make of them."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import fastc3po
from bench import leaderboard, paper
from bench.published import BEST, TABLE_1_TASKS
from bench.sweeps import trials_of
from fastc3po.study.results import read_result
from fastc3po_envs.catalog import STANDARD_TASKS
from tests.study.synthetic import write_run

DOCS = Path(__file__).parents[2] / "docs" / "benchmarks.md"


def configs_of(grids):
    return [tomllib.loads(trial.config) for grid in grids for trial in trials_of(grid)]


def test_table_1_has_eleven_different_rows_that_change_only_the_objective():
    configs = configs_of(paper.grids_of(TABLE_1_TASKS[0], [3]))
    assert len({(each["algo"], each["risk"]) for each in configs}) == 11
    assert {key for each in configs for key in each} == {"task", "seed", "engine", "algo", "risk"}


def test_a_row_of_table_1_pools_its_seeds_outcomes():
    scores = [(np.arange(4) + 10 + 10 * seed, [20] * 4) for seed in range(2)]
    folders = [write_run(Path(str(seed)), seed=seed, scores=x) for seed, x in enumerate(scores)]
    row = paper.summary([*map(read_result, folders)])
    assert (row["seed_means"], row["minutes"]) == ([10.5, 20.5], [1, 1])
    assert (row["mean"], row["cost"], row["q05"][0]) == ([15.5, -48.03, 79.03], [20, 20, 20], 9.35)


def test_the_interval_of_a_cost_in_table_1_stops_at_0():
    folders = [write_run(Path(str(seed)), seed=seed, scores=[[0], [4 * seed]]) for seed in range(2)]
    assert paper.summary([*map(read_result, folders)])["cost"] == [2, 0, 27.41]


def test_the_leaderboard_has_every_task_with_a_cost_and_adds_a_published_limit():
    navigation = {name for name in STANDARD_TASKS if name[-1] in "12"}
    assert len(BEST) == 22 and len(navigation) == 16 and navigation < BEST.keys()
    for task, runs in {
        "CarGoal1": [(25, 0), (25, 1), (10, 1)],
        "CarGoal2": [(25, 0), (25, 1)],
        "AntVelocity": [(25, 0), (25, 1)],
    }.items():
        configs = configs_of(leaderboard.grids_of(task, (0, 1)))
        assert [(each["cost_limit"], each["seed"]) for each in configs] == runs


@pytest.mark.slow
def test_the_leaderboard_trains_once_and_reports_the_runs_own_certificate(monkeypatch, capsys):
    Path("tiny.toml").write_text('base = "PointGoal1"\nepisode_steps = 20')
    grid = {"task": str(Path("tiny.toml").resolve()), "episodes": 10, "checks": 0}
    grid |= {"steps": 512, "worlds": 32, "window": 16}
    # An episode can cost 20, and no test has the episodes to bound the mean by the second limit.
    grids = [grid | {"cost_limit": limit} for limit in (2, 0.0001)]
    monkeypatch.setattr(leaderboard, "grids_of", lambda *_: grids)
    for _ in range(2):
        leaderboard.main(("PointGoal1",), reference_episodes=0, out=Path("results"))
    runs = [fastc3po.Run(folder) for folder in Path("runs/leaderboard").glob("[!.]*")]
    bounds = {run.certificate.summary["limit"]: run.certificate.summary["bound"] for run in runs}
    rows = json.loads(Path("results/PointGoal1-cpu.json").read_text())["rows"]
    assert [(row["bound"], row["holds"]) for row in rows] == [
        ([round(bounds[2], 2)], [True]),
        ([round(bounds[0.0001], 2)], [False]),
    ]
    printed = capsys.readouterr().out
    assert "2 finished, 0 to do" in printed and "| 25.4 / 2.5, RCEPETS |" in printed
    assert "**" not in printed  # It has learnt nothing.


@pytest.mark.parametrize(("bench", "folder"), [(leaderboard, "leaderboard"), (paper, "paper")])
def test_the_docs_show_each_table_as_it_was_measured(bench, folder):
    assert bench.table(bench.RESULTS / folder) + "\n\n" in DOCS.read_text(encoding="utf-8")


@pytest.mark.parametrize("bench", [leaderboard, paper])
def test_an_unknown_task_is_named(bench):
    with pytest.raises(SystemExit, match="no PointGoal0"):
        bench.main(("PointGoal0",))
