"""Several limits at once, chance limits that use their allowance, and the safety margin."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import fastc3po
from fastc3po.config.settings import Settings, read_settings
from fastc3po.evaluation.evaluator import Evaluator, named_costs
from fastc3po.learning.constraints.limited_worlds import LimitedWorlds
from fastc3po.methods import Algorithm, RatioClip, Spaces, Step, TrainingTask, TrainingWorlds
from fastc3po.resolve.defaults import complete_settings
from fastc3po.risk.limits import Limit
from fastc3po.safety.bounds import Claim
from fastc3po.worlds.tasks import find_task
from tests.envs.robots import puck
from tests.learner.runs import read_metrics, same_state, stop_at


class Motors(TrainingWorlds):
    """Ten steps. Two throttles in [0, 1] each earn themselves, and cost their square × luck.

    So mean costs of at most H and W allow a return of √(10 H) + √(10 W), with each root at most 10.
    """

    def __init__(self, count):
        self.count, self.device = count, torch.device("cpu")

    def reset(self, seed, *, stagger=False, first_world=0):
        self.luck, self.time = torch.Generator().manual_seed(seed + first_world), 0
        return torch.zeros(self.count, 1)

    def step(self, actions, paused=None):
        self.time = (self.time + 1) % 10
        costs = actions.square() * (0.9 + 0.2 * torch.rand(self.count, 2, generator=self.luck))
        obs, over = torch.zeros(self.count, 1), torch.full((self.count,), self.time == 0)
        step = Step.of(obs, obs, actions.sum(1), costs.sum(1), over, over & False)
        return step._replace(costs=costs)


class TwoMotors(TrainingTask):
    name, episode_steps, most_cost = "TwoMotors", 10, 22.0
    spaces, cost_sources = Spaces(1, [0, 0], [1, 1]), ("cost_heat", "cost_wear")

    def open(self, count, device):
        return Motors(count)


class Coin(TrainingWorlds):
    """One step. A speed v in [0, 1] earns v, and costs 1 with probability v²."""

    def __init__(self, count):
        self.count, self.device = count, torch.device("cpu")

    def reset(self, seed, *, stagger=False, first_world=0):
        self.luck = torch.Generator().manual_seed(seed + first_world)
        return torch.zeros(self.count, 1)

    def step(self, actions, paused=None):
        speed, obs = actions[:, 0], torch.zeros(self.count, 1)
        cost = (torch.rand(self.count, generator=self.luck) < speed**2).float()
        over = torch.ones(self.count, dtype=torch.bool)
        return Step.of(obs, obs, speed, cost, over, ~over)


class Gamble(TrainingTask):
    name, episode_steps, spaces = "Gamble", 1, Spaces(1, [0], [1])

    def open(self, count, device):
        return Coin(count)


MOTORS = TwoMotors()
BY_NAME = "--task tests.learner.test_several_limits:MOTORS"
QUICK = {"worlds": 256, "steps": 256 * 10 * 100, "epochs": 2, "minibatches": 4, "hidden": (16,)}
TINY = QUICK | {"steps": 256 * 10 * 6}


def trained(task=MOTORS, out="run", **options):
    return fastc3po.train(task, out=out, device="cpu", progress=False, **options)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("hazards=10, vases=1", {"hazards": 10, "vases": 1}),
        ({"cost_hazards": 10}, {"hazards": 10}),
        ("25,vases=1", {"total": 25, "vases": 1}),
        ("total=25", 25),
    ],
)
def test_limits_are_read_by_name(given, expected):
    assert read_settings({"cost_limit": given}) == {"cost_limit": expected}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cost-limit hazard=1", "Choose from: total, hazards, vases_contact, vases_velocity"),
        ("--cost-limit vases=1,vases=2", "gives vases twice"),
        ("--cost-limit vases=-1", "cost_limit for vases must be a number"),
        ("--cost-limit =1", "is not the name of a cost"),
        ("--cost-limit vases=1 --cost-risk hazards=cvar:0.1", "hazards, which has no limit"),
        ("--cost-limit vases=1 --max-cost hazards=9", "hazards, which has no limit"),
        ("--cost-limit 0 --cost-risk chance:0.00001", "from 0.0001 to 0.9"),
        *(
            (f"--cost-limit vases=1 --algo {algo}", f"{algo} keeps one limit")
            for algo in ("cpo", "cup", "p3o", "saute")
        ),
    ],
)
def test_a_mistake_in_the_limits_is_named_before_anything_is_written(cli, flags, message):
    status, _, error = cli(f"train PointGoal2 {flags} --out run")
    assert status == 2 and message in error and not Path("run").exists()


@pytest.mark.parametrize("algo", ["ppo-front", pytest.param("ppo-lag", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("heat", "wear"), [(1.6, 6.4), (2.5, 15)], ids=["both bind", "one slack"])
def test_two_limits_are_certified_near_their_known_optimum(algo, heat, wear):
    run = trained(algo=algo, cost_limit={"heat": heat, "wear": wear}, **QUICK)
    summary, best = run.certificate.summary, (10 * heat) ** 0.5 + min((10 * wear) ** 0.5, 10)
    assert summary["verdict"] == "certified" and summary["return"] > 0.95 * best
    assert [(x["name"], x["limit"], x["holds"]) for x in summary["limits"]] == [
        ("heat", heat, True),
        ("wear", wear, True),
    ]


@pytest.mark.parametrize("algo", ["ppo-front", "c3po-lag", "pid-lag", "trpo-lag", "sac-lag"])
def test_each_limit_has_its_multiplier_and_a_run_resumes_exactly(algo):
    options = TINY if algo != "sac-lag" else {"worlds": 64, "window": 10, "steps": 3840, "reuse": 1}
    options = options | {"algo": algo, "cost_limit": "heat=0.5,wear=9.5"}
    options["cost_risk"] = "wear=chance:0.5"
    whole = trained(out="whole", **options)
    last = read_metrics(whole)[-1]
    assert last["multiplier.heat"] > last["multiplier.wear"] and "share_over_limit.wear" in last
    if algo != "sac-lag":  # Its windows go on from worlds that cannot be saved.
        with pytest.raises(KeyboardInterrupt):
            trained(callback=stop_at(4), **options)
        assert same_state(whole, fastc3po.resume("run", task=MOTORS, progress=False))


def test_a_certificate_names_the_limit_that_failed_in_every_command(cli):
    run = trained(cost_limit={"heat": 0.001, "wear": 12}, cost_risk={"wear": "cvar:0.5"}, **TINY)
    assert tomllib.loads(Path("run/config.toml").read_text())["cost_limit"]["wear"] == 12
    assert run.certificate.verdict == "not_certified"
    assert "not certified: heat." in run.certificate.summary["statement"]

    assert cli("export run --out a.onnx")[0] == 0
    metadata = {x.key: json.loads(x.value) for x in onnx.load("a.onnx").metadata_props}
    assert metadata["cost_limit"] == {"heat": 0.001, "wear": 12}
    for subject in ("run", "a.onnx"):
        status, text, _ = cli(f"certify {subject} {BY_NAME} --json --report page.html")
        found = [(x["name"], x["risk"], x["holds"]) for x in json.loads(text)["limits"]]
        assert status == 1 and found == [("heat", "neutral", False), ("wear", "cvar:0.5", True)]
        assert Path("page.html").read_text().count("<svg") == 2
    assert cli(f"certify run {BY_NAME} --cost-limit wear=12")[0] == 0

    evaluation = run.evaluate(200, progress=False)
    heat, wear = evaluation.summary["cost"]["limits"]
    assert heat["objective"] == pytest.approx(evaluation.episodes["cost_heat"].mean())
    assert wear["objective"] == pytest.approx(
        np.sort(evaluation.episodes["cost_wear"])[100:].mean()
    )

    with pytest.raises(fastc3po.InputError, match=r"0\.001 on its mean heat cost"):
        run.calibrate("heat=0.001,wear=12", progress=False)
    assert run.calibrate("heat=11,wear=12", progress=False).cost.keys() == {"heat", "wear"}
    assert run.certify(progress=False).holds and run.certificate.limits[0].level == 11


def test_a_users_step_sees_each_cost_once_it_says_that_it_can():
    seen = {}

    class Unaware(RatioClip):
        keeps_limit = True

    class Aware(Unaware):
        keeps_named_limits = True

        def step(self, batch, remaining):
            seen.update(costs=batch.episode_cost, window=batch.window.limit_costs)
            seen["shape"] = batch.samples.cost_advantages.shape
            return super().step(batch, remaining)

    options = TINY | {"cost_limit": "wear=1,heat=2", "checks": 0}
    with pytest.raises(fastc3po.InputError, match="keeps one limit"):
        trained(algo=Algorithm(Unaware), **options)
    trained(algo=Algorithm(Aware), **options)
    assert seen["shape"] == (2560, 2)
    torch.testing.assert_close(seen["costs"].float(), seen["window"].sum(0).mean(0))


def test_a_run_with_one_limit_can_be_fine_tuned_for_two():
    trained(out="parent", cost_limit=5, **TINY)
    child = trained(init="parent", cost_limit="heat=2,wear=3", steps=2560, worlds=256)
    assert [limit.name for limit in child.certificate.limits] == ["heat", "wear"]


def test_a_step_in_which_two_sources_of_one_name_cost_counts_once():
    class Ahead:
        wrappers, defaults, is_random = (), {}, False

        def choose(self, obs, generator):
            return torch.tensor([1.0, 0.1]).expand(len(obs), 2)

    task = find_task("PointGoal2")
    alone = find_task(task.definition.from_dict({"hazards": {"cost": 0}}, task.definition))
    episodes, only_vases = (
        Evaluator(each, "lite", torch.device("cpu"), 32, 32).play(Ahead(), 32, 0)
        for each in (task, alone)
    )
    vases = named_costs(episodes, task, "vases")
    np.testing.assert_array_equal(vases, only_vases["cost"])
    assert (vases < episodes["cost_vases_contact"] + episodes["cost_vases_velocity"]).any()


@pytest.mark.parametrize("algo", ["ppo-front", "ppo-lag"])
def test_a_chance_of_any_cost_uses_its_allowance(algo):
    """At most half of the episodes may crash, which allows a speed of 0.707."""
    options = {"cost_limit": 0, "cost_risk": "chance:0.5", "worlds": 1024, "steps": 40_000}
    options |= {"epochs": 2, "minibatches": 4, "hidden": (8,), "policy_lr": 0.005}
    run = trained(Gamble(), algo=algo, **options)
    assert run.certificate.holds and run.certificate.summary["return"] > 0.6
    rows = read_metrics(run)
    assert rows[0]["share_over_limit"] == pytest.approx(rows[0]["cost_estimate"])


def test_a_rare_chance_says_beforehand_how_many_episodes_it_needs(cli):
    # With no episode over, even a perfect test needs ln(1 / 0.04) / α.
    fewest = Claim(Limit(0, "chance:0.0001"), None).fewest_episodes
    assert np.log(25) / 1e-4 < fewest < 1.3 * np.log(25) / 1e-4
    line = "train tests.learner.test_several_limits:MOTORS --steps 2560 --worlds 256 --out run"
    error = cli(f"{line} --cost-limit 30 --cost-risk chance:0.05")[2]
    assert "needs at least 78 episodes" in error and "over 30 in 0% of episodes" in error


def test_the_margin_charges_for_coming_near_a_tight_limits_own_sources():
    class Near(Motors):
        def distances(self):
            return torch.tensor([[0.0, 0.0], [0.1, 0.0], [0.2, 0.0]])

    settings = Settings(cost_limit={"heat": 0.0, "wear": 9.0}, safety_margin=0.2)
    worlds = LimitedWorlds(Near(3), MOTORS, settings)
    worlds.reset(0)
    step = worlds.step(torch.ones(3, 2))
    torch.testing.assert_close(step.limit_costs, step.costs)
    edge = step.shaping_costs[0, 0]
    torch.testing.assert_close(step.shaping_costs / edge, torch.tensor([[1, 0], [0.25, 0], [0, 0]]))


@pytest.mark.parametrize("engine", ["mujoco", pytest.param("mjx", marks=pytest.mark.slow)])
def test_the_margin_reaches_training_on_a_robots_engines(engine):
    """2 N push 1 kg for five steps of 0.01 s, at a mean of 0.06 m/s: three quarters of 0.08."""
    keys = {"speed_of": "joints", "reset_noise": 0, "costs": {"speed": {"speed": 0.08}}}
    task = find_task(puck(".", **keys))
    settings = Settings(cost_limit={"speed": 0.0}, safety_margin=0.5)
    worlds = LimitedWorlds(task.open_on(engine, 1, torch.device("cpu"), 0, None), task, settings)
    worlds.reset(0)
    step = worlds.step(torch.full((1, 1), 2.0))
    assert step.cost == 0 and step.shaping_costs.item() == pytest.approx(0.3 * 0.5**2, rel=1e-3)


@pytest.mark.parametrize("engine", ["mujoco", pytest.param("mjx", marks=pytest.mark.slow)])
def test_a_step_is_charged_for_its_overspeed_under_the_limit_that_counts_speed(engine):
    """2 N push 1 kg for five steps of 0.01 s, at a mean of 0.06 m/s: half as fast again as 0.04."""
    keys = {"speed_of": "joints", "reset_noise": 0, "speed_limit": 0.04}
    task = find_task(puck(".", **keys, costs={"effort": {"torque": 0.5}}))
    settings = Settings(cost_limit={"effort": 30.0, "speed": 30.0}, overspeed_cost=3)
    worlds = LimitedWorlds(task.open_on(engine, 2, torch.device("cpu"), 0, None), task, settings)
    worlds.reset(0)
    step = worlds.step(torch.tensor([[2.0], [1.0]]))
    assert step.limit_costs.tolist() == [[1, 1], [1, 0]]
    expected = torch.tensor([[0, 3 * 0.5], [0, 0]])
    torch.testing.assert_close(step.shaping_costs, expected, rtol=1e-3, atol=0)


def test_only_a_tight_limit_gets_a_margin():
    def margin(**given):
        return complete_settings(find_task("PointGoal2"), read_settings(given)).safety_margin

    assert margin(cost_limit=1) == margin(cost_limit="hazards=10,vases=1") > 0
    assert margin(cost_limit=25) == margin(cost_limit=1, preset="paper") == margin() == 0
