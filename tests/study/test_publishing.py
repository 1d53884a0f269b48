"""What goes into a paper: statistics across tasks, LaTeX, curves and single figures."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import tomli_w

import fastc3po
from fastc3po.config.presets import PRESETS
from fastc3po.resolve.defaults import complete_settings
from fastc3po.runs.store.folder import RunFolder
from fastc3po.study.aggregates import interquartile_mean, probability_of_improvement
from fastc3po.study.report.latex import escape
from fastc3po.worlds.tasks import find_task
from tests.learner.runs import forget
from tests.learner.test_methods import SWEEP, mine  # noqa: F401
from tests.study.synthetic import random_scores, write_certificate, write_run
from tests.study.test_report import AWKWARD, columns_of, read_table

TRIALS = 300
LEAST_COVERAGE = 0.95 - 3 * np.sqrt(0.95 * 0.05 / TRIALS)


def test_the_aggregates_match_scipy_and_weigh_tasks_alike():
    ours, theirs = np.random.default_rng(0).integers(9, size=(2, 3, 4)).astype(float)
    iqm = scipy.stats.trim_mean(ours.ravel(), 0.25)
    assert interquartile_mean([*ours]).value == pytest.approx(iqm)
    assert interquartile_mean([np.tile(ours[0], 5), *ours[1:]]).value == pytest.approx(iqm)
    wins = scipy.stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 16
    assert probability_of_improvement([*ours], [*theirs]).value == pytest.approx(wins)
    sure = probability_of_improvement([*ours + 9], [*theirs])
    assert sure.value == sure.high == 1 and 0.5 < sure.low < 0.9
    assert interquartile_mean([*ours[:, :1]]).low is None


@pytest.mark.parametrize(
    ("tasks", "seeds"),
    [(3, 3), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(2, 2), (6, 3), (2, 5), (6, 5)])],
)
@pytest.mark.parametrize("apart", [0, 5])
def test_their_intervals_cover_the_truth(tasks, seeds, apart):
    rng, centres = np.random.default_rng(tasks), apart * np.arange(tasks)[:, None]
    iqm = scipy.stats.trim_mean(rng.normal(centres, 1, (tasks, 100_000)).ravel(), 0.25)
    chance, covered = scipy.stats.norm.cdf(1 / np.sqrt(2)), []
    for _ in range(TRIALS):
        ours, theirs = rng.normal(centres, 1, (2, tasks, seeds))
        found = interquartile_mean([*ours]), probability_of_improvement([*ours], [*theirs - 1])
        covered.append(
            [x.low <= true <= x.high for x, true in zip(found, (iqm, chance), strict=True)]
        )
    assert (np.mean(covered, axis=0) > LEAST_COVERAGE).all(), np.mean(covered, axis=0)


def write_study(label="R&D_50%"):
    for index, task in enumerate(["PointGoal1", "CarGoal1"]):
        for seed in range(4):
            for mean, own in [(20, {"label": label}), (30, {"algo": "ppo-lag", "cost_limit": 9})]:
                scores = random_scores(seed, mean * (1 + index))
                write_run(
                    Path("runs", f"{task}{seed}{mean}"), task, scores=scores, seed=seed, **own
                )


def test_the_report_compares_across_tasks_and_an_uncertified_limit_comes_last(cli, without_figures):
    write_study()
    write_run(Path("runs/lonely"), lam=0.5, scores=random_scores(0))
    cli("report", "runs")
    first, second, over, under = read_table("across")
    returns = [random_scores(seed, mean)[0].mean() for seed in range(4) for mean in (20, 40)]
    assert (first["variant"], second["limits_kept"]) == ("R&D_50%", "0")
    assert float(first["return_iqm"]) == pytest.approx(scipy.stats.trim_mean(returns, 0.25))
    assert float(second["normalised_outcome_iqm"]) == pytest.approx(1, abs=0.02)
    assert [x["probability_of_improvement"] for x in (over, under)] == ["0.0", "1.0"]
    assert "left out here: 1 variant" in Path("report.html").read_text()


def test_defaults_that_depend_on_the_task_do_not_part_a_variant_across_tasks(cli, without_figures):
    def variants():
        cli("report", ".")
        return [row["variant"] for row in read_table("across") if row["return_iqm"]]

    plain, scores = {"mirror": False, "ease_in": 0}, random_scores(0)
    write_run(Path("goal"), scores=scores)
    write_run(Path("circle"), "PointCircle1", scores=scores, **plain)
    assert len(variants()) == 1
    write_run(Path("plain-goal"), scores=scores, **plain)
    assert len(variants()) == 1 and "left out here: 1 variant" in Path("report.html").read_text()


def test_an_ablation_and_another_family_of_tasks_keep_their_statistics_across_tasks(
    cli, without_figures
):
    scores, tasks = random_scores(0), {"PointGoal1": {}, "PointPush1": {"ease_in": 0.7}}
    for task, own in tasks.items():
        for mirror in (True, False):
            write_run(Path("mirror", f"{task}-{mirror}"), task, scores=scores, mirror=mirror, **own)
    write_run(Path("families", "a"), scores=scores)
    ant = find_task("AntVelocity")
    preset = {name: x(ant) if callable(x) else x for name, x in PRESETS["locomotion",].items()}
    write_run(
        Path("families", "b"),
        "AntVelocity",
        scores=scores,
        engine="mujoco",
        mirror=False,
        **preset | {"steps": 20 * 8192},
    )
    for folder, variants in {"mirror": 2, "families": 1}.items():
        cli("report", folder)
        assert sum(bool(row["return_iqm"]) for row in read_table("across")) == variants


def write_with_defaults(task, **given):
    """Write a run with the settings that `train` would give it."""
    settings = complete_settings(find_task(task), given).as_table()
    settings = {name: x for name, x in settings.items() if name != "engine"}
    engine = "mujoco" if "Velocity" in task else "mjx"
    path = Path(f"run-{len([*Path().iterdir()])}")
    iterations = -(-settings["steps"] // 8192)
    write_run(path, task, scores=random_scores(0), engine=engine, iterations=iterations, **settings)
    return settings


def test_settings_that_follow_a_runs_size_or_its_family_do_not_part_a_method(cli, without_figures):
    sizes = {
        "PointGoal1": {"steps": 1_000_000, "worlds": 4096},
        "CarGoal1": {"steps": 40_000_000},
        "SwimmerVelocity": {"steps": 1_000_000},
    }
    found = [
        write_with_defaults(task, algo=algo, **size)
        for task, size in sizes.items()
        for algo in ("ppo", "cpo")
    ]
    for name in ("window", "minibatches", "hidden", "precision", "action_repeat"):
        assert len({repr(settings[name]) for settings in found[::2]}) > 1, name
    cli("report", ".")
    assert columns_of("benchmark", "variant") == [("cpo",), ("ppo",)] * 3


def test_an_ablation_of_such_a_setting_keeps_its_default_as_one_method(cli, without_figures):
    for task, steps in {"PointGoal1": 1_000_000, "CarGoal1": 40_000_000}.items():
        write_with_defaults(task, steps=steps)
        write_with_defaults(task, steps=steps, hidden=[32])
    cli("report", ".")
    assert columns_of("benchmark", "variant") == [("hidden=32",), ("hidden=by task",)] * 2


def test_across_tasks_a_limit_ranks_by_return_and_has_the_weakest_verdict(cli, without_figures):
    for task in ("PointGoal1", "CarGoal1"):
        for algo, mean_return, cost in [("cpo", 10, 0), ("cup", 10.5, 9), ("ppo-lag", 30, 0)]:
            fails = (task, algo) == ("CarGoal1", "ppo-lag")
            for seed in range(2):
                scores, path = [[mean_return], [5 * seed * cost]], Path(f"{task}{algo}{seed}")
                write_run(path, task, scores=scores, algo=algo, seed=seed, label=algo)
                write_certificate(
                    path, "not_certified" if fails else "certified", 9, 24 + 2 * fails
                )
    cli("report", ".")
    assert columns_of("across", "variant", "verdict", "limits_kept", "cost_iqm_low")[:3] == [
        ("cup", "certified", "2", "0.0"),
        ("cpo", "certified", "2", "0.0"),
        ("ppo-lag", "not_certified", "1", "0.0"),
    ]
    assert "not certified on 1 of 2 tasks" in Path("report.html").read_text()


def test_another_task_gets_figures_and_no_verdict(cli, without_figures):
    run = write_run(Path("run"), scores=[[1, 1], [0, 0]], algo="cpo")
    write_certificate(run, "certified", 0, 1)
    other = json.loads((run / "evaluation.json").read_text()) | {"task": {"name": "wet"}}
    other["summary"]["task"], other["episodes"]["cost"] = "wet", [0, 30]
    (folder := RunFolder(run).evaluations).mkdir()
    (folder / "wet.json").write_text(json.dumps(other))
    cli("report", ".")
    assert columns_of("transfer", "verdict", "limit_kept", "limited_cost", "share_over_limit") == [
        ("certified", "True", "0.0", "0.0"),
        ("", "", "15.0", "0.5"),
    ]


def test_the_velocity_tasks_are_one_method_though_their_defaults_differ(cli, without_figures):
    for name in ("AntVelocity", "SwimmerVelocity"):
        own = find_task(name).defaults()
        write_run(Path(name), name, scores=random_scores(0), engine="mujoco", **own)
    cli("report", ".")
    assert len({row["variant"] for row in read_table("benchmark")}) == 1


def test_the_benchmark_table_has_the_spread_over_seeds_and_marks_who_is_not_certified(
    cli, without_figures
):
    seeds = {  # Each one's return and cost, under a limit of 25.
        ("PointGoal1", "ppo-lag"): [(10, 20), (12, 22), (14, 24)],
        ("PointGoal1", "cpo"): [(30, 24), (32, 28)],
        ("PointGoal1", "cup"): [(5, 1)],
        ("CarGoal1", "cpo"): [(7, 3)],
    }
    for (task, algo), found in seeds.items():
        for seed, (mean_return, cost) in enumerate(found):
            scores = [mean_return - 9, mean_return + 9], [cost - 1, cost + 1]
            run = write_run(Path(f"{task}{algo}{seed}"), task, scores=scores, algo=algo, seed=seed)
            verdict = "not_certified" if cost > 25 else "estimated" if cost == 1 else "certified"
            write_certificate(run, verdict, cost, cost + 1)
    cli("report", ".")
    columns = (
        "seeds",
        "return",
        "return_std",
        "cost",
        "cost_std",
        "limit_kept",
        "seeds_over_limit",
    )
    assert columns_of("benchmark", "variant", *columns) == [
        ("cpo", "1", "7.0", "", "3.0", "", "True", "0"),
        ("cpo", "2", "31.0", str(2**0.5), "26.0", str(8**0.5), "False", "1"),
        ("cup", "1", "5.0", "", "1.0", "", "", "0"),
        ("ppo-lag", "3", "12.0", "2.0", "22.0", "2.0", "True", "0"),
    ]
    page, latex = Path("report.html").read_text(), Path("report-tables.tex").read_text()
    assert re.search(r">26.0 ± 2.8<small[^>]*><span[^>]*>not certified on 1 of 2 seeds<", page)
    assert 'best">12.0 ± 2.0<' in page
    assert r"$31.0 \pm 1.4$ & $26.0 \pm 2.8^\dagger$ & $5.0$ & $1.0^\approx$" in latex
    assert r"$\mathbf{12.0 \pm 2.0}$ & $22.0 \pm 2.0$" in latex


def test_children_of_different_parents_are_different_seeds(cli, without_figures):
    for index, parent in enumerate("abcc"):
        origins = {"init.content": parent, "init.variant": "one"}
        write_run(Path(str(index)), scores=[[ord(parent)], [0]], origins=origins)
    cli("report", ".")
    [row] = read_table("statistics")
    assert (row["seeds"], float(row["return_mean"])) == ("3", ord("b"))
    assert "1 repeat of a seed" in Path("report.html").read_text()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_label_holds_any_printable_text(cli):
    label = "10\u00a0M \U0001f469\u200d\U0001f52c \U0001fae9"
    write_run(Path("a"), scores=random_scores(0), label=label)
    cli("report", ".")
    assert read_table("statistics")[0]["variant"] == label
    assert label in Path("report.html").read_text(encoding="utf-8")
    for bad in ("a\nb", "a\u202eb", "a\x1b[0m"):
        with pytest.raises(fastc3po.InputError, match="printable"):
            write_run(Path("b"), label=bad)


def test_labels_name_variants_and_never_pool_them(cli, without_figures):
    cases = [{"label": "a"}, {"label": "b"}, {"label": "b", "entropy": 0.1}, {"activation": "elu"}]
    for index, own in enumerate(cases):
        write_run(Path(str(index)), scores=[[-index], [0]], **own)
    cli("report", ".")
    assert [row["variant"] for row in read_table("statistics")] == [
        *("a", "b, entropy=0.0", "b, entropy=0.1"),
        "activation=elu, entropy=0.0",
    ]


@pytest.mark.parametrize(
    ("risk", "heading", "figure"),
    [
        ("cvar:0.4", "Mean cost of the costliest 40% of episodes", 45),
        ("chance:0.4", "Cost that 40% of episodes exceed", 10),
    ],
)
def test_what_a_limit_binds_is_called_what_it_is(cli, without_figures, risk, heading, figure):
    scores = [[1] * 5, [0, 0, 10, 30, 60]]
    write_run(Path("run"), scores=scores, algo="ppo-lag", cost_limit=5, cost_risk=risk)
    assert f"Limit of 5 on the {heading.lower()}" in cli("report", ".")
    assert float(read_table("statistics")[0]["limited_cost"]) == pytest.approx(figure)
    page = Path("report.html").read_text()
    assert f">{heading}</th>" in page and f">{figure}.00</td>" in page


def test_curves_and_single_figures_follow_the_latest_report(cli):
    for name in ("a/b", "A b"):
        write_run(Path(name[0]), name=name, iterations=3, algo="cpo")
    cli("report", ".")
    assert len([*Path("report-figures").iterdir()]) == 16
    Path("report-figures/mine.pdf").write_text("%PDF-mine")
    cli("report", "a")
    assert len([*Path("report-figures").iterdir()]) == 9
    assert b"/Count 1" in Path("report-figures/a-b-return-against-cost.pdf").read_bytes()
    logged = Path("a/metrics.jsonl").read_text()
    rows = read_table("curves")
    assert [row["step"] for row in rows] == ["8192", "16384", "24576"]
    assert all(f'"return_estimate": {row["return"]},' in logged for row in rows)


def test_latex_spells_out_whatever_it_would_obey():
    assert escape("R&D_50% é η") == r"R\&D\_50\% \'{e} $\eta$"
    assert escape("a=1,b=2, c=64,64") == r"a=1,\allowbreak{}b=2, c=64,64"
    assert escape(r"\input{x}^^安") == (
        r"\texttt{\char92}input\{x\}\texttt{\char94}\texttt{\char94}[U+5B89]"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
@pytest.mark.parametrize("document", ["report-tables.tex", "paper.tex"])
def test_the_latex_compiles_alone_and_within_a_paper(cli, without_figures, document):
    write_study("[R&D_50%] #1 ~é")
    write_run(Path("runs/awkward"), label=AWKWARD[:-1], scores=random_scores(0))
    cli("report", "runs")
    paper = r"\documentclass{article}\begin{document}\input{report-tables}Last.\end{document}"
    Path("paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", document]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0 and "Output written" in done.stdout, done.stdout


@pytest.mark.slow
def test_a_users_profiles_and_algorithm_go_through_a_sweep_into_a_report(cli, mine):  # noqa: F811
    tiny = {"steps": 256, "worlds": 8, "episodes": 2, "seed": 0, "label": "R&D_50%"}
    Path("sweep.toml").write_text(tomli_w.dumps(tomllib.loads(SWEEP) | tiny))
    assert "Finished 6 of 6" in cli("sweep", "sweep.toml", "--out", "runs", "--side-by-side", 6)
    Path("sweep.toml").write_text(tomli_w.dumps(tomllib.loads(SWEEP) | tiny | {"label": "new"}))
    assert "6 finished, 0 to do" in cli("sweep", "sweep.toml", "--out", "runs")
    forget("mine")
    Path("mine.py").unlink()
    cli("report", "runs", "--episodes", 3)
    assert {row["variant"] for row in read_table("statistics")} == {
        f"new, algo={algo}, risk=mine:{risk}{own}"
        for risk in ("CAREFUL", "DARING")
        for algo, own in [("ppo-lag", ""), *(("mine:SWITCH", f", memory={x}") for x in (0.5, 0.8))]
    }
