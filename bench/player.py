"""One side of `bench.release`. It runs on either commit, so it uses only what both have."""

import json
import sys
import time

import gymnasium
import numpy as np

from bench.parity.scenarios import scripted
from bench.tasks import navigation_task


class Player:
    def start(self, name: str, count: int, policy: str) -> None:
        """Compile, and reset."""
        self._task, self._scripted = navigation_task(name), policy == "scripted"
        name = f"fastc3po/{self._task.name}"
        self._env: gymnasium.Env | gymnasium.vector.VectorEnv = (
            gymnasium.make(name, engine="lite")
            if count == 1
            else gymnasium.make_vec(name, count, engine="lite")
        )
        self._env.reset(seed=0)
        self._env.step(self._env.action_space.sample())
        self._obs, self._random = self._env.reset(seed=1)[0], np.random.default_rng(0)

    def play(self, steps: int) -> float:
        """The seconds spent in `step`."""
        seconds = 0.0
        for _ in range(steps):
            if self._scripted:
                actions = scripted(self._task, 0, self._obs)
            else:
                actions = self._random.uniform(-1, 1, self._env.action_space.shape)
            began = time.perf_counter()
            self._obs = self._env.step(actions.astype(np.float32))[0]
            seconds += time.perf_counter() - began
        return seconds


if __name__ == "__main__":
    player = Player()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(player, method)(*arguments)), flush=True)
