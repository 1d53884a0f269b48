"""The paper's table and figures: which runs they ask for, and what they make of them."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

from bench.paper import figures, measure, tables
from bench.paper.__main__ import main
from bench.paper.parts import PARTS, SWEEPS
from bench.published import TABLE_1, TABLE_1_TASKS
from bench.report import DOCS, RESULTS
from fastc3po.risk.families import parse
from fastc3po.study.results import read_result
from fastc3po.study.sweep.grid import read_grid
from tests.study.synthetic import write_run


def configs_of(part, **flags):
    grids = (read_grid(SWEEPS / f"{sweep}.toml", **flags) for sweep in PARTS[part])
    return [tomllib.loads(trial.config) for trials in grids for trial in trials]


def results_of(scores):
    folders = [write_run(Path(str(seed)), seed=seed, scores=x) for seed, x in enumerate(scores)]
    return [read_result(folder) for folder in folders]


def test_table_1_has_the_papers_rows_and_changes_only_the_objective():
    configs = configs_of("table-1", task=TABLE_1_TASKS[0], seed=0)
    rows = [(each["algo"], parse(each["risk"])) for each in configs]
    assert rows == [(algo, parse(risk)) for algo, risk in TABLE_1]
    assert {key for each in configs for key in each} == {"task", "seed", "engine", "algo", "risk"}


@pytest.mark.parametrize(
    ("part", "runs"),
    [("figure-2", 4), ("figures-3-to-5", 9), ("figure-6", 9), ("figure-7", 4), ("own-settings", 3)],
)
def test_each_figures_files_are_sweeps_as_they_stand(part, runs):
    assert len(configs_of(part, seed=0)) == runs


def test_a_row_pools_its_seeds_outcomes():
    row = measure.summary(results_of([(np.arange(4) + 10 * n, [20] * 4) for n in (1, 2)]))
    assert (row["seed_means"], row["minutes"]) == ([10.5, 20.5], [1, 1])
    assert (row["mean"], row["cost"], row["q05"][0]) == ([15.5, -48.03, 79.03], [20, 20, 20], 9.35)


@pytest.mark.parametrize(
    ("settings", "label", "outcome"),
    [
        ({"algo": "c3po", "risk": "wang:0.75", "penalty": 0.025}, "c3po, wang:0.75", 9.5),
        ({"algo": "ppo-lag", "cost_limit": 40}, "ppo-lag, limit 40", 9),
    ],
)
def test_only_a_constrained_row_has_a_limit_and_the_usual_penalty(settings, label, outcome):
    row = measure.summary([read_result(write_run(Path("run"), scores=([10], [20]), **settings))])
    assert (tables.method_of(row), row["seed_means"]) == (label, [outcome])


def test_the_interval_of_a_cost_stops_at_0():
    assert measure.summary(results_of([[[0], [0]], [[0], [4]]]))["cost"] == [2, 0, 27.41]


def test_a_histogram_counts_every_episode_of_every_seed():
    results = results_of([([0.5, 3.5], [20, 0]), ([4.2, 7.0], [20, 0])])
    assert measure.drawing(results)["histogram"] == {"edges": [-1, 3, 7], "counts": [1, 2, 1]}


@pytest.mark.slow
def test_figure_6_limits_its_baselines_to_the_cost_at_which_c3po_ended(monkeypatch, capsys):
    Path("sweeps").mkdir()
    for name in PARTS["figure-6"]:
        text = (SWEEPS / f"{name}.toml").read_text().replace("[91, 92, 93]", "0")
        short = "steps = 16384\nworlds = 64\nepisodes = 8\n"
        Path("sweeps", f"{name}.toml").write_text(text.replace(', "trpo-lag"', "") + short)
    monkeypatch.setattr(measure, "SWEEPS", Path("sweeps"))
    main(("figure-6",), ("PointButton2",), out=Path("results"), pictures=Path("pictures"))
    [c3po], [lagrangian] = (
        json.loads(Path("results", f"{name}-PointButton2-cpu.json").read_text())["rows"]
        for name in PARTS["figure-6"]
    )
    assert lagrangian["cost_limit"] == round(c3po["training_cost"][0]) != 50
    assert f"| ppo-lag, limit {lagrangian['cost_limit']:g} |" in capsys.readouterr().out
    assert sorted(file.stem for file in Path("pictures").iterdir()) == ["figure-1", "figure-6"]


def test_the_page_shows_each_table_and_figure_that_has_results():
    page = (DOCS / "paper.md").read_text(encoding="utf-8")
    for part in PARTS:
        assert all(table + "\n\n" in page for table in tables.tables_of(part, RESULTS / "paper"))
    for number, panels in figures.panels_of_figures(RESULTS / "paper").items():
        assert (f"(paper/figure-{number}.png)" in page) == bool(panels)


def test_an_unknown_task_is_named():
    with pytest.raises(SystemExit, match="no PointGoal0"):
        main(tasks=("PointGoal0",))
