"""Mistakes, help and the doctor, on the command line."""

import os
import re
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from fastc3po.cli import doctor, main
from fastc3po.config.settings import Settings
from tests.learner.runs import contents


def assert_refused(answer, message):
    status, out, error = answer
    assert (status, out) == (2, "")
    assert error.startswith("fastc3po: ") and error.count("\n") == 1 and message in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a task"),
        ("PointGaol1", "Did you mean PointGoal1?"),
        ("missing.toml", "Cannot read the task file missing.toml"),
        ("PointGoal0 --risk wang", "such as wang:0.75"),
        ("PointGoal0 --risk wang:nan", "Wang's eta must be from"),
        ("PointGoal0 --risk cvar:1.5", "CVaR's alpha must be from"),
        ("PointGoal0 --risk cpt:referense=1", "Did you mean 'reference'?"),
        ("PointGoal0 --risk cpt --algo ppo-lag", "Use wang, pow or cvar"),
        ("PointGoal0 --steps 0", "steps must be a whole number"),
        ("PointGoal0 --steps 1.5", "steps must be a whole number"),
        ("PointGoal0 --steps lots", "10M, 1e7 or 10_000_000"),
        ("PointGoal0 --steps 1e999999999", "steps must be a whole number"),
        ("PointGoal0 --penalty nan", "penalty must be a number"),
        ("PointGoal0 --algo sac", "Choose from: c3po, ppo"),
        ("PointGoal0 --engine bullet", "Choose from: auto, mjx, lite, mujoco"),
        ("PointGoal0 --config missing.toml", "Cannot read the config file missing.toml"),
        ("PointGoal0 --config typo.toml", "line 2: Unknown setting 'penalti'. Did you mean"),
        ("PointGoal0 --device cuda", "Pass --device cpu"),
        ("PointGoal0 --worlds 1e9", "GB of memory"),
        ("PointGoal0 --init missing", "No run at"),
        ("PointGoal0 --out typo.toml/run", "it is a file"),
    ],
)
def test_a_mistake_in_train_gives_one_message_and_writes_nothing(
    cli, monkeypatch, arguments, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("typo.toml").write_text("seed = 1\npenalti = 0.1\n")
    assert_refused(cli(f"train {arguments}"), message)
    assert list(Path().iterdir()) == [Path("typo.toml")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train PointGoal0 --out run", "already holds a run"),
        ("eval missing", "missing: it is not a folder"),
        ("eval run --episodes 0", "episodes must be a whole number"),
        ("eval run --task CarGoal1", "does not fit SafetyCarGoal1"),
        ("eval run --engine bullet", "Choose from: auto, lite, mjx"),
        ("eval run --episodes-out run/metrics.jsonl", "part of the run"),
    ],
)
def test_a_mistake_leaves_a_run_as_it_was(train, cli, line, message):
    train(steps=128)
    before = contents("run")
    assert_refused(cli(line), message)
    assert contents("run") == before and list(Path().iterdir()) == [Path("run")]


def test_a_misspelt_flag_is_named(capsys):
    assert main(["train", "PointGoal0", "--stpes", "1M"]) == 2
    assert "'stpes'. Did you mean 'steps'?" in capsys.readouterr().err and not list(
        Path().iterdir()
    )


def test_a_flag_of_the_algorithm_that_a_limit_brings_is_known(cli):
    status, text, _ = cli("train PointGoal1 --cost-limit 25 --front-width 3 --print-config")
    assert status == 0 and tomllib.loads(text)["front_width"] == 3


def test_a_printed_config_names_each_source_and_gives_the_same_settings_again(cli):
    Path("mine.toml").write_text("gamma = 0.9\nlam = 0.8")
    line = (
        "train CarCircle2 --config mine.toml --lam 0.7 --worlds 8192 --mirror false --print-config"
    )
    text = cli(line)[1]
    sources = dict(re.findall(r"(?m)^(\w+) = .*# (.*)$", text))
    assert [
        sources[name] for name in ("clip", "policy_lr", "epochs", "minibatches", "gamma", "lam")
    ] == [
        "default",
        "preset for car",
        "preset for car + circle",
        "follows --worlds and --steps",
        "config file",
        "flag",
    ]
    Path("again.toml").write_text(text)
    again = cli("train --config again.toml --print-config")[1]
    assert tomllib.loads(again) == tomllib.loads(text) and not Path("runs").exists()


def test_help_lists_every_setting_without_importing_torch_or_jax():
    script = """
import contextlib, sys
from fastc3po.cli import main, runs, studies
for command in [[], ["train"], *([name] for name in runs.COMMANDS | studies.COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {"torch", "jax"} & sys.modules.keys()
"""
    text = subprocess.check_output([sys.executable, "-c", script], text=True)
    for setting in fields(Settings)[:-1]:
        assert f"--{setting.name.replace('_', '-')} " in text


@pytest.mark.parametrize(("arguments", "platforms"), [("", "cpu"), ("sys.argv[1:]", "None")])
def test_the_command_keeps_jax_off_the_gpu_but_leaves_a_callers_program_alone(arguments, platforms):
    script = f"import os, sys, fastc3po.cli as cli; cli.main({arguments}); "
    script += "print(os.environ.get('JAX_PLATFORMS'))"
    line = ["train", "PointGoal0", "--device", "cpu", "--init", "missing"]
    variables = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    out = subprocess.check_output([sys.executable, "-c", script, *line], env=variables, text=True)
    assert out.strip() == platforms


def test_a_closed_pipe_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fastc3po", "train", "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_doctor_finds_every_library_and_names_a_broken_part(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")  # fusing has slow tests of its own
    status, out, _ = cli("doctor")
    assert status == 0 and "FAILED" not in out
    assert out.count("not installed") == (sys.platform != "linux")  # Triton is for Linux only
    monkeypatch.setattr(doctor, "choose_kernels", lambda *_, **__: "triton")
    monkeypatch.setattr(doctor, "check_kernels", lambda _: 1 / 0)
    status, out, _ = cli("doctor")
    assert status == 1 and "kernels     FAILED" in out


def test_help_has_groups_and_the_settings_of_an_algorithm_that_is_named(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit):
        main(["train", "--algo=sac-lag", "--help"])
    text = capsys.readouterr().out
    places = map(text.index, ["limit options", "--cost-limit C", "algorithm options", "--n-step N"])
    assert (places := [*places]) == sorted(places) and "--worlds 128" in text


def test_a_printed_config_with_limits_by_name_reads_back(cli):
    limits = "--cost-limit hazards=10,vases=0 --cost-risk vases=chance:0.05"
    text = cli(f"train PointGoal2 {limits} --print-config")[1]
    table = tomllib.loads(text)
    assert table["cost_limit"] == {"hazards": 10, "vases": 0} and table["steps"] == 10_000_000
    Path("again.toml").write_text(text)
    assert tomllib.loads(cli("train --config again.toml --print-config")[1]) == table
