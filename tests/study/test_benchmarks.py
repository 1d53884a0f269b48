"""The leaderboard, longer runs and the GPU check: what they run, and what they make of it."""

import json
import time
import tomllib
from pathlib import Path

import pytest

import fastc3po
from bench import gpu_check, leaderboard, limits, longer
from bench.published import BEST
from bench.report import DOCS, RESULTS
from bench.sweeps import trials_of
from fastc3po.errors import FALLBACK_NOTICE
from fastc3po_envs.catalog import STANDARD_TASKS


def configs_of(grids):
    return [tomllib.loads(trial.config) for grid in grids for trial in trials_of(grid)]


def test_the_leaderboard_has_every_task_with_a_cost_and_adds_a_published_limit():
    navigation = {name for name in STANDARD_TASKS if name[-1] in "12"}
    assert len(BEST) == 22 and len(navigation) == 16 and navigation < BEST.keys()
    for task, runs in {
        "PointGoal2": [(25, 0), (25, 1), (10, 1)],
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


@pytest.mark.parametrize(
    ("table_of", "folder"),
    [
        (leaderboard.table, "leaderboard"),
        (longer.table, "longer"),
        (limits.limits_table, "limits"),
        (limits.algorithms_table, "limits"),
    ],
)
def test_the_docs_show_each_table_as_it_was_measured(table_of, folder):
    table = table_of(RESULTS / folder)
    assert table + "\n\n" in (DOCS / "benchmarks.md").read_text(encoding="utf-8")


def test_longer_runs_are_drawn_against_their_steps_and_their_seconds():
    rows = [{"steps": n * 1e6, "return": [n, n + 2], "minutes": [n, n]} for n in (3, 10)]
    by_steps, by_seconds = (axes.lines[0].get_xydata().tolist() for axes in longer.draw(rows).axes)
    assert (by_steps, by_seconds) == ([[3, 4], [10, 11]], [[180, 4], [600, 11]])


def test_longer_runs_change_only_the_steps():
    hard, robot = (configs_of(longer.grids_of(task, (0, 1))) for task in longer.TASKS[:2])
    assert [each["steps"] for each in hard[::2]] == [3e6, 1e7, 3e7, 1e8]
    assert [(each["steps"], each["seed"]) for each in robot] == [(1e7, 0)]
    given = {key for each in hard + robot for key in each}
    assert given == {"task", "cost_limit", "steps", "seed", "engine", "risk"}


@pytest.mark.parametrize("bench", [leaderboard, longer, limits])
def test_an_unknown_task_or_part_is_named(bench):
    with pytest.raises(SystemExit, match="no PointGoal0"):
        bench.main(("PointGoal0",))


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("print('trained')", "passed"),
        ("raise SystemExit(1)", "failed"),
        (f"print({FALLBACK_NOTICE!r})", "fell back"),
    ],
)
def test_the_gpu_check_passes_only_a_step_that_ran_as_it_was_meant_to(script, result):
    Path("command.py").write_text(script)
    assert gpu_check._step("a step", [["command"]], time.monotonic() + 60)["result"] == result
