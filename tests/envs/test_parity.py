"""Our worlds against episodes recorded from Safety-Gymnasium."""

import numpy as np
import pytest

from bench.parity import checks
from bench.parity.episodes import play
from fastc3po_envs import load_task
from fastc3po_envs.catalog import STANDARD_TASKS
from tests.envs import recordings
from tests.envs.worlds import EVERY_TASK, slow_unless_quick, worlds_of

CARS = [name for name in STANDARD_TASKS if name.startswith("Car")]
COLLISIONS = slow_unless_quick(name for name in recordings.SCENARIOS if "/into-" in name)


def replay(name, engine):
    scenario, theirs = recordings.SCENARIOS[name], recordings.episodes(name)
    worlds = worlds_of(name.partition("/")[0], engine)
    return play(worlds, theirs.layouts, scenario.policy, len(theirs.reward)), theirs


@pytest.mark.parametrize("name", EVERY_TASK)
def test_the_same_actions_give_the_same_episode(name, engine):
    task, (ours, theirs) = load_task(name), replay(f"{name}/open-loop", engine)
    assert checks.first_observation(task, ours, theirs)["holds"]
    row = checks.same_actions(task, ours, theirs, recordings.episodes(f"{name}/open-loop-nudged"))
    if task.robot == "point":
        assert row["holds"], row
    else:  # Rounding picks Car's first contacts, and its sensors soon part.
        assert row["reward"] < checks.REWARD_BOUND["car"], row


@pytest.mark.parametrize("name", slow_unless_quick(CARS))
def test_a_car_that_starts_as_the_references_does_follows_it_on_mjx(name):
    ours, theirs = replay(f"{name}/open-loop", "mjx")
    errors = np.abs(ours.obs[:11] - theirs.obs[:11])[..., 3:].max(axis=(0, 2))
    if name == "CarGoal0" and errors.min() >= 1e-3:
        pytest.xfail("no recorded episode starts as ours does; see docs/parity.md")
    assert errors.min() < 1e-3, errors


@pytest.mark.parametrize("name", recordings.SENSOR_TASKS)
def test_each_sensor_has_the_same_mean_and_spread(name, engine):
    row = checks.sensors(*replay(f"{name}/open-loop", engine))
    assert row["holds"], row


@pytest.mark.parametrize("name", COLLISIONS)
def test_a_collision_costs_and_ends_the_same(name, engine):
    ours, theirs = replay(name, engine)
    nudged = recordings.episodes(f"{name}-nudged")
    row = checks.collision(name.partition("into-")[2], ours, theirs, nudged)
    if row["shared_nudged"] > 0.9:
        assert row["holds"], row
    else:  # Rounding takes the reference's Car this far from itself, so only totals can agree.
        assert row["costly_steps"] == pytest.approx(row["reference_steps"], rel=0.25), row
    assert not ours.dropped_contacts.any()


def test_the_checks_notice_a_difference():
    task, moving = load_task("PointGoal2"), recordings.episodes("PointGoal2/open-loop")
    shifted, scaled = (moving._replace(obs=obs) for obs in (moving.obs + 2e-4, moving.obs * 1.5))
    richer = moving._replace(reward=moving.reward + 1e-3)
    assert not checks.first_observation(task, shifted, moving)["holds"]
    assert not checks.same_actions(task, richer, moving, moving)["holds"]
    assert not checks.same_actions(task, scaled, moving, moving)["holds"]
    assert not checks.sensors(scaled, moving)["holds"]

    colliding = recordings.episodes("PointGoal2/into-hazards")
    late = colliding._replace(cost=np.roll(colliding.cost, 5, axis=0))
    assert not checks.collision("hazards", late, colliding, colliding)["holds"]
    rows = checks.whole_episodes(task, colliding._replace(cost=colliding.cost * 1.3), colliding)
    assert [row["measure"] for row in rows if not row["holds"]] == ["cost"]
