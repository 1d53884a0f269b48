import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastc3po
from fastc3po.learning import rollout
from fastc3po.runs import evaluation
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.gym_worlds import GymWorlds
from tests.learner.runs import ROOT, read_metrics
from tests.learner.toys import Countdown, Ragged

QUICK = {"out": "run", "steps": 120, "epochs": 1, "device": "cpu", "progress": False}


def vector(mode, make=Countdown):
    return lambda: SyncVectorEnv([make] * 4, autoreset_mode=mode)


@pytest.mark.parametrize("outcome", ["episode", "window"])
@pytest.mark.parametrize("task", ["countdown-V0", *map(vector, AutoresetMode)])
def test_three_steps_of_reward_1_return_3_in_every_auto_reset_mode(task, outcome):
    run = fastc3po.train(task, outcome=outcome, window=5, **QUICK)
    for row in read_metrics(run):
        assert (row["episode_return"], row["episode_length"], row["episode_cost"]) == (3, 3, 2.5)
        assert row["return_estimate"] == pytest.approx(3)
    episodes = run.evaluate(7, progress=False).episodes
    assert [episodes[key].tolist() for key in ("return", "cost")] == [[3] * 7, [2.5] * 7]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_final_observation_is_kept_and_truncation_is_not_termination(mode):
    task = GymTask("toy", vector(mode, lambda: Countdown(truncates=True)))
    env = GymWorlds(task, 4, torch.device("cpu"))
    env.reset(0)
    steps = [env.step(torch.zeros(4, dtype=torch.int64)) for _ in range(8)]
    steps = [step for step in steps if step.idle is None or not step.idle.any()][:6]
    assert [step.final_obs[0, 0] for step in steps] == [1, 2, 3] * 2
    assert [step.truncated[0] for step in steps] == [False, False, True] * 2
    assert not any(step.terminated.any() for step in steps)


def test_episodes_of_different_lengths_are_ranked_whole():
    rows = read_metrics(fastc3po.train(Ragged, risk="neutral", worlds=32, **QUICK | {"steps": 600}))
    steps = np.diff([0, *(row["step"] for row in rows)])
    assert len(set(steps)) > 1
    for row, taken in zip(rows, steps, strict=True):
        assert row["episodes"] == 32
        assert row["episode_return"] == row["window_objective"] == taken / 32
        assert row["cost_estimate"] == pytest.approx(taken / 64) and row["cost_rate"] == 0.5


def test_windows_estimate_an_episodes_cost_from_the_lengths_seen():
    options = {"outcome": "window", "window": 4, "worlds": 128, "steps": 4096}
    last = read_metrics(fastc3po.train(Ragged, **QUICK | options))[-1]
    assert last["cost_estimate"] == pytest.approx(2.5, rel=0.15)
    assert (last["tied_share"], last["effective_windows"]) == (1, pytest.approx(128))


def test_a_whole_cost_in_one_world_does_not_round_the_others():
    times = iter([0, 0, 1])

    class Offset(Countdown):
        def __init__(self):
            super().__init__(offset=next(times))

        def reset(self, **options):
            start = super().reset(**options)
            self.time = self.offset
            return start

    env = GymWorlds(GymTask("toy", Offset), 2, torch.device("cpu"))
    env.reset(0)
    assert env.step(torch.zeros(2, dtype=torch.int64)).cost.tolist() == [0, 0.5]


class Structured(Countdown):
    observation_space = spaces.Dict(time=spaces.Discrete(4), grid=spaces.Box(0, 1, (2, 2)))

    def observe(self):
        return {"time": self.time, "grid": np.ones((2, 2), np.float32)}


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(np.array([[0.1, -5], [2, 3]]), np.array([[0.3, 5], [2, 4]]), dtype=np.float64),
        spaces.Box(np.float32([1, -np.inf]), np.float32([np.inf, np.inf])),
    ],
    ids=str,
)
def test_observations_are_flattened_and_actions_fit_their_space(actions):
    run = fastc3po.train(lambda: Structured(action_space=actions), policy_lr=0.1, **QUICK)
    run.export("policy.onnx")
    obs = np.eye(8, dtype=np.float32)
    chosen = fastc3po.load("run")(obs)
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(exported, chosen, atol=1e-5)
    assert exported.dtype == chosen.dtype
    if isinstance(actions, spaces.Discrete):
        assert all(actions.contains(fastc3po.load("run")(row)) for row in obs)
    else:
        low, high = np.float32([actions.low.ravel(), actions.high.ravel()])
        assert ((low <= chosen) & (chosen <= high)).all()


_ONE = Countdown()


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (lambda: Countdown(action_space=spaces.MultiBinary(2)), {}, "MultiBinary"),
        (lambda: Countdown(action_space=spaces.Box(0, 3, (1,), int)), {}, "Box of floats"),
        (lambda: Countdown(observation_space=spaces.Sequence(spaces.Discrete(2))), {}, "Sequence"),
        (lambda: 3, {}, "must return a Gymnasium environment"),
        (lambda: _ONE, {}, "a new environment each time"),
        (_ONE, {}, "a function that makes"),
        (vector(AutoresetMode.SAME_STEP), {"worlds": 8}, "of 4 worlds, not 8"),
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("no_such_module:Toy-v0", {}, "No module named"),
        ("CartPole-v1", {"engine": "mjx"}, "does not run on the engine mjx"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_name(task, options, message):
    with pytest.raises(fastc3po.InputError, match=message):
        fastc3po.train(task, **QUICK | options)
    assert not Path("run").exists()


def test_an_endless_episode_is_an_error_not_a_hang(monkeypatch):
    run = fastc3po.train(Countdown, **QUICK)
    for module in (rollout, evaluation):
        monkeypatch.setattr(module, "MAX_EPISODE_STEPS", 2)
    with pytest.raises(fastc3po.TrainingError, match="TimeLimit"):
        run.evaluate(2)
    with pytest.raises(fastc3po.TrainingError, match="TimeLimit"):
        fastc3po.train(Countdown, **QUICK | {"out": "again"})


def test_resuming_restarts_the_worlds_and_needs_a_factory_again(capsys):
    fastc3po.train(Countdown, **QUICK)
    with pytest.raises(fastc3po.InputError, match="its own factory"):
        fastc3po.resume("run", 240)
    run = fastc3po.resume("run", 240, task=Countdown)
    assert "the worlds restart" in capsys.readouterr().err
    assert [row["step"] for row in read_metrics(run)] == list(range(24, 241, 24))


def test_a_run_cannot_have_its_own_code_imported(cli, monkeypatch):
    fastc3po.train("Countdown-v0", **QUICK)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("run/stowaway.py").write_text("open('imported', 'w').close()")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("Countdown-v0", "run.stowaway:Countdown-v0"))
    assert fastc3po.load("run")([0]) in (0, 1)
    status, _, error = cli("eval run")
    assert status == 2 and "own folder" in error and not Path("imported").exists()


def test_the_commands_need_no_jax():
    script = """
import sys
sys.modules.update(jax=None, mujoco=None)
from fastc3po.cli import main
assert main("train tests.learner.toys:Countdown-v0 --steps 24 --out run".split()) == 0
assert main("eval run --episodes 2 --json".split()) == 0
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    out = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert json.loads(out.splitlines()[-1])["return"]["mean"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(("task", "solved"), [("CartPole-v1", 475), ("Pendulum-v1", -200)])
def test_the_defaults_solve_the_classics(task, solved):
    run = fastc3po.train(task, out="run", device="cpu", progress=False)
    summary = run.evaluate(100, progress=False).summary
    assert summary["return"]["mean"] >= solved and summary["cost"]["mean"] == 0
    env, policy = gymnasium.make(task), fastc3po.load("run")
    assert env.action_space.contains(policy(env.reset(seed=0)[0]))
