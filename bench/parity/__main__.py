"""Plays every scenario in our simulator, and sets it beside the reference's recording."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro

from bench.parity import checks
from bench.parity.buttons import SameButtons
from bench.parity.episodes import Episodes, play
from bench.parity.record import recorded, recorded_nudged
from bench.parity.scenarios import EPISODES, Scenario, scenarios
from bench.report import RESULTS, save
from fastc3po_envs import make
from fastc3po_envs.catalog import STANDARD_TASKS
from fastc3po_envs.worlds import Worlds


def main(
    engine: str = "mjx",
    tasks: tuple[str, ...] = tuple(STANDARD_TASKS),
    skip: tuple[str, ...] = (),
    out: Path = RESULTS,
) -> None:
    """Measure the physics rows of the parity table. The status is 1 if any does not hold.

    Args:
        engine: mjx or lite.
        tasks: short names, such as CarGoal2.
        skip: kinds of scenario to leave out, such as random, whose recording takes longest.
        out: the folder for the result files.
    """
    tables: dict[str, list[checks.Row]] = {}
    for task in tasks:
        print(task, flush=True)
        worlds = Worlds(make(task, engine), EPISODES)
        for name, scenario in scenarios().items():
            if scenario.task == worlds.env.task and name.partition("/")[2] not in skip:
                theirs = recorded(name, scenario)
                paired = name.endswith("Button2/scripted")
                stage = SameButtons(worlds, theirs) if paired else worlds
                ours = play(stage, theirs.layouts, scenario.policy, scenario.steps)
                for table, row in compare(name, scenario, ours, theirs):
                    tables.setdefault(table, []).append({"scenario": name, **row})
                    if not row["holds"]:
                        print(f"  {name} misses in {table}: {row}", flush=True)
    for table, rows in tables.items():
        rows.sort(key=lambda row: row["scenario"])
        save(f"parity-{table}-{engine}", worlds.device.platform, rows, out)
    sys.exit(not all(row["holds"] for rows in tables.values() for row in rows))


def compare(
    name: str, scenario: Scenario, ours: Episodes, theirs: Episodes
) -> Iterator[tuple[str, Any]]:
    """The rows that a scenario gives, each with the name of its table."""
    task, kind = scenario.task, name.partition("/")[2]
    if kind == "open-loop":
        yield "start", checks.first_observation(task, ours, theirs)
        yield "actions", checks.same_actions(task, ours, theirs, recorded_nudged(name, scenario))
    if kind.startswith("into-"):
        yield (
            "collisions",
            checks.collision(
                kind.removeprefix("into-"), ours, theirs, recorded_nudged(name, scenario)
            ),
        )
    else:
        yield "sensors", checks.sensors(ours, theirs)
    if kind in ("random", "scripted"):
        yield from (("episodes", row) for row in checks.whole_episodes(task, ours, theirs))


if __name__ == "__main__":
    tyro.cli(main)
