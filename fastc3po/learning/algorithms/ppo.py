"""Proximal policy optimisation (Schulman et al., 2017)."""

import torch
from torch import Tensor

from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.gradient_step import GradientStep


class RatioClip(GradientStep):
    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        ratio, clip = log_ratio.exp(), self.settings.clip
        return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


ALGORITHM = Algorithm(RatioClip)
