"""Sweeps on CartPole, which compiles nothing, and ways to watch them."""

import json
import subprocess
import sys
import time
from pathlib import Path

SMALL = 'task = "CartPole-v1"\nworlds = 4\nepochs = 1\nminibatches = 1\nepisodes = 6\n'


def start_sweep(*options, **popen):
    command = [sys.executable, "-m", "fastc3po", "sweep", "sweep.toml", "--out", "runs", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, **pipes, **popen)


def wait_for_training(sweep):
    """Returns once a run's folder has logged some steps."""
    while not any(log.stat().st_size for log in Path("runs").glob("[!.]*/metrics.jsonl")):
        assert sweep.poll() is None, sweep.stdout.read()
        time.sleep(0.05)


def assert_complete(folder, steps):
    """Every iteration is logged once, and the last policy is evaluated."""
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    summary = json.loads((folder / "evaluation.json").read_text())["summary"]
    assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1))
    assert summary["step"] == rows[-1]["step"] >= steps


def resumed_from(folder):
    return [each["step"] for each in json.loads((folder / "run.json").read_text())["resumed"]]
