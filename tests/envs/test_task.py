import subprocess
import sys

import pytest

from fastc3po_envs import Objects, Task, TaskError, load_task, make
from fastc3po_envs.catalog import STANDARD_TASKS
from fastc3po_envs.reference import ReferenceWorlds

FILE = """\
# Wet and dear.
base = "CarGoal1"
friction_scale = 0.5
episode_steps = 500
cost = "sum"

[hazards]
count = 12
cost = 2.5
"""
WET = Task(
    name="wet",
    robot="car",
    arena=1.5,
    friction_scale=0.5,
    episode_steps=500,
    cost="sum",
    hazards=Objects(12, cost=2.5),
    vases=Objects(1, cost=0),
)


@pytest.mark.parametrize(
    "name", ["carpush1", "SafetyCarPush1-v0", "SAFEXP-CarPush1-V0", "fastc3po/SafetyCarPush1-v0"]
)
def test_every_form_of_a_name(name):
    assert load_task(name) is STANDARD_TASKS["CarPush1"]


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(TaskError, match="Did you mean PointButton2"):
        load_task("PointButon2")
    with pytest.raises(TaskError, match=r"Unknown engine 'mjz'\. Did you mean mjx"):
        make("PointGoal0", engine="mjz")


def test_observation_sizes_are_the_references():
    point = [28, 60, 60, 44, 76, 76, 44, 76, 76]
    sizes = [task.observation_size for task in STANDARD_TASKS.values()]
    assert sizes == point + [size + 12 for size in point]


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.upper().replace("500", "5e2").rstrip(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "wet.toml").write_bytes(text.encode())
    assert load_task(tmp_path / "wet.toml") == WET


def test_a_task_survives_being_written_out():
    assert Task.from_dict(WET.to_dict()).to_dict() == WET.to_dict()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[hazard]\ncount = 3", "Unknown key 'hazard'. Did you mean hazards"),
        (b"[vases]\ncuont = 3", "Unknown key 'vases.cuont'. Did you mean count"),
        (
            b"hazards.count = 1\n# vases = 2\n[vases]\ncount = 65",
            "line 4: vases.count must be a number from 0 to 64",
        ),
        (b"[vases]\ncount = 1.5", "vases.count must be a whole number"),
        (b"# to do", "empty"),
        (b'\nBase = "PointGoal3"', "line 2: Unknown task"),
        (b"vases = 3", "vases must be a table"),
        (b"arena = nan", "arena must be a number"),
        (b"arena = 2\nArena = 3", "arena is given twice"),
        (b'goal = "button"', "needs buttons.count"),
        (b'robot = "ant"', "line 1: Unknown robot 'ant'"),
        (b"arena = 2\nrobot = car", "line 2"),
        ("arena = 2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_bytes(text)
    with pytest.raises(TaskError, match=f"bad.toml.*{cause}"):
        load_task(tmp_path / "bad.toml")


def test_a_missing_reference_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTC3PO_REFERENCE_PYTHON", str(tmp_path / "python"))
    with pytest.raises(TaskError, match="make reference"):
        ReferenceWorlds(load_task("PointGoal0"), 1)


def test_the_import_registers_the_ids_without_jax():
    code = (
        "import sys, gymnasium, fastc3po_envs; gymnasium.spec('fastc3po/SafetyCarPush2-v0');"
        "assert not {'jax', 'torch'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
