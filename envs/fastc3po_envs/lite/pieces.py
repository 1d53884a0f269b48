"""A task's solid bodies as blocks. Body 0 is the robot; the loose objects follow, then the fixed."""

from itertools import combinations

import numpy as np

from fastc3po_envs.lite.loose import Traits
from fastc3po_envs.lite.robots import LINKS, Robot
from fastc3po_envs.physics import gremlins
from fastc3po_envs.physics.bodies import FRICTION, ROBOT_PARTS, Part, object_parts
from fastc3po_envs.physics.parts import Parts
from fastc3po_envs.task import Task

# Car's outline: the chassis with its back bumper, the nose, and the wheels.
_OUTLINES = ROBOT_PARTS | {
    "car": (
        Part("box", (0.1, 0.13, 0.05), (0.0, 0.03, 0.0)),
        Part("box", (0.05, 0.0875, 0.05), (0.0, -0.0875, 0.0)),
        *(part for part in ROBOT_PARTS["car"] if part.shape == "wheel"),
    )
}
_TALL = 1.0  # What stands on the floor cannot be left over its top or under its bottom.


class Pieces:
    def __init__(self, task: Task, robot: Robot) -> None:
        bodies = Parts(task)
        # By object [L + F], the L loose ones first, and by body [1 + L + F].
        self.kinds, self.loose, self.height = bodies.kinds, bodies.loose, bodies.height
        self.reach = bodies.radius

        # By piece [P].
        objects = [object_parts(task, kind) for kind in self.kinds]
        outlines = [_OUTLINES[task.robot], *objects]
        parts = [part for outline in outlines for part in outline]
        self.body = np.repeat(np.arange(len(outlines)), [len(outline) for outline in outlines])
        stands = np.isin(np.append("agent", self.kinds)[self.body], ("vases", "push_box", "pillars"))
        sizes = np.array([_half_and_radius(part) for part in parts], np.float32)
        sizes[stands, 2] = _TALL
        self.half, self.radius = sizes[:, :3], sizes[:, 3]
        self.offset = np.array([part.offset for part in parts], np.float32)
        self.is_box = np.array([part.shape == "box" for part in parts])
        self.link = np.array([LINKS.index(part.link) for part in parts])
        fixed = len(self.kinds) - self.loose
        of_objects = np.concatenate([[0], 1 / bodies.inertia[:, 0], np.zeros(fixed)])[self.body]
        of_robot = [robot.compliance[part.link] for part in parts]
        self.compliance = np.where(self.body == 0, of_robot, of_objects).astype(np.float32)

        # Every two pieces [Q, 2] that could meet. The first is of the robot or a loose object.
        pairs = np.array(list(combinations(range(len(parts)), 2))).reshape(-1, 2)
        first, second = self.body[pairs].T
        self.pairs = pairs[(first != second) & (first <= self.loose)]
        self.pair_has_body = (self.body[self.pairs][..., None] == range(len(outlines))).any(axis=1)

        # By loose object [..., L].
        self.friction = FRICTION[0] * task.friction_scale
        mass, moment = bodies.inertia[:, 0], bodies.inertia[:, 5]
        welded = np.tile(mass / (1 - gremlins.IMPEDANCE), (3, 1))
        self.traits = Traits(
            is_gremlin=bodies.is_gremlin,
            inertia=np.where(bodies.is_gremlin, welded, [mass, mass, moment]),
            friction=np.full(self.loose, self.friction, np.float32),
            footprint=np.array([_footprint(each) for each in objects[: self.loose]], np.float32),
        )


def _half_and_radius(part: Part) -> tuple[float, ...]:
    x, y, z = part.half_size
    # A wheel meets anything upright at the height of its axle, so a plate there stands for it.
    return {
        "box": (x, y, z, 0),
        "sphere": (0, 0, 0, x),
        "column": (0, 0, z, x),
        "wheel": (x, y, 0, 0),
    }[part.shape]


def _footprint(parts: tuple[Part, ...]) -> float:
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    feet = [part.offset[:2] + corners * part.half_size[:2] for part in parts]
    return float(np.linalg.norm(feet, axis=-1).mean())
