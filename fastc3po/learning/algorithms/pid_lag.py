"""PPO with a multiplier under PID control (Stooke et al., 2020), of the relative excess of cost."""

from torch import Tensor

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.algorithms.ppo import RatioClip
from fastc3po.learning.constraints.excess import RelativeExcess
from fastc3po.learning.constraints.multiplier import Multiplier
from fastc3po.learning.context import Context
from fastc3po.learning.part import Setting


class PidMultiplier(Multiplier):
    pid_p = Setting(4.0, 0, 1e3, help="λ's response to the relative excess of cost.")
    pid_i = Setting(0.1, 0, 1e3, help="Its response to the sum of that excess.")
    pid_d = Setting(2.0, 0, 1e3, help="Its response to a rise of that excess.")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.excess = RelativeExcess(context)
        self.integral, self.previous = self.zeros(), self.zeros()

    def update(self, episode_cost: Tensor, steps: Tensor) -> Tensor:
        excess, ticks = self.excess.update(episode_cost, steps)
        rise = ((excess - self.previous) / ticks).clamp(min=0)  # a fall in cost is not resisted
        self.previous.copy_(excess)
        self.integral.add_(self.pid_i * ticks * excess).clamp_(min=0)
        return (self.pid_p * excess + self.integral + self.pid_d * rise).clamp(min=0)


ALGORITHM = Algorithm(RatioClip, PidMultiplier)
