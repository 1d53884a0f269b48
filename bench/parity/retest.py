"""Repeats a whole-episode scenario on other layouts: of 68 means, a few miss by chance."""

from pathlib import Path

import tyro

from bench.parity.checks import whole_episodes
from bench.parity.episodes import play
from bench.parity.scenarios import scenarios
from bench.report import RESULTS, save
from fastc3po_envs import make
from fastc3po_envs.reference import ReferenceWorlds
from fastc3po_envs.worlds import Worlds


def main(
    name: str = "CarPush2/scripted", engine: str = "lite", episodes: int = 96, out: Path = RESULTS
) -> None:
    """Play both simulators from layouts that the parity table does not use.

    Args:
        name: of the scenario, as in the result files.
        engine: mjx or lite.
        episodes: in each simulator.
        out: the folder for the result file.
    """
    scenario = scenarios()[name]
    with ReferenceWorlds(scenario.task, episodes) as reference:
        layouts = reference.draw_layouts(scenario.steps, first_world=scenario.episodes)
        theirs, ours = (
            play(worlds, layouts, scenario.policy, scenario.steps)
            for worlds in (reference, Worlds(make(scenario.task, engine), episodes))
        )
    facts = {"scenario": name, "episodes": episodes}
    rows = [facts | row for row in whole_episodes(scenario.task, ours, theirs)]
    save(f"parity-retest-{engine}", "cpu", rows, out)


if __name__ == "__main__":
    tyro.cli(main)
