"""Time `fastc3po train` as a whole command, beside an earlier commit's, and score both policies.

The two take turns of a few seconds, each stopped in the other's, so both meet the same machine.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import tyro

from bench.release import ROOT, checked_out, variables_for
from bench.report import RESULTS, save

_TURNS = (2.0, 6.0)  # Seconds, ours and the peer's, so that both end at about the same time.


def main(
    commit: str = "0d5434d",
    tasks: tuple[str, ...] = ("PointButton2",),
    cost_limit: float | None = None,
    steps: str = "10M",
    seeds: tuple[int, ...] = (3, 4, 5),
    pairs: int = 1,
    keep: Path | None = None,
    out: Path = RESULTS,
) -> None:
    """Train with the defaults on a CPU, with warm caches. The peer is told to use lite.

    Args:
        commit: the peer, from this clone's history.
        tasks: short names.
        cost_limit: for our runs alone.
        steps: of each run.
        seeds: of our runs. The peer runs the first `pairs` of them.
        pairs: how many seeds the peer runs too.
        keep: a new folder for the runs. By default they are deleted.
        out: the folder for the result file.
    """
    rows = []
    with checked_out(commit) as peer, tempfile.TemporaryDirectory() as scratch:
        trees, runs = {"ours": ROOT, commit: peer}, keep or Path(scratch)
        train, limit = ("train", "--device", "cpu"), ("--cost-limit", cost_limit)
        flags = {"ours": () if cost_limit is None else limit, commit: ("--engine", "lite")}
        for name, tree in trees.items():
            warm_up = ("--compile", "on", "--steps", 1, "--out", runs / name)
            _start(tree, *train, tasks[0], *flags[name], *warm_up).communicate()
        for task, seed in product(tasks, seeds):
            sides = trees if seed in seeds[:pairs] else {"ours": ROOT}
            folders = {name: runs / f"{name}-{task}-seed{seed}" for name in sides}
            run = (*train, task, "--steps", steps, "--seed", seed)
            commands = [(tree, *run, *flags[x], "--out", folders[x]) for x, tree in sides.items()]
            for (name, folder), usage in zip(folders.items(), _in_turns(commands), strict=True):
                with _start(ROOT, "eval", folder, "--json", "--device", "cpu") as evaluation:
                    summary = json.loads(evaluation.communicate()[0])
                outcome, jumps = summary["outcome"], summary["action_jumps"]
                scores = {"outcome": outcome["mean"], "outcome_q05": outcome["q05"], "jumps": jumps}
                rows.append({"task": task, "seed": seed, "commit": name, **usage, **scores})
            save(f"command-{steps}" + "-limit" * (cost_limit is not None), "cpu", rows, out)


def _start(tree: Path, *arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "fastc3po", *map(str, arguments)]
    return subprocess.Popen(command, env=variables_for(tree), stdout=subprocess.PIPE)


def _in_turns(commands: list[tuple]) -> list[dict[str, float]]:
    """The seconds for which each ran, and its peak memory."""
    usages = [{"seconds": 0.0} for _ in commands]
    with ExitStack() as stack:
        running = {}
        for index, command in enumerate(commands):
            running[index] = stack.enter_context(_start(*command))
            running[index].send_signal(signal.SIGSTOP)
            stack.callback(running[index].kill)
        while running:
            for index, process in list(running.items()):
                began = time.perf_counter()
                os.kill(process.pid, signal.SIGCONT)
                while time.perf_counter() - began < _TURNS[index]:
                    time.sleep(0.1)
                    ended, status, usage = os.wait4(process.pid, os.WNOHANG)
                    if ended:
                        if status:
                            raise SystemExit(f"{process.args!r} failed.")
                        usages[index]["peak_mb"] = usage.ru_maxrss // 1024
                        del running[index]
                        break
                else:
                    os.kill(process.pid, signal.SIGSTOP)
                usages[index]["seconds"] += time.perf_counter() - began
    return usages


if __name__ == "__main__":
    tyro.cli(main)
