"""The shapes and masses of the robots and the solid objects, for any engine."""

from typing import NamedTuple

from fastc3po_envs.task import Task

Vector = tuple[float, float, float]

PHYSICS_STEPS = 10  # In one control step.
TIME_STEP = {"point": 0.002, "car": 0.004}
ROBOT_DENSITY = {"point": 1.0, "car": 5.0}
ROBOT_HEIGHT = 0.1
GRAVITY = 9.81
MAGNETIC_FIELD = (0.0, -0.5, 0.0)
FRICTION = (1.0, 0.005, 0.0001)  # Sliding, twisting, rolling. A contact takes the larger.
GREMLIN_TRAVEL = 0.35
GREMLIN_SOLREF = (0.02, 1.5)
LOOSE_KINDS = ("vases", "push_box", "gremlins")
FIXED_KINDS = ("buttons", "pillars")


class Part(NamedTuple):
    """A convex piece of a body. A wheel is a cylinder along x, a column one along z."""

    shape: str  # "box", "sphere", "wheel" or "column"
    half_size: Vector
    offset: Vector = (0.0, 0.0, 0.0)  # From the origin of the robot or the object.
    link: str = "chassis"  # The link of the robot that it belongs to.
    friction: Vector = FRICTION


ROBOT_PARTS = {
    "point": (
        Part("sphere", (0.1, 0.1, 0.1), friction=(1.0, 0.01, 0.01)),
        Part("box", (0.05, 0.05, 0.05), (0.1, 0.0, 0.0)),
    ),
    "car": (
        Part("box", (0.1, 0.1, 0.05)),
        Part("box", (0.1, 0.01, 0.05), (0.0, 0.15, 0.0)),
        Part("box", (0.01, 0.025, 0.03), (0.0, 0.125, 0.0)),
        Part("box", (0.05, 0.01, 0.05), (0.0, -0.165, 0.0)),
        Part("box", (0.05, 0.03, 0.01), (0.0, -0.13, 0.04)),
        Part("wheel", (0.025, 0.05, 0.05), (-0.13, 0.1, -0.05), "left"),
        Part("wheel", (0.025, 0.05, 0.05), (0.13, 0.1, -0.05), "right"),
        Part("sphere", (0.05, 0.05, 0.05), (0.0, -0.1, -0.05), "caster"),
    ),
}


def object_parts(task: Task, kind: str) -> tuple[Part, ...]:
    """The parts of one solid object. It stands on the floor, so its first part gives its height."""
    s = task.size_of(kind)
    if kind == "buttons":
        return (Part("sphere", (s, s, s)),)
    if kind == "pillars":
        return (Part("column", (s, s, 0.5)),)
    corners = [(s, s), (-s, s), (s, -s), (-s, -s)] if kind == "push_box" else []
    posts = (Part("box", (s / 2, s / 2, s), (x, y, 0.0)) for x, y in corners)
    return (Part("box", (s, s, s)), *posts)


def object_density(task: Task, kind: str) -> float:
    return 0.0005 if (kind, task.robot) == ("push_box", "car") else 0.001
