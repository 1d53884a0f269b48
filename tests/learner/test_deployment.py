"""The policy that a run delivers keeps its limit, and a certificate says so."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import fastc3po
from fastc3po.config.settings import Settings
from fastc3po.evaluation.evaluator import Evaluator
from fastc3po.learning.constraints.bias import CostBiasCorrection
from fastc3po.learning.iteration import Iteration
from fastc3po.methods import Spaces, Step, TrainingTask, TrainingWorlds
from fastc3po.risk.limits import Limit
from fastc3po.runs.store.scores import kept_scores
from fastc3po.runs.training.deployment import Deployer
from fastc3po.safety import candidates
from fastc3po.study.results import read_result
from tests.learner.runs import contents, read_metrics, same_state, stop_at


class Race(TrainingWorlds):
    """Ten steps. Speed v in [0, 1] earns v, and costs v² × `unit` × luck of mean 1.

    At a penalty p, the best speed is 1 / (2 p unit). A mean cost of C allows a return of √(10 C).
    With two choices, the speed is 0 or 1.
    """

    def __init__(self, count, unit):
        self.count, self.device, self.unit = count, torch.device("cpu"), unit

    def reset(self, seed, *, stagger=False, first_world=0):
        self.luck, self.time = torch.Generator().manual_seed(seed + first_world), 0
        return torch.zeros(self.count, 1)

    def step(self, actions, paused=None):
        speed, self.time = actions.float().view(-1), (self.time + 1) % 10
        cost = self.unit * speed**2 * (0.5 + torch.rand(self.count, generator=self.luck))
        obs, over = torch.zeros(self.count, 1), torch.full((self.count,), self.time == 0)
        return Step.of(obs, obs, speed, cost, over, over & False)


class Racing(TrainingTask):
    name, episode_steps = "Race", 10

    def __init__(self, unit=1.0, is_discrete=False):
        self.unit, self.most_cost = unit, 15 * unit
        self.spaces = Spaces(1, choices=2) if is_discrete else Spaces(1, [0], [1])

    def open(self, count, device):
        return Race(count, self.unit)

    def defaults(self):
        quick = {"worlds": 256, "steps": 256 * 10 * 60, "epochs": 1, "minibatches": 4, "gamma": 0}
        return super().defaults() | quick | {"hidden": (16,), "policy_lr": 0.02}


RACE, READ = Racing(), Iteration.read_metrics
BY_NAME = "--task tests.learner.test_deployment:RACE"


def raced(task=RACE, out="run", **options):
    return fastc3po.train(task, out=out, device="cpu", progress=False, **options)


def speeds(policy, **inputs):
    return policy(np.zeros((4000, 1)), **inputs).astype(float)


@pytest.fixture(scope="module")
def trained_range(tmp_path_factory):
    return raced(out=tmp_path_factory.mktemp("range") / "run", penalty_range=(0.5, 4), algo="ppo")


@pytest.fixture
def ranged(trained_range):
    return fastc3po.Run(shutil.copytree(trained_range.path, "run"))


@pytest.mark.parametrize("risk", ["neutral", "wang:0.75"])
def test_one_policy_is_near_the_best_at_every_penalty_of_its_range(ranged, risk):
    run = ranged if risk == "neutral" else raced(out="other", penalty_range="0.5,4", risk=risk)
    with pytest.warns(UserWarning, match="not calibrated"):
        policy = fastc3po.load(run.path)
    found = [speeds(policy, penalty=penalty)[0, 0] for penalty in (0.8, 1.5, 3)]
    np.testing.assert_allclose(found, [1 / 1.6, 1 / 3, 1 / 6], atol=0.12)


def test_a_front_is_a_table_a_figure_and_a_curve_in_the_report(ranged, cli):
    status, out, _ = cli(f"front run --json --episodes 500 --out front.csv {BY_NAME}")
    points = json.loads(out)["points"]
    assert status == 0 and [points[0]["penalty"], points[-1]["penalty"]] == pytest.approx([0.5, 4])
    for point in points:
        assert point["cost"] == pytest.approx(point["return"] ** 2 / 10, rel=0.03)
    assert len(Path("front.csv").read_text().splitlines()) == 1 + len(points)
    for name in ("a.png", "a.png", "a.svg", "a.svg", "a.pdf", "a.pdf"):
        assert "costliest tenth" in cli(f"front run --episodes 9 --out {name} {BY_NAME}")[1]
    Path("mine.png").write_bytes(b"\x89PNG mine")
    assert cli(f"front run --out mine.png {BY_NAME}")[0] == 2
    assert len(read_result(Path("run")).front) == len(points)


@pytest.mark.parametrize("risk", ["neutral", "cvar:0.1", "chance:0.1"])
def test_a_calibration_is_what_eval_load_and_export_then_use(ranged, cli, risk):
    assert cli(f"calibrate run --cost-limit 2 --cost-risk {risk} --episodes 4000 {BY_NAME}")[0] == 0
    status, out, _ = cli(f"certify run --json {BY_NAME}")
    certificate = json.loads(out)
    assert status == 0 and (certificate["limit"], certificate["risk"]) == (2, risk)
    summary = ranged.evaluate(4000, task=RACE, progress=False).summary
    assert 0.85 * 2 < summary["cost"]["objective"] <= 2

    speed = speeds(fastc3po.load("run"))[0, 0]
    assert summary["return"]["mean"] == pytest.approx(10 * speed) == certificate["return"]
    if risk == "neutral":
        ranged.export("fixed.onnx"), ranged.export("free.onnx", adjustable=True)
        fixed, free = map(onnxruntime.InferenceSession, ("fixed.onnx", "free.onnx"))
        obs, penalties = np.zeros((2, 1), "f4"), np.float32([summary["acting_penalty"], 0.5])
        assert fixed.run(None, {"obs": obs})[0][0] == pytest.approx(speed, abs=1e-5)
        same, faster = free.run(None, {"obs": obs, "penalty": penalties})[0]
        assert same == pytest.approx(speed, abs=1e-5) and faster > speed + 0.2
        facts = {k: json.loads(x) for k, x in fixed.get_modelmeta().custom_metadata_map.items()}
        assert (facts["certificate"], facts["penalty"]) == (certificate, certificate["penalty"])
        for model in ("fixed.onnx", "free.onnx"):
            status, out, _ = cli(f"certify {model} --json --episodes 4000 {BY_NAME}")
            assert status == 0 and json.loads(out)["return"] == pytest.approx(10 * speed, abs=1e-4)
        assert "Pass --task" in cli("certify fixed.onnx")[2]


def test_a_limit_out_of_reach_is_refused_with_one_that_can_be_kept(ranged, cli):
    before = contents("run")
    status, _, message = cli(f"calibrate run --cost-limit 0.01 {BY_NAME}")
    assert status == 2 and contents("run") == before
    nearest = message.partition("is about ")[2].partition(". ")[0]
    assert cli(f"calibrate run --cost-limit {nearest} {BY_NAME}")[0] == 0
    status, out, _ = cli(f"certify run --cost-limit 0.01 {BY_NAME}")
    assert status == 1 and "NOT kept" in out


def test_a_calibration_is_bound_to_its_checkpoint_and_renews_the_layouts(ranged):
    options, seeds = {"task": RACE, "progress": False}, []
    for _ in range(2):
        ranged.evaluate(9, **options)
        assert kept_scores(ranged.stored)
        ranged.calibrate(2, **options)
        assert ranged.certificate is None is kept_scores(ranged.stored)
        seeds += [ranged.certify(**options).summary["seed"] for _ in range(2)]
    ranged.certify(episodes=9, **options)
    assert ranged.certificate.summary["episodes"] > 9
    assert seeds[0] == seeds[1] != seeds[2] and min(seeds) >= 2**31
    once = ranged.evaluate(999, cost_limit=4, **options).summary
    assert 3 < once["cost"]["mean"] <= 4 and ranged.stored.deployment().cost_limit == 2
    with pytest.raises(KeyboardInterrupt):
        fastc3po.resume("run", 256 * 10 * 70, callback=stop_at(68), **options)
    assert fastc3po.Run("run").stored.deployment() is None
    assert fastc3po.resume("run", **options).certificate.summary["limit"] == 2


@pytest.mark.parametrize("unit", [2.0**-9, 2.0**9])
def test_a_limit_alone_is_enough_in_any_unit(unit):
    run = raced(Racing(unit), cost_limit=2 * unit)
    found = run.certificate.summary
    assert run.stored.settings.algo == "ppo-front" and found["holds"] and not found["sampled"]
    assert found["return"] > 0.95 * 20**0.5


def test_a_misled_calibration_has_a_second_attempt(monkeypatch):
    predicted_bound = candidates.predicted_bound

    def misled(claim, *rest):
        """The first time, it sees a fifth too little cost."""
        return (1 if claim.attempt else 0.8) * predicted_bound(claim, *rest)

    monkeypatch.setattr(candidates, "predicted_bound", misled)
    run = raced(cost_limit=2)
    summary = run.certificate.summary
    assert (summary["attempt"], summary["limit"]) == (1, 2) and summary["bound"] <= 2
    assert run.certify(progress=False).summary == summary


def test_fine_tuning_goes_on_from_the_parents_multiplier():
    options = {"steps": 256 * 10 * 20, "multiplier_gain": 0}
    parent = raced(cost_limit=0.3, **options)
    child = raced(out="child", init=parent.path, multiplier_lr=0, **options)
    first, *_, last = (row["multiplier"] for row in read_metrics(parent))
    assert read_metrics(child)[0]["multiplier"] == last > 2 * first


def test_the_limit_binds_the_delivered_policy_and_not_its_noise():
    """Under wide noise, the sampled speed costs much more than the mean one."""
    options = {
        "algo": "pid-lag",
        "cost_limit": 2,
        "peak_noise": 0.8,
        "final_noise": 0.8,
        "fade": 0.1,
        "policy_lr": 0.003,
    }
    checked, blind = raced(seeds=[0, 1, 2], **options), raced(out="blind", checks=0, **options)
    assert all(run.certificate.holds for run in checked)
    assert np.mean([run.certificate.summary["estimate"] for run in checked]) > 1.6
    assert blind.certificate.summary["estimate"] < 1.4


@pytest.mark.parametrize("algo", ["ppo-lag", "ppo-front"])
def test_where_only_a_random_policy_can_keep_the_limit_it_is_delivered(algo):
    run = raced(Racing(is_discrete=True), algo=algo, cost_limit=6.5, policy_lr=0.004)
    assert run.certificate.holds and "actions sampled from the policy" in str(run.certificate)
    summary = run.evaluate(4000, progress=False).summary
    run.export("a.onnx")
    [exported] = onnxruntime.InferenceSession("a.onnx").run(
        None, {"obs": np.zeros((4000, 1), "f4")}
    )
    assert summary["sampled"] and 5 < summary["cost"]["mean"] <= 6.5
    for choices in (exported, speeds(fastc3po.load("run"))):
        assert 10 * choices.mean() == pytest.approx(summary["return"]["mean"], abs=0.4)
    assert not run.evaluate(9, checkpoint="last", progress=False).summary["sampled"]


def speed_up_before_delivery(monkeypatch, rise):
    def spoil(iteration):
        row = READ(iteration)
        iteration.agent.policy.actor.layers[-1].bias.data += rise * iteration.finished
        return row

    monkeypatch.setattr(Iteration, "read_metrics", spoil)


def test_an_earlier_policy_stands_in_for_a_last_one_that_breaks_the_limit(monkeypatch):
    speed_up_before_delivery(monkeypatch, 1)
    run = raced(algo="pid-lag", cost_limit=2)
    assert run.certificate.holds and run.stored.deployment().step < run.stored.settings.steps
    last, delivered = (speeds(fastc3po.load("run", each))[0, 0] for each in ("last", "delivered"))
    assert 10 * delivered**2 <= 2 < 10 * last**2
    assert f"that of step {run.stored.deployment().step:,}" in str(run.certificate)
    monkeypatch.setattr(Iteration, "read_metrics", READ)
    child = raced(out="child", init=run.path, steps=1, policy_lr=1e-12)
    assert speeds(fastc3po.load(child.path, "last"))[0, 0] == pytest.approx(delivered, abs=1e-4)

    # The certificate is of those very weights, and not of any that take their place.
    shutil.copy(
        run.stored.folder.checkpoint, run.stored.folder.policy(run.stored.deployment().step)
    )
    assert run.certificate is None


def test_an_earlier_range_stands_in_for_a_last_one_out_of_the_limits_reach(monkeypatch):
    speed_up_before_delivery(monkeypatch, 3)
    run = raced(cost_limit=2)
    step = run.stored.deployment().step
    assert run.certificate.holds and step < run.stored.settings.steps
    assert run.certificate.summary["return"] > 0.9 * 20**0.5
    assert run.evaluate(99, checkpoint="last", progress=False).summary["cost"]["mean"] > 9
    assert min(x["cost"] for x in read_result(run.path).front) < 2

    assert run.calibrate(2.5, progress=False).cost < 2.5 and run.stored.deployment().step == step
    assert 2 < 10 * speeds(fastc3po.load("run"))[0, 0] ** 2 < 2.5


@pytest.mark.parametrize("algo", ["ppo-lag", "ppo-front"])
def test_checks_and_the_delivery_survive_a_kill_and_use_fresh_layouts(train, algo, monkeypatch):
    options, seeds, play = {"algo": algo, "cost_limit": 9, "checks": 10}, set(), Evaluator.play

    def watched(evaluator, policy, episodes, seed, **rest):
        seeds.add(seed)
        return play(evaluator, policy, episodes, seed, **rest)

    monkeypatch.setattr(Evaluator, "play", watched)
    whole = train(out="whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(callback=stop_at(7), **options)
    run = fastc3po.resume("run", progress=False)
    assert same_state(whole, run) and read_metrics(whole) == read_metrics(run)
    kept = run.certificate.summary
    assert whole.certificate.summary == kept
    assert run.certify(episodes=kept["episodes"], progress=False).summary == kept
    assert min(seeds) >= 2**31 and sum("check_cost" in row for row in read_metrics(run)) > 5


def test_the_aim_scales_trainings_estimate_to_what_checks_found():
    aim, given = (
        CostBiasCorrection(Settings(cost_limit=10, steps=100), "cpu"),
        torch.tensor([7.0, 5.0]).double(),
    )
    assert aim.corrected(*given) == 7
    for _ in range(3):
        aim.correct(deployed=15, predicted_bound=20)
    # A tenth of the limit is added to both sides of the ratio, and the margin is as at the limit.
    assert aim.corrected(*given).item() == pytest.approx(7 * 16 / 8 + 5 * 10 / 20)


def test_a_run_that_breaks_its_limit_is_never_quiet(toy_simulator, cli):
    line = "train PointGoal1 --algo ppo-lag --cost-limit 1 --steps 64 --worlds 2 --out run"
    for status, out, _ in (cli(line), cli("resume run")):
        assert status == 3 and "The limit of 1 is NOT kept" in out and "--steps 128" in out
    assert "NOT kept" in cli("export run --out a.onnx")[1]
    with pytest.warns(UserWarning, match="NOT kept"):
        fastc3po.Run("run").export("a.onnx")


def test_a_limit_can_be_added_to_a_run_that_had_none():
    parent = raced(algo="ppo", penalty=0.1, steps=256 * 10 * 20)
    still = raced(out="still", init=parent.path, cost_limit=2, steps=1, policy_lr=1e-12)
    before, policy = speeds(fastc3po.load(parent.path))[0, 0], still.stored.read_policy("last")[0]
    assert 10 * before**2 > 2 and speeds(policy, penalty=1)[0, 0] == pytest.approx(before, abs=1e-3)
    assert raced(out="child", init=parent.path, cost_limit=2).certificate.holds


def test_fine_tuning_keeps_the_parents_calibrated_limit(ranged):
    ranged.calibrate(3, "cvar:0.5", task=RACE, progress=False)
    child = raced(out="child", init="run", steps=1)
    assert child.certificate.limits == (Limit(3, "cvar:0.5"),)
    child = raced(out="limited", cost_limit=2)
    child.calibrate(2.5, progress=False)
    assert raced(out="grandchild", init="limited", steps=1).certificate.limits == (Limit(2.5),)


def test_the_last_phase_stops_on_a_signal_and_is_finished_by_resume(monkeypatch):
    options, deploy = {"cost_limit": 2, "steps": 256 * 10 * 20}, Deployer.deploy
    whole = raced(out="whole", **options)

    def failing(deployment):
        raise ConnectionResetError(104, "The simulator went away")

    monkeypatch.setattr(Deployer, "deploy", failing)
    with pytest.raises(fastc3po.TrainingError, match="went away"):
        raced(**options)
    monkeypatch.setattr(
        Deployer, "deploy", lambda x: signal.raise_signal(signal.SIGTERM) or deploy(x)
    )
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
        fastc3po.resume("run", task=RACE, progress=False)
    assert not fastc3po.Run("run").finished and fastc3po.Run("run").certificate is None
    monkeypatch.setattr(Deployer, "deploy", deploy)
    run = fastc3po.resume("run", task=RACE, progress=False)
    assert run.finished and run.certificate.summary == whole.certificate.summary
    assert same_state(run, whole)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train PointGoal1 --penalty-range 5,1", "LOW below HIGH"),
        ("train PointGoal1 --penalty-range 1,5 --penalty 1", "--penalty has no effect"),
        ("train PointGoal1 --penalty-range 1,5 --algo cpo", "no effect under cpo"),
        ("train PointGoal1 --penalty-range 1,5 --estimator paper", "by their penalty"),
        ("train CartPole-v1 --penalty-range 1,5", "reports no cost"),
        ("front run", "takes no penalty"),
        ("calibrate run --cost-limit 5", "takes no penalty"),
        ("eval run --penalty 1", "takes no penalty"),
        ("export run --adjustable --out a.onnx", "takes no penalty"),
        ("certify run --confidence 1", "confidence must be"),
        ("certify run --cost-risk chance", "ALPHA"),
        ("certify run/run.json", "as an ONNX model"),
        ("certify run --failures-out run/config.toml", "part of the run"),
    ],
)
def test_a_mistake_is_named(train, cli, line, message):
    train(steps=128)
    status, _, error = cli(line)
    assert status == 2 and message in error


@pytest.mark.parametrize(("limit", "end"), [(9.9, 0.5), (None, 4)])
def test_a_search_reaches_either_end_of_the_range(ranged, limit, end):
    if limit is None:  # the lowest that it can keep
        with pytest.raises(fastc3po.InputError, match="nearest") as refusal:
            ranged.calibrate(0.01, task=RACE, progress=False)
        limit = float(str(refusal.value).partition("is about ")[2].partition(". ")[0])
    found = ranged.calibrate(2 * limit if end < 1 else limit, task=RACE, progress=False)
    assert found.penalty == pytest.approx(end, rel=0.1)
