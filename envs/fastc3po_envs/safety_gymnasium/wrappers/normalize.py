"""Running normalisation of observations, reward and cost."""

from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from fastc3po_envs.safety_gymnasium.wrappers.base import Step, Wrapper


class SafeNormalizeObservation(Wrapper):
    """To mean 0 and variance 1, over all observations so far."""

    def __init__(self, env: Any, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        self.obs_rms, self.epsilon = RunningMeanStd(shape=env.observation_space.shape[-1:]), epsilon

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        return self.normalize(obs), info

    def step(self, action: Any) -> Step:
        step: Step = self.env.step(action)
        obs, info = self.normalize(step[0]), step[5]
        if (final := info.get("final_observation")) is not None:
            if "_final_observation" in info:
                rows = (row if row is None else self.normalize(row) for row in final)
                normalised = np.fromiter(rows, object)
            else:
                normalised = self.normalize(final)
            info = info | {"original_final_observation": final, "final_observation": normalised}
        return obs, *step[1:5], info

    def normalize(self, obs: np.ndarray) -> np.ndarray:
        """Also counts `obs` [D] or [N, D]."""
        self.obs_rms.update(np.atleast_2d(obs))
        return (obs - self.obs_rms.mean) / np.sqrt(self.obs_rms.var + self.epsilon)


class _NormalizeSignal(Wrapper):
    """Divides one of a step's values by the spread of its discounted sum so far."""

    _index: int

    def __init__(self, env: Any, gamma: float = 0.99, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        self.return_rms, self.gamma, self.epsilon = RunningMeanStd(), gamma, epsilon
        self.returns = np.zeros(self.num_envs)

    def step(self, action: Any) -> Step:
        step: Step = list(self.env.step(action))
        self.returns = self.gamma * self.returns * np.logical_not(step[3]) + step[self._index]
        step[self._index] = self.normalize(step[self._index])
        return tuple(step)

    def normalize(self, values: Any) -> Any:
        """Also counts the present `returns`."""
        self.return_rms.update(self.returns)
        return values / np.sqrt(self.return_rms.var + self.epsilon)


class SafeNormalizeReward(_NormalizeSignal):
    _index = 1


class SafeNormalizeCost(_NormalizeSignal):
    _index = 2
