"""A task's solid bodies, with each part as a block."""

import numpy as np

from fastc3po_envs.lite.loose import Traits
from fastc3po_envs.lite.robots import LINKS, Robot
from fastc3po_envs.physics.bodies import FRICTION, ROBOT_PARTS, Part
from fastc3po_envs.physics.gremlins import IMPEDANCE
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
_UNTURNABLE = 1.0  # A gremlin's moment of inertia, in kg m².


class Pieces(Parts):
    def __init__(self, task: Task, robot: Robot) -> None:
        super().__init__(task, _OUTLINES[task.robot])
        self.sliding_friction = FRICTION[0] * task.friction_scale

        # By part [P, ...].
        sizes = np.array([_half_and_rounding(part) for part in self.each], np.float32)
        self.half, self.rounding = sizes[:, :3], sizes[:, 3]
        self.offset = np.asarray(self.shapes.centre)
        self.shape = np.array([part.shape for part in self.each])
        self.link = np.array([LINKS.index(part.link) for part in self.each])
        mass = self.inertia[:, 0]
        by_body = np.concatenate([[0], 1 / mass, np.zeros(len(self.kinds) - self.loose)])
        by_link = [robot.compliance[part.link] for part in self.each]
        self.compliance = np.where(self.body == 0, by_link, by_body[self.body])

        # By loose object [..., L].
        self.rates = 3 if self.is_gremlin.all() else 6
        welded = np.repeat([mass / (1 - IMPEDANCE), np.full_like(mass, _UNTURNABLE)], 3, axis=0)
        stands = np.array([self._stand(index) for index in range(self.loose)], np.float32)
        stands = stands.reshape(-1, 2, 4)[:, : 2 if "push_box" in self.rows else 1].T
        self.traits = Traits(
            is_gremlin=self.is_gremlin,
            inertia=np.where(self.is_gremlin, welded, self.inertia.T)[: self.rates],
            half=stands[:3],
            footing=mass * stands[3],
        )

    def _stand(self, index: int) -> list[list[float]]:
        """Two boxes about a loose object: their half sizes, and the contacts at each corner.

        The push box stands on 20 corners. The 16 inner ones are, in the root mean square, within
        4% as far out as those of its cube, and so resist its turning about as much.
        """
        cube, *posts = (np.abs(self.offset) + self.half)[self.body == 1 + index]
        return [[*np.max([cube, *posts], axis=0), 1], [*cube, len(posts)]]


def _half_and_rounding(part: Part) -> tuple[float, ...]:
    x, y, z = part.half_size
    # A wheel meets anything upright at the height of its axle, so a plate there stands for it.
    return {"box": (x, y, z, 0), "wheel": (x, y, 0, 0)}.get(part.shape, (0, 0, 0, x))
