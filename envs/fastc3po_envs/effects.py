"""Refuses a navigation task with a key that would do nothing, or that no robot could obey."""

from collections.abc import Iterator
from typing import Any

from fastc3po_envs.checks import TaskError
from fastc3po_envs.layout import OBJECT_KINDS, keep_out


def require_effects(task: Any) -> None:
    for key, message in _faults(task):
        raise TaskError(f"{key} {message}", key)


def _faults(task: Any) -> Iterator[tuple[str, str]]:
    for kind in (*OBJECT_KINDS, "walls"):
        objects = getattr(task, kind)
        if objects.count and objects.cost not in (0, 1) and task.cost != "sum":
            yield f"{kind}.cost", 'does nothing while a step costs 0 or 1. Add cost = "sum".'
    if not (task.cost_sources or task.cost_function):
        if task.terminate_on_cost:
            yield "terminate_on_cost", "does nothing, since nothing in this task costs."
        if task.cost == "sum":
            yield "cost", "does nothing, since nothing in this task costs."
    # A written task spells out its robot's standard box.
    if task.goal != "push" and task.box_size not in (None, *task.standard_boxes.values()):
        yield "box_size", 'does nothing without goal = "push".'
    if task.goal == "button" and task.goal_size != type(task).goal_size:
        yield "goal_size", "does nothing in Button, whose goal is a button. Set buttons.size."
    if task.layout and task.layouts and task.layout_share == 1:
        yield "layout", "does nothing where every episode starts from one of layouts."

    is_drawn = "agent" not in dict(task.layout) and not (task.layouts and task.layout_share == 1)
    reach = task.arena - keep_out(task, "agent")
    if task.walls.count and is_drawn and reach > task.size_of("walls") + 1e-9:
        yield (
            "walls.size",
            (
                f"is {task.size_of('walls'):g}, so robots would start beyond a wall. Make it "
                f"at least {reach:g}, or shrink arena."
            ),
        )
