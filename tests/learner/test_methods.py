"""The four newer baselines against their papers' formulas, and a method from a user's module."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

import fastc3po
from fastc3po.learning import algorithms
from fastc3po.learning.compile import capture
from fastc3po.learning.on_policy.batch import Samples
from fastc3po.models.distributions import Gaussian
from tests.learner import recording
from tests.learner.runs import ROOT, forget, read_metrics, same_state, stop_at
from tests.learner.test_capture import CAPTURED, EAGER, started, without_timings
from tests.learner.toys import Throttle
from tests.learner.updates import iterate, new_learner, trained_on, update, window_of

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
MODULE, SWEEP = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.S)[0] for kind in ("python", "toml"))


@pytest.fixture
def mine(monkeypatch):
    """Writes the page's module, with any replacement."""

    def write(old="", new=""):
        assert old in MODULE
        forget("mine")
        Path("mine.py").write_text(MODULE.replace(old, new) if old else MODULE)

    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write()
    yield write
    forget("mine")


def rows():
    """A policy and samples; and by torch.distributions the ratio, and the new and old policies."""
    luck = torch.Generator().manual_seed(0)
    mean, shift, actions = torch.randn(3, 50, 2, generator=luck)
    gain, cost = torch.randn(2, 50, generator=luck)
    old, new = Gaussian(mean, torch.zeros(2)), Gaussian(mean + shift / 5, torch.full((2,), 0.05))
    samples = Samples(mean, actions, old.log_prob(actions), old.parameters(), gain, cost, cost)
    theirs = [Normal(each.mean, each.log_std.exp()) for each in (new, old)]
    ratio = (theirs[0].log_prob(actions) - theirs[1].log_prob(actions)).sum(1).exp()
    return new, samples, ratio, *theirs


def test_focops_counts_only_the_states_within_its_kl():
    policy, samples, ratio, new, old = rows()
    kl = kl_divergence(new, old).sum(1)
    loss = (kl - ratio * samples.advantages / 2) * (kl <= 0.03)
    step = new_learner(algo="focops", focops_temperature=2).policy_step
    assert 10 < (kl <= 0.03).sum() < 40
    torch.testing.assert_close(-step.objective(policy, samples), loss)


def test_cup_improves_as_ppo_does_and_then_projects():
    policy, samples, ratio, new, old = rows()
    step, gain = new_learner(algo="cup").policy_step, samples.advantages
    step.multiplier.fill_(3)
    clipped = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)
    torch.testing.assert_close(4 * step.objective(policy, samples), clipped)
    step.is_projecting.fill_(True)
    loss = kl_divergence(old, new).sum(1) + 2 * 3 / 4 * ratio * samples.cost_advantages
    torch.testing.assert_close(-2 * step.objective(policy, samples), loss)


@pytest.mark.parametrize(("limit", "slope"), [(1, 7), (99, 0)])
def test_p3o_charges_its_penalty_only_over_the_limit(limit, slope):
    learner = new_learner(algo="p3o", p3o_kappa=7, cost_limit=limit, epochs=1, minibatches=1)
    window = window_of(torch.zeros(6, 10))
    update(learner, window._replace(cost=(window.actions[..., 0] > 0).float()))
    policy, samples, ratio, *_ = rows()
    gain, cost, clipped = samples.advantages, samples.cost_advantages, ratio.clamp(0.8, 1.2)
    loss = -torch.minimum(ratio * gain, clipped * gain)
    loss += slope * torch.maximum(ratio * cost, clipped * cost)
    torch.testing.assert_close(-learner.policy_step.objective(policy, samples), loss)


def test_the_pid_multiplier_has_the_papers_three_terms():
    gains = {"pid_p": 2, "pid_i": 0.3, "pid_d": 5}
    multiplier = new_learner(algo="pid-lag", steps=300, cost_limit=10, **gains).multiplier
    costs = np.random.default_rng(0).uniform(0, 22, 40)
    integral = previous = 0
    for count, cost in enumerate(costs, 1):
        excess = np.average(costs[:count] / 10 - 1, weights=np.exp(np.arange(count) / 2))
        integral = max(integral + 0.3 * excess, 0)
        expected = max(2 * excess + integral + 5 * max(excess - previous, 0), 0)
        assert multiplier.update(*torch.tensor([cost, 1])).item() == pytest.approx(expected)
        previous = excess


def test_the_entropy_bonus_widens_the_noise_where_nothing_else_pays():
    for bonus, sign in [(0, 0), (0.1, 1)]:
        learner = new_learner(algo="ppo", entropy=bonus, gamma=0, fade=0)
        for parameter in learner.critic.network.parameters():
            parameter.data.zero_()
        update(learner, window_of(torch.zeros(6, 10)))
        assert (learner.policy.actor.log_std + 0.5).sign().tolist() == [sign] * 2


def test_the_pages_method_is_short_and_keeps_its_limit(mine):
    assert len(MODULE.splitlines()) < 60
    options = {"gamma": 0, "epochs": 1, "minibatches": 4, "policy_lr": 0.02, "steps": "3M"}
    options["peak_noise"] = 0  # as on any task whose cost prices actions
    log = trained_on(Throttle(1024), algo="mine:SWITCH", cost_limit=15, window=32, **options)
    assert np.mean([row["recent_cost"] for row in log[-10:]]) == pytest.approx(15, rel=0.15)
    assert np.mean([row["return_estimate"] for row in log[-10:]]) > 0.8 * 2.5 * 15**0.5


def test_it_takes_the_captured_path(mine, monkeypatch):
    monkeypatch.setattr(capture, "record", recording.record)
    algorithms.import_algorithm("mine:SWITCH")
    eager, replayed = (started(each, algo="mine:SWITCH") for each in (EAGER, CAPTURED))
    for _ in range(3):
        assert without_timings(iterate(replayed)) == without_timings(iterate(eager))


def test_its_state_resumes_and_only_the_user_imports_it(mine, train, cli):
    own = {"algo": "mine:SWITCH", "risk": "mine:CAREFUL", "memory": 0.9, "cost_limit": 9}
    whole = train(out="whole", **own)
    with pytest.raises(KeyboardInterrupt):
        train(callback=stop_at(4), **own)
    forget("mine")
    for line, advice in {
        "resume run": "--algo mine:SWITCH",
        "train PointGoal1 --init run": "--algo mine:SWITCH",
    }.items():
        status, _, message = cli(line)
        assert status == 2 and advice in message
    assert cli("eval run --episodes 2")[0] == cli("export run --out a.onnx")[0] == 0
    assert "mine" not in sys.modules
    assert "--risk mine:CAREFUL" in cli("resume run --algo mine:SWITCH")[2]

    again = "resume run --algo mine:SWITCH --risk mine:CAREFUL"
    for old, new in [("cost > self", "cost >= self"), ("np.sqrt", "np.cbrt")]:
        mine(old, new)
        assert "is not the code that the run began with" in cli(again)[2]
    mine("# a flag", "# a comment")
    assert cli(again)[0] == 3  # Resumed, and too short for a certificate.
    run = fastc3po.Run("run")
    assert same_state(whole, run) and read_metrics(whole) == read_metrics(run)
    assert same_state(whole, fastc3po.train(config="run/config.toml", out="again", progress=False))

    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("memory = 0.9", "memory = 0.8"))
    assert "trained with memory = 0.9" in cli("eval run")[2]


def test_the_pages_commands_run(mine, toy_simulator, cli):
    train, resume, evaluate = re.findall(r"^fastc3po (.*)", PAGE, re.MULTILINE)[:3]
    for line in (f"{train} --worlds 4 --steps 128", resume.replace("20M", "256")):
        assert cli(line)[0] == 3  # Saved, and too short for a certificate.
    assert cli(f"{evaluate} --episodes 1")[0] == 0
    record = json.loads(Path(shlex.split(train)[-1], "run.json").read_text())
    assert record["identity"]["memory"] == 0.8


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ((), "--memory 2", "memory must be a number from 0 to 0.99"),
        ((), "--memry 0.2", "Did you mean 'memory'"),
        ((), "--pid-p 1", "--pid-p has no effect under mine:SWITCH"),
        ((), "--risk mine:SWITCH", "mine has no Profile called SWITCH"),
        ((), "--risk mine.py:CAREFUL", "Leave out the .py"),
        (("SWITCH =", "SWITCHES ="), "", "Did you mean 'SWITCHES'"),
        (("memory = S", "gamma = S"), "", "needs a new name"),
        (("self.zeros()", "[]"), "", "Switch.recent_cost is a list"),
        (("self.recent_cost.lerp_", "self.recent_cost = self.recent_cost.lerp"), "", "in place"),
        (("=advantages))", "=advantages)).mean()"), "", "a value for each row"),
    ],
)
def test_a_mistake_in_a_method_is_named(mine, toy_simulator, cli, change, flags, message):
    mine(*change)
    status, _, printed = cli(f"train PointGoal1 --algo mine:SWITCH --worlds 4 --steps 9 {flags}")
    assert status and message in printed


def test_a_task_by_name_is_a_task_or_a_function(mine, cli):
    lines = "from fastc3po_envs import Task\nfrom tests.learner.toys import Countdown\n"
    mine("SWITCH =", f"{lines}BRIEF = Task(name='brief', episode_steps=3)\nSWITCH =")
    assert "Training brief" in cli("train mine:BRIEF --engine lite --worlds 4 --steps 9")[2]
    assert cli("train mine:Countdown --steps 24 --out run")[0] == 0
    forget("mine")
    assert "--task MODULE:NAME" in cli("eval run")[2] and "mine" not in sys.modules
    assert cli("resume run --steps 48 --task mine:Countdown")[0] == 0
    assert cli("train --config run/config.toml --out again")[0] == 0
