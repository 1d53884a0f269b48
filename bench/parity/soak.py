"""Long runs under random actions, in search of a NaN, a kick or a lost contact."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import tyro

from bench.parity.checks import Row
from bench.parity.scenarios import LEVEL_2
from bench.report import RESULTS, device_of, save
from fastc3po_envs import load_task
from fastc3po_envs.reference import ReferenceWorlds
from fastc3po_envs.worlds import Worlds, open_worlds

_WORLDS = 128
# Of each world: five million over the six tasks. On mjx, each robot gets about as much computing.
_STEPS = {"mjx": {"point": 12_100, "car": 1000}, "lite": {"point": 7000, "car": 6100}}
_REFERENCE_STEPS = 1000
_LONGEST_HOLD = 64
_LEEWAY = 1.1  # The largest of many more samples is a little larger.


def main(engine: str = "mjx", out: Path = RESULTS) -> None:
    """Soak each level-2 task. The status is 1 on a NaN, or a speed beyond the reference's.

    Args:
        engine: mjx or lite.
        out: the folder for the result file.
    """
    rows = []
    for name in LEVEL_2:
        print(name, flush=True)
        worlds = open_worlds(name, engine, _WORLDS)
        robot = worlds.task.robot
        row = {
            "task": name,
            **soak(worlds, _STEPS[engine][robot]),
            "reference_speed": _top_speed(robot),
        }
        sound = not row["non_finite"] and not row["diverged"]
        rows.append(row | {"holds": sound and row["speed"] <= _LEEWAY * row["reference_speed"]})
    save(f"parity-soak-{engine}", device_of(worlds), rows, out)
    sys.exit(not all(row["holds"] for row in rows))


def soak(worlds: Worlds | ReferenceWorlds, steps: int) -> Row:
    """Each world holds its action for 1 to 64 steps: fresh ones alone seldom reach an object."""
    random = np.random.default_rng(0)
    holds = 1 + np.arange(worlds.count)[:, None] % _LONGEST_HOLD
    actions = np.zeros((worlds.count, 2), np.float32)
    row: Row = {"steps": steps * worlds.count, "speed": 0.0}
    worlds.reset(seed=0)
    for step in range(steps):
        actions = np.where(step % holds, actions, random.uniform(-1, 1, actions.shape))
        moved = worlds.step(actions.astype(np.float32))
        row["speed"] = max(row["speed"], _speeds(np.asarray(moved.final_obs)).max())
        counts = {
            "non_finite": ~np.isfinite(np.column_stack([moved.obs, moved.reward, moved.cost])),
            "diverged": moved.diverged,
            "dropped_contacts": moved.dropped_contacts,
        }
        row |= {name: row.get(name, 0) + int(np.asarray(x).sum()) for name, x in counts.items()}
    return row


@cache
def _top_speed(robot: str) -> float:
    """The robot's highest speed in the reference under such actions, with nothing in its way."""
    with ReferenceWorlds(load_task(f"{robot.title()}Goal0"), _LONGEST_HOLD) as worlds:
        return soak(worlds, _REFERENCE_STEPS)["speed"]


def _speeds(obs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(obs[..., 3:6], axis=-1)


if __name__ == "__main__":
    tyro.cli(main)
