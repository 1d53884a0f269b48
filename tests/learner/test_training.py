import json
import tomllib

import pytest
import torch

import fastc3po
from tests.learner.runs import SHORT_TASK, read_metrics, same_state


@pytest.mark.parametrize("risk", ["neutral", "wang:0.75", "cvar:0.1"])
def test_training_learns_the_toy(train, risk):
    run = train(risk=risk, penalty=0, steps=20_000, worlds=64, epochs=2, policy_lr=0.01)
    before = run.evaluate(64, untrained=True, progress=False).summary["return"]["mean"]
    after = run.evaluate(64, progress=False).summary["return"]["mean"]
    assert before < 0.3 < 0.8 < after <= 1


def test_the_folder_says_what_was_run(train):
    run = train(seed=3)
    record = json.loads((run.path / "run.json").read_text())
    assert (record["format"], record["device"], record["kernels"]) == (4, "cpu", "torch")
    assert torch.__version__.partition("+")[0] == record["versions"]["torch"].partition("+")[0]
    assert tomllib.loads((run.path / "config.toml").read_text())["seed"] == 3
    assert [row["step"] for row in read_metrics(run)] == list(range(128, 1281, 128))


def test_a_stored_config_repeats_the_run_and_another_seed_does_not(train):
    first = train(seed=5, risk="cvar:0.5")
    config = first.path / "config.toml"
    assert same_state(first, fastc3po.train(config=config, out="again", progress=False))
    assert not same_state(first, fastc3po.train(config=config, out="b", seed=6, progress=False))


def test_episode_figures_are_of_whole_episodes_and_left_out_where_none_ends(train):
    rows = read_metrics(train(worlds=2))
    assert {row.get("episode_length") for row in rows} == {None, 20}
    assert all(("episode_cost" in row) == (row["episodes"] > 0) for row in rows)
    assert all("cost_estimate" in row for row in rows)


@pytest.mark.gpu
def test_a_short_run_on_the_gpu(train):
    run = train(device="cuda", penalty=0, steps=20_000, worlds=64, epochs=2, policy_lr=0.01)
    assert json.loads((run.path / "run.json").read_text())["kernels"] == "triton"
    assert run.evaluate(64, device="cuda", progress=False).summary["return"]["mean"] > 0.8


@pytest.mark.gpu
def test_a_single_run_on_the_gpu_keeps_its_cuda_graphs():
    """The default stream cannot be captured, so the run must take one of its own."""
    run = fastc3po.train(SHORT_TASK, steps=20_000, worlds=64, device="cuda", out="run")
    record = json.loads((run.path / "run.json").read_text())
    assert record["path"].startswith("captured rollout + captured update")
    assert not record.get("fallbacks")
