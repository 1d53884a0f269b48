"""A run is what it says: one identity, to which its checkpoint and its evaluation are bound."""

import dataclasses
import functools
import shutil
from pathlib import Path

import pytest
import torch

import fastc3po
from fastc3po.config.settings import ALGORITHMS, READERS, read_settings
from fastc3po.resolve.identity import resolve
from fastc3po.resolve.relevance import unused_settings
from fastc3po.risk import Custom
from fastc3po.runs.fine_tuning import Parent
from fastc3po.runs.run import score
from fastc3po.runs.store.scores import kept_scores
from fastc3po.worlds.tasks import find_task
from fastc3po_envs import Objects, Task
from tests.learner.runs import SHORT_TASK, SMALL, contents, read_state
from tests.learner.toys import Countdown, Homing

# Another value for each setting. A new setting fails the test below until it has one.
OTHER = {
    **{"algo": "ppo", "risk": "wang:2", "outcome": "episode", "estimator": "exact"},
    **{"ladder": "gae", "tail": 0.4, "penalty": 0.5, "cost_limit": 1, "steps": 999, "worlds": 8},
    **{"window": 4, "seed": 1, "hidden": (8,), "initial_log_std": -1, "policy_lr": 0.05},
    **{"value_lr": 0.05, "anneal": False, "fade": 1, "epochs": 3, "minibatches": 3, "clip": 1e-3},
    **{"kl_stop": 1e-9, "max_grad_norm": 1e-4, "gamma": 0.5, "lam": 0.5, "bootstrap": False},
    **{"scale_values": True, "clipped_actions": True, "max_kl": 0.1, "damping": 9},
    **{"limit_rule": "paper", "initial_multiplier": 9, "multiplier_lr": 1, "multiplier_gain": 0},
    **{"device": "auto", "compile": "off", "eval_every": 256, "eval_episodes": 3},
    **{"wandb": "mine"},
    **{"tensorboard": True, "label": "mine", "keep": "all", "entropy": 0.5, "activation": "relu"},
    **{"cost_risk": "cvar:0.3", "peak_noise": 3, "mirror": False, "lidar_power": 1, "ease_in": 0.9},
    **{"action_repeat": 2, "optimiser": "adam", "bound_penalty": 9, "initial_drive": 0.5},
    **{"final_noise": 0.1, "penalty_range": "0.1,1", "checks": 0},
    **{"closed_loop": 1, "least_batch": 700, "clip_penalty": 9, "normalise_observations": False},
}
OFF_POLICY = ("sac-lag", "td3-lag")  # They refuse several of those values.
# A preset acts through the others. The last three act through a certificate, distances and speeds.
ELSEWHERE = {"preset", "engine", "init", "precision", "max_cost", "safety_margin", "overspeed_cost"}


def digest(task=SHORT_TASK, **options):
    given = read_settings(options)
    parent = Parent(given["init"]) if given.get("init") else None
    return resolve(find_task(task), given, parent)[1].digest


@pytest.mark.parametrize(
    "base",
    [
        {"algo": "c3po"},
        *(
            pytest.param(base, marks=pytest.mark.slow)
            for base in [
                *({"algo": algo} for algo in ALGORITHMS if algo not in ("c3po", *OFF_POLICY)),
                *({"ladder": ladder} for ladder in ("base", "utg", "gae")),
                {"risk": "cvar:0.5", "outcome": "episode", "anneal": False, "closed_loop": 0.1},
            ]
        ),
    ],
    ids=str,
)
def test_the_identity_changes_exactly_where_training_does(base, toy_simulator, monkeypatch):
    assert OTHER.keys() | ELSEWHERE == READERS.keys()
    monkeypatch.setattr("fastc3po.runs.training.jobs.require_effect", lambda *_: None)
    # Wide noise, a binding limit and a penalty, so that every setting has something to act on.
    base = {"steps": 384, "epochs": 2, "cost_limit": 9, "penalty": 0.01, "policy_lr": 0.03} | base
    base |= {"initial_drive": 1, "kl_stop": 9}
    others, base = OTHER | {}, {"algo": "c3po"} | base
    if base["algo"] == "saute":  # It refuses this one, which would change what is certified.
        del others["cost_risk"]
    if base.get("ladder") == "base":  # Its estimator would rank worlds by their penalty.
        del others["penalty_range"]
    if base["algo"] == "cpo":  # Far over its limit, it only lowers cost, whatever the reward.
        base |= {"cost_limit": 11, "max_kl": 0.5}
        del others["checks"]  # They move its aim, and that far over only the direction counts.
    if base["algo"] == "p3o":  # `checks` acts only at a limit where it turns the penalty on or off.
        base |= {"cost_limit": 11}
    monkeypatch.setattr(
        "fastc3po.learning.learner.Learner.adopt",
        lambda self, _: self.policy.actor.log_std.data.add_(1),
    )
    monkeypatch.setattr(Homing, "_observe", lambda self: self.position.repeat(1, 30))  # lidars too

    def outcome(name, **changes):
        options = SMALL | base | changes | {"out": name}
        state = read_state(fastc3po.train(**options))
        weights = torch.cat(
            [x.flatten() for key, x in state.items() if key.startswith("policy.actor")]
        )
        return weights, digest(**{k: x for k, x in options.items() if k not in ("out", "progress")})

    weights, identity = outcome("base")
    for name, value in others.items():
        is_plain = base["algo"] == "c3po" and "ladder" not in base
        if base.get(name) == value or (name in ("algo", "ladder") and not is_plain):
            continue
        theirs, their_identity = outcome(name, **{name: value})
        trains_alike = theirs.shape == weights.shape and torch.allclose(theirs, weights, 0, 1e-6)
        assert (their_identity == identity) == trains_alike, name


def test_every_field_of_a_task_and_the_engine_are_part_of_the_identity():
    changes = {"name": "other", "robot": "car", "goal": "push", "arena": 3, "goal_size": 0.4}
    changes |= {"box_size": 0.3, "cost": "sum", "action_noise": 0.1, "mass_scale": 2}
    changes |= {
        "friction_scale": 0.5,
        "action_delay": 1,
        "episode_steps": 7,
        "reward_function": abs,
        "cost_function": abs,
    }
    changes |= dict.fromkeys(["hazards", "pillars", "vases", "gremlins", "walls"], Objects(2))
    changes |= {"observation_noise": 0.1, "terminate_on_cost": True, "lidars": ["vases"]}
    changes |= {"layout": {"goal": [0, 0]}, "layouts": [{"agent": [1, 0], "goal": [0, 0]}]}
    assert changes.keys() | {"buttons", "layout_share", "is_stored"} == {
        field.name for field in dataclasses.fields(Task)
    }
    # As stored, so that each key may stand alone, even where it does nothing.
    digests = {digest(Task(is_stored=True, **{name: value})) for name, value in changes.items()}
    digests |= {
        digest(Task()),
        digest(Task(layouts=changes["layouts"], layout_share=0.5)),
        digest(Task(), engine="lite"),
        digest(Task(hazards=Objects(2, cost=2), cost="sum")),
        digest(Task(mass_scale=[1, 2])),
    }
    assert len(digests) == len(changes) + 5


def test_code_is_told_apart_by_what_it_does_and_reads():
    def closed(truncates):
        return lambda: Countdown(truncates=truncates)

    factories = [
        *(Countdown, lambda: Countdown(), lambda: Countdown(truncates=True), closed(0), closed(1)),
        *(functools.partial(Countdown, truncates=each) for each in (False, True)),
    ]
    assert len(set(map(digest, factories))) == len(factories)
    assert digest(closed(1)) == digest(closed(1))
    cautious, daring = (Custom(lambda p, power=power: p**power) for power in (0.5, 2))
    assert digest(risk=cautious) != digest(risk=daring)


def test_a_parent_counts_by_its_content_and_not_by_its_path(train):
    train()
    shutil.copytree("run", "copy")
    before = digest(init="run")
    assert before == digest(init="./copy/../copy/") != digest(hidden=(16,))
    shutil.rmtree("run")
    train(seed=1)
    assert digest(init="run") != before


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("wang:0.75", "neutral"), "risk = 'wang:0.75'"),
        (("count = 8", "count = 7"), "task.hazards.count = 8"),
    ],
)
def test_an_edited_config_is_refused_by_name(train, cli, edit, named):
    config = train().path / "config.toml"
    config.write_text(config.read_text().replace(*edit))
    for line in ("eval run", "export run --out a.onnx", "resume run --steps 1M", "report run"):
        status, _, error = cli(line)
        assert status == 2 and named in error


def test_another_runs_checkpoint_or_evaluation_is_not_taken(train, cli):
    ours, other = train(), train(out="other", seed=1)
    score(other, 4)
    shutil.copy("other/evaluation.json", "run")
    assert kept_scores(ours.stored) is None and kept_scores(other.stored) is not None
    shutil.copy("other/checkpoint.safetensors", "run")
    for line in ("eval run", "resume run --steps 1M", "report run", "train PointGoal1 --init run"):
        status, _, error = cli(line)
        assert status == 2 and "is another run's" in error


def test_resuming_needs_the_same_code(train):
    train(risk=Custom(lambda p: p**0.5))
    with pytest.raises(fastc3po.InputError, match="not the code that the run began with"):
        fastc3po.resume("run", 2560, risk=Custom(lambda p: p**2))
    assert fastc3po.resume("run", 2560, risk=Custom(lambda p: p**0.5)).finished


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("PointGoal1 --algo trpo --policy-lr 0.1", "--policy-lr has no effect under trpo"),
        ("PointGoal1 --algo ppo --max-kl 0.1", "--max-kl has no effect under ppo"),
        (
            "PointGoal1 --risk cvar:0.2 --tail 0.1",
            "--tail has no effect under the profile cvar:0.2",
        ),
        ("PointGoal1 --outcome episode --window 8", "--window has no effect where whole episodes"),
        ("PointGoal1 --algo ppo --cost-limit 10", "or leave out --algo"),
        ("CartPole-v1 --fade 0.3", "--fade has no effect on discrete actions"),
        ("CartPole-v1 --risk cvar:0.1 --estimator paper --worlds 8", "A batch of 8 outcomes is"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(cli, flags, message):
    status, _, error = cli(f"train {flags} --out run")
    assert status == 2 and message in error and not Path("run").exists()


@pytest.mark.parametrize(
    ("risk", "worlds"), [("wang:0.75", 8), ("cvar:0.125", 16), ("cvar:0.01", 256)]
)
def test_a_ranked_batch_grows_with_the_profile_and_keeps_its_updates(risk, worlds):
    given = read_settings({"risk": risk, "estimator": "paper"})
    settings, _ = resolve(find_task("CartPole-v1"), given, None)
    assert (settings.worlds, settings.steps) == (worlds, 300_000 * worlds // 8)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("shaped", 1.5, "silu")),
        ({"algo": "ppo"}, ("shaped", 1.5, "silu")),
        ({"algo": "trpo"}, ("shaped", 0, "silu")),
        ({"algo": "c3po-lag"}, ("shaped", 1.5, "silu")),
        ({"entropy": 0.1}, ("shaped", 0, "silu")),
        ({"fade": 0}, ("shaped", 0, "silu")),
        ({"ladder": "base"}, ("paper", 1.5, "silu")),
        ({"preset": "paper"}, ("paper", 0, "tanh")),
    ],
    ids=str,
)
def test_a_default_never_clashes_with_what_was_given(given, expected):
    settings, _ = resolve(find_task(SHORT_TASK), read_settings(given), None)
    assert (settings.estimator, settings.peak_noise, settings.activation) == expected


def test_fine_tuning_keeps_the_parents_objective_unless_told_otherwise(train):
    train(algo="ppo-lag", cost_limit=5, risk="cvar:0.5")

    def objective(**given):
        settings, _ = resolve(find_task(SHORT_TASK), read_settings(given), Parent("run"))
        limit = None if "cost_limit" in unused_settings(settings) else settings.cost_limit
        return settings.algo, str(settings.risk), settings.penalty, limit

    assert objective() == ("ppo-lag", "cvar:0.5", 0, 5)
    assert objective(algo="cpo", risk="neutral") == ("cpo", "neutral", 0, 5)
    assert objective(algo="c3po") == ("c3po", "cvar:0.5", 0.05, None)


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: shutil.move(path, "moved")])
def test_a_process_whose_folder_was_replaced_writes_nothing_more(train, monkeypatch, remove):
    launch, newer = fastc3po.learning.iteration.Iteration.collect_and_update, {}

    def replace_the_run(iteration):
        if (iteration.settings.seed, iteration.number) == (0, 3):
            remove("run")
            newer.update(contents(train(seed=1).path))
        launch(iteration)

    monkeypatch.setattr("fastc3po.learning.iteration.Iteration.collect_and_update", replace_the_run)
    with pytest.raises(fastc3po.TrainingError, match="removed, moved or replaced"):
        train()
    assert {k: x for k, x in contents("run").items() if k != ".lock"} == {
        k: x for k, x in newer.items() if k != ".lock"
    }
