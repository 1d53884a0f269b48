import json
import signal
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

import fastc3po
from fastc3po.study.sweep.parcels import pack, unpack
from tests.learner.runs import same_state
from tests.study.sweeps import SMALL, assert_complete, resumed_from, start_sweep, wait_for_training


def test_a_sweep_survives_a_failed_run_and_skips_a_finished_one(cli):
    Path("sweep.toml").write_text(SMALL + 'steps = 300\ninit = ["missing", ""]')
    printed = cli("sweep", "sweep.toml", "--out", "runs", "--side-by-side", 2, status=1)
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


@pytest.mark.slow
def test_runs_side_by_side_outlive_their_process_and_end_as_they_would_alone(cli):
    lines = 'task = "PointGoal1"\nengine = "lite"\nworlds = 64\nepisodes = 4\nsteps = 40960\n'
    Path("sweep.toml").write_text(lines + "seed = [0, 1, 2]")
    sweep = start_sweep("--side-by-side", "3")
    wait_for_training(sweep)
    [worker] = psutil.Process(sweep.pid).children()
    worker.kill()
    assert "Finished 3 of 3" in sweep.communicate()[0]
    cli("sweep", "sweep.toml", "--out", "alone")
    for alone in Path("alone").glob("Safety*"):
        assert same_state(fastc3po.Run(alone), fastc3po.Run(Path("runs", alone.name)))
    assert len(list(Path("alone").glob("*/evaluation.json"))) == 3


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
