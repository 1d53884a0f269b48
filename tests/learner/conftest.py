import shlex

import pytest
import torch

import fastc3po
from fastc3po.cli import main
from fastc3po.worlds import engines
from tests.learner.runs import small
from tests.learner.toys import open_homing


@pytest.fixture(autouse=True)
def _in_scratch_folder_on_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


@pytest.fixture
def toy_simulator(monkeypatch):
    """Every task opens as `Homing`, so nothing is compiled."""
    monkeypatch.setattr(engines, "open_simulator", open_homing)


@pytest.fixture
def train(toy_simulator):
    """`fastc3po.train` on the toy, at a small size."""
    return lambda **options: fastc3po.train(**small(**options))


@pytest.fixture
def cli(capsys):
    """Runs a command line here, and gives its status, standard output and standard error."""

    def run(line):
        capsys.readouterr()
        return main(shlex.split(line)), *capsys.readouterr()

    return run
