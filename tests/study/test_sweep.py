import json
import signal
from pathlib import Path

import pytest
from filelock import FileLock

import fastc3po
from fastc3po.study.sweep.parcels import pack, unpack
from tests.study.sweeps import SMALL, assert_complete, resumed_from, start_sweep, wait_for_training


def test_a_sweep_survives_a_failed_run_and_skips_a_finished_one(cli):
    Path("sweep.toml").write_text(SMALL + 'steps = 300\ninit = ["missing", ""]')
    printed = cli("sweep", "sweep.toml", "--out", "runs", status=1)
    assert "failed: No run at" in printed
    assert "Finished 1 of 2 runs" in printed
    [folder] = Path("runs").glob("CartPole*")
    assert_complete(folder, 300)
    kept = json.loads((folder / "evaluation.json").read_text())
    assert kept["summary"] == fastc3po.Run(folder).evaluate(6).summary

    before = pack(folder)
    Path("sweep.toml").write_text(SMALL + "steps = 300")
    assert "1 finished, 0 to do" in cli("sweep", "sweep.toml", "--out", "runs")
    assert pack(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_saves_its_run_and_then_resumes_it(cli, number):
    Path("sweep.toml").write_text(SMALL + "steps = 6000")
    sweep = start_sweep()
    wait_for_training(sweep)
    sweep.send_signal(number)
    printed, _ = sweep.communicate()  # which also waits for the run's process
    if number == signal.SIGTERM:
        assert sweep.returncode == 143
        assert "The same command continues" in printed
    [folder] = Path("runs").glob("CartPole*")
    stopped = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["step"]

    cli("sweep", "sweep.toml", "--out", "runs")
    assert resumed_from(folder) == [stopped]
    assert_complete(folder, 6000)


def test_a_report_evaluates_when_asked_and_not_twice(cli, without_figures):
    run = fastc3po.train("CartPole-v1", out="run", steps=200, epochs=1, progress=False)
    assert "Not evaluated" in cli("report", "run")
    expected = run.evaluate(5, progress=False).summary["outcome"]["cvar05"]
    assert f"average {expected:.2f}." in cli("report", "run", "--episodes", "5")
    assert "Evaluating" not in cli("report", "run", "--episodes", "5")

    unpack(pack(run.path), Path("copy"))
    fastc3po.resume("copy", steps=600, progress=False)
    assert "Not evaluated" in cli("report", "copy")


def test_two_sweeps_cannot_share_a_folder(cli):
    Path("sweep.toml").write_text(SMALL)
    with FileLock("runs/.sweep.lock"):
        assert "Another sweep" in cli("sweep", "sweep.toml", "--out", "runs", status=2)
