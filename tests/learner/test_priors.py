"""What the networks know from the start: left is like right, and near things matter most."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import torch

import fastc3po
from fastc3po.models.networks import ValueNetwork
from fastc3po.state import section
from fastc3po_envs.symmetry import symmetry_of
from tests.envs.test_symmetry import image_of
from tests.learner.runs import SHORT_TASK, read_state

OBS = np.random.default_rng(0).uniform(0, 1, (50, 72)).astype(np.float32)
CAR = dataclasses.replace(SHORT_TASK, robot="car")


def asymmetries(run, task):
    """Of the actor's means and of the critic's values, as shares of their spreads."""
    symmetry, obs = symmetry_of(task), OBS[:, : task.observation_size]
    both = torch.tensor(np.stack([obs, image_of(obs, symmetry.observation)]))
    critic = ValueNetwork(
        task.observation_size, run.stored.settings.hidden, run.stored.settings.activation
    )
    critic.load_state_dict(section(read_state(run), "critic"))
    with torch.no_grad():
        means, values = fastc3po.load(run.path).actor.layers(both).numpy(), critic(both).numpy()
    gaps = image_of(means[0], symmetry.action) - means[1], values[0] - values[1]
    return np.array([gaps[0].std() / means.std(), gaps[1].std() / values.std()])


@pytest.mark.parametrize(
    ("task", "algo"),
    [(SHORT_TASK, "c3po"), (CAR, "c3po"), (CAR, "cpo")],
    ids=["point", "car", "cpo"],
)
def test_networks_stay_symmetric_though_their_data_is_not(train, task, algo):
    options = {"task": task, "algo": algo, "hidden": (8, 5)}
    assert (asymmetries(train(**options), task) < 1e-4).all()
    assert (asymmetries(train(**options, mirror=False, out="free"), task) > 0.1).all()


def test_a_task_with_a_favoured_side_is_never_mirrored(train):
    task = dataclasses.replace(SHORT_TASK, layout={"hazards": [[1, 0]]})
    assert not train(task=task, init=train(out="parent").path).stored.settings.mirror
    with pytest.raises(fastc3po.InputError, match="--mirror false"):
        train(task=task, mirror=True, out="other")


def test_a_child_keeps_its_parents_inputs_and_lack_of_symmetry(train):
    parent = train(out="parent", mirror=False, lidar_power=2).path
    settings = train(init=parent).stored.settings
    assert (settings.mirror, settings.lidar_power) == (False, 2)
    for change, advice in [({"mirror": True}, "--mirror false"), ({"lidar_power": 4}, "power 2")]:
        with pytest.raises(fastc3po.InputError, match=advice):
            train(init=parent, out="other", **change)


def test_only_the_lidars_of_obstacles_are_raised_and_their_statistics_follow(train):
    normaliser = fastc3po.load(train().path).normaliser
    normaliser.count.zero_()
    normaliser.update(obs := torch.tensor(OBS[:, :60]))
    raised = np.float64(obs.numpy())
    raised[:, 28:] **= 4  # after 12 sensors and the goal's 16 bins
    scale = raised.std(0) / (raised.var(0) + 0.02**2)
    scale[28:] = 3
    np.testing.assert_allclose(normaliser(obs), (raised - raised.mean(0)) * scale, atol=1e-5)


def test_a_policy_can_read_raw_observations_and_so_does_its_child(train):
    parent = train(out="parent", normalise_observations=False, lidar_power=1).path
    obs = torch.tensor(20 * OBS[:, :60])  # A standardised value would be clipped at 5.
    for run in (parent, train(init=parent).path):
        policy = fastc3po.load(run)
        torch.testing.assert_close(policy(obs), policy.actor(obs).mode().clamp(-1, 1))
    with pytest.raises(fastc3po.InputError, match="--normalise-observations false"):
        train(init=parent, out="other", normalise_observations=True)


def test_an_outside_environment_has_lidars_only_through_its_parent(train):
    def make():
        return gymnasium.make("fastc3po/SafetyPointGoal1-v0", engine="lite", max_episode_steps=8)

    options = {"steps": 16, "worlds": 2, "risk": "neutral", "progress": False, "out": "child"}
    with pytest.raises(fastc3po.InputError, match="--lidar-power 1"):
        fastc3po.train(make, lidar_power=4, **options)
    child = fastc3po.train(make, init=train().path, **options)
    normaliser = fastc3po.load(child.path).normaliser
    assert (normaliser.power, normaliser.raised.tolist()) == (4, [False] * 28 + [True] * 32)
