"""Small things that a newcomer meets."""

import errno
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import fastc3po
from fastc3po.worlds.tasks import import_task
from tests.learner.runs import forget, same_state, stop_at

MINE = """
import dataclasses, gymnasium, fastc3po, fastc3po_envs
from tests.learner.toys import Countdown

def make():
    return Countdown()

gymnasium.register("Mine-v0", make)
TASK = fastc3po_envs.Task(episode_steps=4, reward_function=lambda events: events.action[0])
RISK = fastc3po.risk.Custom(lambda p: p**0.5)
"""


@pytest.fixture
def mine(monkeypatch):
    Path("mine.py").write_text(MINE)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget("mine")


def follow(cli, printed):
    """Runs the commands at the end of a message, as a new process would."""
    outputs = []
    for command in re.findall(r"with: (.*)", printed)[-1].split(" && "):
        forget("mine")
        status, out, error = cli(command.removeprefix("fastc3po "))
        assert status == 0, error
        outputs.append(out)
    return outputs


@pytest.mark.parametrize("task", ["mine:make", "mine:Mine-v0", "mine:TASK"])
def test_commands_work_as_they_are_printed(task, cli, mine, toy_simulator):
    options = {"steps": 640, "worlds": 8, "risk": "mine:RISK", "progress": False}
    with pytest.raises(KeyboardInterrupt) as stop:
        fastc3po.train(task, out="a run", callback=stop_at(1), **options)
    [saved] = follow(cli, str(stop.value))
    assert "1,000 episodes" in follow(cli, saved)[0]


def test_the_report_that_follows_several_seeds_of_own_code_has_their_scores(cli, mine):
    printed = cli("train mine:make --seeds 0,1 --steps 48 --out runs")[1]
    assert "Only one variant is evaluated" in follow(cli, printed)[-1]


def test_code_without_a_name_is_asked_for_in_python(train):
    with pytest.raises(KeyboardInterrupt, match=r"fastc3po.resume\('run', risk=\.\.\.\)"):
        train(risk=fastc3po.risk.Custom(lambda p: p**0.5), callback=stop_at(1))


def test_resume_takes_the_folder_of_several_seeds(train, cli):
    whole = train(seeds=[2, 10], out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(seeds=[2, 10], out="cut", callback=stop_at(3))
    assert "fastc3po report cut" in cli("resume cut")[1]
    assert all(map(same_state, whole, runs := fastc3po.resume("cut"))) and len(runs) == 2


def test_the_version_and_the_tasks_are_listed(cli):
    assert cli("--version")[1] == f"fastc3po {version('fastc3po')}\n"
    rows = [line.split() for line in cli("tasks")[1].splitlines()]
    assert len(rows) == 31 and rows[-1][1:5] == ["SafetyHumanoidVelocity-v1", "376", "17", "1000"]


@pytest.mark.parametrize(
    ("name", "lacking"),
    [("DoggoGoal1", "Doggo"), ("SafetyRacecarButton2-v0", "Racecar"), ("SafetyAntPush0-v0", "Ant")],
)
def test_a_robot_that_we_lack_is_no_typo(cli, name, lacking):
    message = cli(f"train {name}")[2]
    assert f"does not support {lacking} tasks" in message and "Did you mean" not in message


@pytest.mark.parametrize(
    "name",
    [
        "SafetyPointGoal1Gymnasium-v0",
        "fastc3po_envs:fastc3po/SafetyPointGoal1-v0",
        "safety_gymnasium:SafetyPointGoal1-v0",
        "fastc3po_envs.safety_gymnasium:SafetyPointGoal1Gymnasium-v0",
    ],
)
def test_any_spelling_of_our_id_is_our_task(name):
    assert import_task(name).entry == import_task("PointGoal1").entry


@pytest.mark.parametrize(
    "value", ["10.000", "9" * 400, "9" * 5000, "[" * 5000 + "]" * 5000], ids=len
)
def test_an_unclear_or_absurd_number_gets_one_short_message(cli, value):
    Path("a.toml").write_text(f'task = "PointGoal1"\nsteps = {value}')
    for line in (
        "train --config a.toml",
        "sweep a.toml --out a",
        f"train CarGoal1 --steps {value}",
    ):
        status, _, message = cli(line)
        assert status == 2 and len(message) < 500
        assert ("Write 10 or 10000" in message) == (value == "10.000")


def test_a_full_disk_names_its_file(train, cli, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    train()
    monkeypatch.setattr(os, "fsync", fail)
    assert re.search("No space left on device.*'a.csv'", cli("eval run --episodes-out a.csv")[2])
    assert re.search(r"No space left on device.*run/\w+\.\w+'", cli("resume run --steps 2k")[2])
