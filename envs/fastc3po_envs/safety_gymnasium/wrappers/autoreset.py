"""One world that resets itself."""

from copy import deepcopy
from typing import Any

from fastc3po_envs.safety_gymnasium.wrappers.base import Step, Wrapper


class SafeAutoResetWrapper(Wrapper):
    """An episode's last step gives the next one's first observation, and its own in `info`."""

    def step(self, action: Any) -> Step:
        step: Step = self.env.step(action)
        if not (step[3] or step[4]):
            return step
        step = deepcopy(step)  # The reset may write to the same arrays.
        obs, info = self.env.reset()
        return obs, *step[1:5], info | {"final_observation": step[0], "final_info": step[5]}
