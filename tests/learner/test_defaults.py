"""The defaults are one set, and learn tasks that they were not tuned on."""

import copy
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fastc3po
from fastc3po.config.settings import ALGORITHMS, READERS
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.methods import Algorithm, RatioClip, Spaces
from fastc3po.models.networks import bfloat16_products, perceptron
from fastc3po.resolve.config_file import read_named
from fastc3po.resolve.defaults import complete_settings
from fastc3po.worlds.tasks import find_task
from fastc3po_envs import load_task
from tests.learner.runs import SHORT_TASK
from tests.learner.updates import Small, new_learner, update, window_of

SLOW = pytest.mark.slow


def scored(task, episodes, **options):
    run = fastc3po.train(task, device="cpu", out="run", progress=False, **options)
    return run.evaluate(episodes, device="cpu", progress=False).summary


@pytest.mark.parametrize("algo", [x for x in ALGORITHMS if find_algorithm(x).policy_step])
def test_on_policy_algorithms_differ_only_in_their_rule(algo):
    ours, usual = (
        complete_settings(find_task(SHORT_TASK), {"algo": each}) for each in (algo, "c3po")
    )
    differing = {name for name in READERS if getattr(ours, name) != getattr(usual, name)}
    expected = {"penalty"} if find_algorithm(algo).constrained else set()
    if algo == "ppo-front":  # Its multiplier need only bring the limit within its range.
        expected |= {"initial_multiplier", "multiplier_lr", "multiplier_gain", "checks"}
    if algo in ("trpo", "trpo-lag", "cpo", "cup", "p3o"):  # These plan one iteration's change.
        expected |= {"peak_noise", "window", "minibatches", "epochs", "policy_lr", "value_lr"}
    if find_algorithm(algo).reads_host:
        expected |= {"precision"}
    assert differing - {"algo", "risk"} == expected


def test_a_users_constrained_step_explores_as_ppo_lag_does():
    class Mine(RatioClip):
        keeps_limit = True

    task, algos = find_task(SHORT_TASK), (Algorithm(Mine), "ppo-lag")
    mine, usual = (complete_settings(task, read_named({"algo": each})) for each in algos)
    assert dataclasses.replace(mine, algo="ppo-lag") == usual


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({}, (2048, 42, 1, 9, 64)),
        ({"worlds": 4096}, (4096, 18, 2, 12, 64)),
        ({"worlds": 16_384}, (16_384, 12, 2, 32, 64)),
        ({"worlds": 64}, (64, 60, 1, 8, 64)),
        ({"steps": 1_000_000}, (2048, 24, 2, 32, 64)),
        ({"steps": 50_000_000}, (2048, 60, 1, 10, 128)),
        ({"worlds": 4096, "window": 40, "hidden": (32,)}, (4096, 40, 1, 17, 32)),
    ],
)
def test_the_window_the_update_and_the_width_follow_the_worlds_and_steps(given, shape):
    found = complete_settings(find_task("PointButton2"), given)
    assert (found.worlds, found.window, found.epochs, found.minibatches, found.hidden[0]) == shape


@pytest.mark.parametrize(
    ("task", "parent", "is_gentle"),
    [
        ("PointGoal2", {"cost_limit": 25, "cost_risk": "cvar:0.1"}, True),
        ("CarGoal2", {"cost_limit": 0, "cost_risk": "chance:0.05"}, True),
        ("PointGoal2", {"cost_limit": 25, "cost_risk": "neutral"}, False),
        ("PointGoal2", {}, False),
        ("PointGoal2", {"cost_limit": 25, "cost_risk": "cvar:0.1", "algo": "cpo"}, False),
        ("HopperVelocity", {"cost_limit": 25, "cost_risk": "cvar:0.1"}, False),
    ],
)
def test_a_policy_that_kept_a_tail_limit_is_fine_tuned_in_small_steps(task, parent, is_gentle):
    given = {"steps": 3_000_000, "cost_limit": 20, "cost_risk": "cvar:0.2"}
    tuned = complete_settings(find_task(task), given | {"init": "parent"}, inherited=parent)
    new = complete_settings(find_task(task), parent | given)
    found, usual = ((each.policy_lr, each.value_lr, each.window) for each in (tuned, new))
    assert usual != (0.001, 0.002, 60)
    assert found == ((0.001, 0.002, 60) if is_gentle else usual)


@pytest.mark.parametrize(("high", "falls"), [(1.0, True), (np.inf, False)])
def test_only_an_action_with_limits_is_drawn_back_to_them(high, falls, monkeypatch):
    task = Small()
    task.spaces = Spaces(3, (-1.0, -high), (1.0, high))
    learner = new_learner(task=task, algo="ppo-lag", bound_penalty=1)
    monkeypatch.setattr(type(learner.policy_step), "objective", lambda _, p, s: 0 * s.log_ratio(p))
    bias = learner.policy.actor.layers[-1].bias.detach().fill_(5)
    update(learner, window_of([[1.0] * 10]))
    assert bias[0] < 5 and (bias[1] < 5) == falls


@pytest.mark.parametrize(("activation", "size"), [("silu", 1), ("tanh", 1), ("tanh", 0.01)])
def test_bfloat16_products_are_near_float32_ones_and_stay_within_training(activation, size):
    network, rows = perceptron([70, 64, 64, 2], activation), size * torch.randn(512, 70)
    exact = copy.deepcopy(network).double()(rows.double()).float()
    with bfloat16_products(True):
        mixed = network(rows)
    assert mixed.dtype == torch.float32 and 1e-4 < (mixed - exact).norm() / exact.norm() < 0.02
    with torch.no_grad():  # So many rows go to oneDNN.
        torch.testing.assert_close(network(rows), exact, rtol=0, atol=1e-7)


def test_the_paper_preset_takes_nothing_that_was_tuned():
    paper = complete_settings(find_task(SHORT_TASK), {"preset": "paper"})
    assert (paper.action_repeat, paper.optimiser) == (1, "adam")
    assert not (paper.peak_noise or paper.bound_penalty or paper.initial_drive)


@pytest.mark.parametrize("robot", ["point", "car"])
def test_an_untrained_robot_drives_straight_ahead(robot):
    task = dataclasses.replace(load_task("PointGoal0"), robot=robot)
    run = fastc3po.train(task, steps=1, worlds=2, device="cpu", out="run", progress=False)
    policy, worlds = run.stored.new_policy(), fastc3po.make_worlds(task, 1, device="cpu")
    obs = worlds.reset(0)
    for _ in range(50):
        obs = worlds.step(policy(0 * obs)).obs
    along_x, along_y = obs[0, 3:5].tolist()
    ahead, aside = (along_x, along_y) if robot == "point" else (-along_y, along_x)
    assert ahead > 0.5 and abs(aside) < 0.1


@pytest.mark.parametrize(
    ("start", "penalty", "falls"), [(3, 1, True), (3, 0, False), (0.5, 1, False)]
)
def test_the_bound_penalty_draws_back_only_a_mean_past_its_limit(
    start, penalty, falls, monkeypatch
):
    learner = new_learner(bound_penalty=penalty, risk="neutral")
    monkeypatch.setattr(type(learner.policy_step), "objective", lambda _, p, s: 0 * s.log_ratio(p))
    bias = learner.policy.actor.layers[-1].bias.detach().fill_(start)
    update(learner, window_of([[1.0] * 10]))
    assert (bias < start).all() if falls else (bias == start).all()


@SLOW
def test_a_gymnasium_task_with_a_sparse_reward_is_learnt():
    assert scored("Acrobot-v1", 30, steps="60k")["return"]["mean"] > -120


def thrifty(events):
    return events.reward - 0.02 * jnp.sum(events.action**2)


def half_lock(events):
    return -jnp.sum((events.action - jnp.array([-0.3, 0.5])) ** 2)


def test_a_best_action_inside_its_range_is_found():
    task = dataclasses.replace(load_task("PointGoal0"), reward_function=half_lock)
    assert scored(task, 8, steps="1M")["return"]["mean"] > -1000 * 2 * 0.1**2


@SLOW
def test_a_reward_that_prices_effort_is_learnt():
    task = dataclasses.replace(load_task("PointGoal0"), reward_function=thrifty)
    assert scored(task, 64, steps="2M")["return"]["mean"] > 18


@SLOW
def test_a_trained_policy_acts_smoothly():
    summary = scored("PointGoal1", 64, steps="2M")
    assert summary["action_jumps"] < 0.1 and summary["return"]["mean"] > 25
