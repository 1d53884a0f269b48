"""Which engine `auto` stands for, and that a run keeps the one that it took."""

import json
from pathlib import Path

import gymnasium
import pytest
import torch

import fastc3po
from fastc3po.runs.resolve.request import resolve
from fastc3po.worlds.tasks import find_task
from fastc3po_envs import load_task, make, safety_gymnasium, worlds
from fastc3po_envs.mjx.env import Env
from tests.learner.runs import SHORT_TASK

ID = "fastc3po/SafetyPointGoal1-v0"


@pytest.mark.parametrize(
    ("device", "given", "engine"),
    [
        ("cpu", {}, "lite"),
        ("cpu", {"worlds": 65_536}, "lite"),
        ("cpu", {"engine": "mjx"}, "mjx"),
        ("cuda", {}, "mjx"),
        ("cuda", {"worlds": 256}, "mjx"),
        ("cuda", {"worlds": 255}, "lite"),
        ("cuda", {"engine": "lite"}, "lite"),
    ],
)
def test_only_a_batch_on_a_gpu_takes_mjx(device, given, engine):
    settings, identity = resolve(find_task(SHORT_TASK), given, None, device=torch.device(device))
    assert settings.engine == identity.facts["engine"] == engine


def test_a_run_says_and_records_its_engine(cli):
    status, _, said = cli("train PointGoal1 --steps 1 --worlds 2 --device cpu --out run")
    assert status == 0 and "engine lite" in said
    assert 'engine = "lite"' in Path("run/config.toml").read_text()
    assert json.loads(Path("run/run.json").read_text())["engine"] == "lite"


def test_eval_keeps_the_runs_engine_unless_it_is_given_auto(train):
    run = train(engine="mjx", steps=1)
    summaries = [run.evaluate(1, engine=x, progress=False).summary for x in (None, "auto")]
    assert [each["engine"] for each in summaries] == ["mjx", "lite"]


def test_an_outside_environment_takes_auto_too():
    run = fastc3po.train("Countdown-v0", engine="auto", steps=1, out="run", progress=False)
    assert run.evaluate(1, engine="auto", progress=False).summary["engine"] == "gymnasium"


@pytest.mark.parametrize("has_gpu", [False, True])
def test_every_interface_takes_it_but_the_pure_functions(has_gpu, monkeypatch):
    monkeypatch.setattr(worlds, "_jax_has_gpu", lambda: has_gpu)
    small = gymnasium.make(ID), gymnasium.make_vec(ID, 4095), safety_gymnasium.make("PointGoal1")
    assert [each.unwrapped.engine for each in small] == ["lite"] * 3
    assert gymnasium.make_vec(ID, 4096).unwrapped.engine == ("mjx" if has_gpu else "lite")
    assert fastc3po.make_worlds("PointGoal1", 256, device="cpu").engine == "lite"
    assert isinstance(make(load_task("PointGoal1")), Env)
