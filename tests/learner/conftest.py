import dataclasses
from contextlib import nullcontext

import pytest
import torch

import fastc3po
from fastc3po import engines
from fastc3po_envs import load_task
from tests.learner.toys import Homing


@pytest.fixture(autouse=True)
def _in_scratch_folder_on_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


@pytest.fixture
def toy_simulator(monkeypatch):
    """Every task opens as `Homing`, so nothing is compiled."""
    monkeypatch.setattr(
        engines,
        "open_simulator",
        lambda task, engine, count, device, *_: nullcontext(Homing(task, count, device)),
    )


@pytest.fixture
def short_task():
    return dataclasses.replace(load_task("PointGoal1"), episode_steps=20)


@pytest.fixture
def train(toy_simulator, short_task):
    """`fastc3po.train` on the toy, at a small size."""
    small = {"task": short_task, "out": "run", "steps": 1280, "worlds": 16, "window": 8}
    small |= {"hidden": (16,), "minibatches": 2, "device": "cpu", "progress": False}
    return lambda **options: fastc3po.train(**small | options)
