"""One side of `bench.release`. It runs on either commit, so it uses only what both have."""

import json
import sys
import time

import gymnasium
import numpy as np
import onnxruntime

from fastc3po_envs import load_task


class Player:
    def start(self, name: str, count: int, driver: str | None) -> None:
        """Compile, and reset. Without the ONNX model `driver`, actions are random."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Others would go on spinning through the step.
        self._driver = onnxruntime.InferenceSession(driver, options) if driver else None
        name = f"fastc3po/{load_task(name).name}"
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
            if self._driver:
                actions = self._driver.run(None, {"obs": self._obs})[0]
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
