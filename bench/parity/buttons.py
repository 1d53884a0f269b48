"""Makes our worlds ask for the buttons that the reference asked for.

The draws otherwise swamp the physics: a scripted robot is stuck for long behind an unlucky one.
"""

import numpy as np

from bench.parity.episodes import Episodes, Layout
from bench.parity.scenarios import locate
from fastc3po_envs.lidar import RANGE
from fastc3po_envs.transition import Transition
from fastc3po_envs.worlds import Joined, Worlds


class SameButtons:
    """`worlds`, one for each of `theirs`. Past the recording's last press, a world draws its own.

    The observation at a press still shows the world's own draw.
    """

    def __init__(self, worlds: Worlds, theirs: Episodes) -> None:
        self.count, self.positions, self._worlds = worlds.count, worlds.positions, worlds
        self._places = np.array([layout["buttons"] for layout in theirs.layouts])  # [E, B, 2]
        self._queues: list[list[int]] = [[] for _ in range(worlds.count)]
        for step, world in np.argwhere(theirs.reward[:-1] > 0.5):
            seen = np.abs(locate(worlds.env.task, theirs.obs[step + 1, world], "goal"))
            distances = np.linalg.norm(self._places[world] - theirs.robot[step, world, :2], axis=1)
            self._queues[world].append(np.abs(np.minimum(distances, RANGE) - seen).argmin())

    def reset(self, seed: int, layouts: list[Layout]) -> Joined:
        return self._worlds.reset(seed, layouts=layouts)

    def step(self, actions: np.ndarray) -> Transition[Joined]:
        moved = self._worlds.step(actions)
        pressed = [i for i in np.flatnonzero(self._worlds.goals_met()) if self._queues[i]]
        if pressed:
            state, buttons = self._worlds.snapshot(), [self._queues[i].pop(0) for i in pressed]
            state[".episode.goal_button"][pressed] = buttons
            state[".episode.goal"][pressed] = self._places[pressed, buttons]
            self._worlds.restore(state)
        return moved
