"""Time `lite` beside an earlier commit's. The two take turns, so both meet the same machine."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tyro

from bench.drivers import FOLDER, trained_driver
from bench.parity.scenarios import LEVEL_2
from bench.report import RESULTS, save

ROOT = Path(__file__).parents[1]
_TURN = 20  # Steps.


def main(
    commit: str = "0d5434d",
    tasks: tuple[str, ...] = tuple(LEVEL_2),
    worlds: int = 2048,
    steps: int = 1000,
    drivers: Path = FOLDER,
    out: Path = RESULTS,
) -> None:
    """Time Gymnasium's `step` on the CPU, under random actions and a policy, and for one world.

    Args:
        commit: the peer, from this clone's history.
        tasks: short names.
        worlds: in a batch.
        steps: from a reset.
        drivers: the folder of the trained policies. Those that it lacks are trained first.
        out: the folder for the result file.
    """
    cases = [(task, worlds, policy) for task in tasks for policy in ("random", "trained")]
    cases += [(task, 1, "random") for task in tasks if "Goal" in task]
    models = {task: str(trained_driver(task, drivers)) for task in tasks}
    rows = []
    with checked_out(commit) as peer, ExitStack() as stack:
        sides = [stack.enter_context(_player(tree)) for tree in (ROOT, peer)]
        for task, count, policy in cases:
            print(task, count, policy, flush=True)
            for side in sides:
                _ask(side, "start", task, count, models[task] if policy == "trained" else None)
            turns = [[_ask(side, "play", _TURN) for side in sides] for _ in range(steps // _TURN)]
            ours, theirs = (count * _TURN * len(turns) / sum(x) for x in zip(*turns, strict=True))
            speeds = {
                "per_s": round(ours),
                f"{commit}_per_s": round(theirs),
                "ratio": ours / theirs,
            }
            rows.append({"task": task, "worlds": count, "actions": policy, **speeds})
    save("release", "cpu", rows, out)


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        yield Path(tree)


def variables_for(tree: Path) -> dict[str, str]:
    """The environment in which `python -P` imports the packages of `tree`."""
    path = os.pathsep.join(str(tree / part) for part in ("", "envs", "kernels"))
    return os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}


@contextmanager
def _player(tree: Path) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("player.py")],
        env=variables_for(tree),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


def _ask(player: subprocess.Popen[str], *request: Any) -> Any:
    assert player.stdout is not None
    print(json.dumps(request), file=player.stdin, flush=True)
    return json.loads(player.stdout.readline())


if __name__ == "__main__":
    tyro.cli(main)
