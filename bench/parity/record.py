"""Records the reference's side of every scenario, once: `python -m bench.parity.record`."""

import json
from pathlib import Path

from bench.parity.episodes import Episodes, Layout, play
from bench.parity.scenarios import Scenario, scenarios
from fastc3po_envs import Task
from fastc3po_envs.reference import ReferenceWorlds

CACHE = Path(__file__).parents[2] / ".venv-reference" / "recordings"
LAYOUTS = 300


def recorded(name: str, scenario: Scenario) -> Episodes:
    path = CACHE / f"{name}.npz"
    if not path.exists():
        with ReferenceWorlds(scenario.task, scenario.episodes) as worlds:
            layouts = scenario.layouts or worlds.draw_layouts(seed=scenario.steps)
            play(worlds, layouts, scenario.policy, scenario.steps).save(path)
    return Episodes.load(path)


def recorded_nudged(name: str, scenario: Scenario) -> Episodes:
    """The same episodes with the robot turned by 1e-7 radians, for as long as a check looks."""
    steps = 10 if name.endswith("open-loop") else scenario.steps
    layouts = nudged(recorded(name, scenario).layouts, 1e-7)
    return recorded(f"{name}-nudged", scenario._replace(steps=steps, layouts=layouts))


def nudged(layouts: list[Layout], angle: float) -> list[Layout]:
    """With the robot turned by `angle` radians."""
    return [each | {"agent": [*each["agent"][:2], each["agent"][2] + angle]} for each in layouts]


def recorded_layouts(task: Task) -> list[Layout]:
    """Layouts from the reference's sampler, which depends on the robot only through the box."""
    name = task.name if task.goal == "push" else task.name.replace("Car", "Point")
    path = CACHE / f"{name}-layouts.json"
    if not path.exists():
        with ReferenceWorlds(task, 10) as worlds:
            rounds = [worlds.draw_layouts(1, first) for first in range(0, LAYOUTS, 10)]
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps([layout for layouts in rounds for layout in layouts]))
    return json.loads(path.read_text())


def main() -> None:
    for name, scenario in scenarios().items():
        print(name, flush=True)
        recorded(name, scenario)
        recorded_layouts(scenario.task)
        if scenario.steps < scenario.task.episode_steps:
            recorded_nudged(name, scenario)


if __name__ == "__main__":
    main()
