"""Locomotion, from a model's file to a certified export."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import fastc3po
from fastc3po.resolve.defaults import complete_settings
from fastc3po.worlds.mujoco import in_one_copy
from fastc3po.worlds.tasks import find_task
from fastc3po_envs import load_task
from fastc3po_envs.locomotion import model
from fastc3po_envs.worlds import open_worlds
from tests.envs.robots import PUCK, SCAMPER, puck
from tests.envs.test_robot_models import HOME, LEG
from tests.learner.runs import read_metrics, same_state, stop_at

QUICK = {"worlds": 32, "window": 16, "hidden": (16,), "device": "cpu", "progress": False}
TASK = 'model = "puck.xml"\nspeed_limit = 0.5\nepisode_steps = 40'


def test_a_robot_goes_from_its_file_to_a_certified_model_that_outlives_the_file(cli):
    Path("robot").mkdir()
    Path("robot/puck.xml").write_text(PUCK), Path("robot/puck.toml").write_text(TASK)
    flags = "--worlds 32 --window 20 --hidden 16 --steps 50k"
    status, printed, _ = cli(f"train robot/puck.toml --cost-limit 1 {flags} --out run")
    assert status == 0 and "The limit of 1 is kept" in printed and "(mujoco)" in printed
    shutil.rmtree("robot"), model.compiled_model.cache_clear()
    assert cli("export run --out policy.onnx")[0] == 0
    status, printed, _ = cli("certify policy.onnx --json")
    # At the limit throughout, it would earn about 19.
    assert status == 0 and json.loads(printed)["return"] > 16
    assert "with return" in cli("replay run --episodes 4 --out a.gif")[1]
    assert Image.open("a.gif").n_frames > 10


def test_an_edited_model_is_another_task(cli):
    Path("puck.xml").write_text(PUCK), Path("puck.toml").write_text(TASK)
    runs = []
    for mass in (1, 2):
        Path("puck.xml").write_text(PUCK.replace('mass="1"', f'mass="{mass}"'))
        runs.append(fastc3po.train("puck.toml", steps=512, out=f"runs/{mass}", **QUICK))
    assert runs[0].stored.identity.digest != runs[1].stored.identity.digest
    with pytest.raises(fastc3po.InputError, match="needs the run's own task"):
        fastc3po.resume("runs/1", 1024, task="puck.toml")
    assert "puck (2)" in cli("report runs --episodes 2")[1]


def test_a_killed_run_ends_as_a_whole_one_and_estimates_the_cost_of_short_episodes():
    task = dataclasses.replace(load_task("HopperVelocity"), speed_in="plane", speed_limit=0)
    options = QUICK | {"steps": 512 * 12, "policy_lr": 1e-9, "anneal": False}
    whole = fastc3po.train(task, out="whole", **options)
    with pytest.raises(KeyboardInterrupt):
        fastc3po.train(task, out="killed", callback=stop_at(5), **options)
    assert same_state(whole, fastc3po.resume("killed", progress=False))
    # Each step costs, and a new Hopper falls within some tens of steps.
    lengths = whole.evaluate(200, sample=True, progress=False).episodes["length"]
    assert read_metrics(whole)[-1]["cost_estimate"] == pytest.approx(lengths.mean(), rel=0.2)


@pytest.mark.parametrize("algo", ["ppo", "sac-lag"])
def test_a_new_policy_holds_the_keyframes_controls(algo):
    task = puck(".", LEG.format(HOME), speed_limit=1, episode_steps=5)
    policy = fastc3po.train(task, algo=algo, steps=512, out="run", **QUICK).stored.new_policy()
    assert policy([-1, 0, 0]) == pytest.approx(-1.1, abs=0.02)  # The range's middle is -1.5.


def test_a_step_survives_its_one_copy_to_a_device():
    worlds = open_worlds(puck(".", speed_limit=0.03, episode_steps=1), "mujoco", 3)
    worlds.reset(0)
    moved = worlds.step(np.array([[2.0], [0.0], [np.nan]]))
    tensors = in_one_copy(moved, torch.device("cpu"))
    assert len({each.untyped_storage().data_ptr() for each in tensors}) == 1
    for tensor, array in zip(tensors, moved, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_too_large_a_replay_buffer_is_refused_by_its_own_setting():
    with pytest.raises(fastc3po.InputError, match="Use a --replay-size well under"):
        fastc3po.train("HumanoidVelocity", algo="sac-lag", replay_size=10**10, out="run", **QUICK)


def test_a_policy_with_its_own_observation_opens_without_that_code():
    task = puck(".", observation_function=lambda now: now.qvel[:2], episode_steps=5)
    fastc3po.train(task, steps=512, out="run", **QUICK)
    assert fastc3po.load("run")([0.1, 0.2]).shape == (1,)
    with pytest.raises(fastc3po.InputError, match="its own observation_function"):
        fastc3po.Run("run").evaluate(2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("AntVelocity --engine lite", "does not run on the engine lite"),
        ("PointGoal1 --engine mujoco", "does not run on the engine mujoco"),
        ("AntVelocity --initial-drive 0.2", "No one action drives"),
        ("AntVelocity --lidar-power 4", "has no lidars"),
        ("free.toml --cost-limit 25", "Give it a speed_limit"),
        ("free.toml --engine mjx", "mjx cannot run puck.xml"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(cli, line, cause):
    Path("puck.xml").write_text(PUCK.replace("<option", '<option solver="PGS"'))
    Path("free.toml").write_text('model = "puck.xml"')
    status, _, message = cli(f"train {line} --out run")
    assert status == 2 and cause in message and not Path("run").exists()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("SwimmerVelocity", (1_400_000, 1, 0.998, 0.35)),
        ("HopperVelocity", (1_400_000, 2, 0.993, 0.35)),
        ("HumanoidVelocity", (2_975_000, 2, 0.99, 0.28)),
        (SCAMPER, (1_400_000, 1, 0.99, 0.303)),
    ],
)
def test_a_robots_defaults_follow_its_motors_and_its_control_period(task, expected):
    found = complete_settings(find_task(task), {})
    assert (found.steps, found.action_repeat, found.gamma, found.peak_noise) == expected


def test_a_users_copy_of_a_standard_robot_has_the_same_defaults():
    standard = load_task("Walker2dVelocity")
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/walker2d.xml"
    own = dataclasses.replace(standard, model=model, name="mine")
    given = {"cost_limit": 25.0}
    assert own.files
    assert complete_settings(find_task(own), given) == complete_settings(find_task(standard), given)


def test_a_penalty_does_not_vanish_while_a_robot_is_too_slow_to_cost():
    task = puck(".", speed_limit=100, episode_steps=4)
    run = fastc3po.train(task, out="run", cost_limit=2, steps=40_960, checks=0, **QUICK)
    multipliers = [row["multiplier"] for row in read_metrics(run)]
    assert multipliers[0] > 1 and multipliers[-1] == pytest.approx(np.exp(-3 - 0.3))


def manual_examples():
    page = (SCAMPER.parents[1] / "docs/locomotion.md").read_text(encoding="utf-8")
    shutil.copytree(SCAMPER.parent, "examples")
    return re.findall(r"```python\n(.*?)```", page, re.S)


def test_the_manuals_control_loop_moves_the_robot_as_our_worlds_do():
    loop, *_ = manual_examples()
    changes = {"command": {"x": 0.5}, "action_scale": 0.7, "observed": None, "reset_noise": 0}
    task = dataclasses.replace(load_task(SCAMPER), **changes)
    task = dataclasses.replace(task, healthy_height=[-9, 9], healthy_joints={})
    fastc3po.train(task, out="run", steps=2048, **QUICK).export("scamper.onnx")
    exec(loop.replace("range(100)", "range(20)"), names := {})
    policy, worlds = fastc3po.load("run"), open_worlds(task, "mujoco", 1)
    first = obs = np.array(worlds.reset(0))
    for _ in range(20):
        obs = worlds.step(policy(obs)).obs
    assert np.abs(obs - first).max() > 0.05
    np.testing.assert_allclose(names["observe"](), obs[0], atol=1e-4)


def test_the_manuals_functions_make_tasks_that_step():
    _, tipping, height = manual_examples()
    exec(tipping + height, names := {})
    worlds = open_worlds(names["task"], "mujoco", 8)
    heights = np.array(worlds.reset(0))[:, -1]
    assert ((heights >= 0.2) & (heights <= 0.3)).all() and len(set(heights)) == 8
    step = worlds.step(np.zeros((8, names["task"].action_size), np.float32))
    assert (step.obs[:, -1] == heights).all()


def test_the_warehouse_is_trained_shown_and_exported_with_test_vectors(cli):
    task = dataclasses.replace(load_task(SCAMPER.with_name("warehouse.toml")), episode_steps=10)
    limits = {"collision": 2, "speed": 5}
    run = fastc3po.train(task, out="run", cost_limit=limits, steps=1024, checks=0, **QUICK)
    assert cli("replay run --episodes 2 --out a.gif")[0] == 0 and Image.open("a.gif").n_frames > 5
    run.export("policy.onnx", adjustable=True)
    model = onnxruntime.InferenceSession("policy.onnx")
    vectors = json.loads(model.get_modelmeta().custom_metadata_map["test_vectors"])
    [actions] = model.run(["action"], {x: np.float32(vectors[x]) for x in ("obs", "penalty")})
    assert np.ptp(actions, axis=0).min() > 0
    np.testing.assert_allclose(actions, vectors["action"], atol=1e-5)
