"""C3PO's and PPO's policy step. The KL, once an epoch, is all that is read back to the host."""

import math

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.learning.batch import Batch
from fastc3po.learning.optimiser import Optimiser


def log_clip(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The paper's equation 14, less its constant A log π_old. All [m].

    It clips the log-probability, so its gradient is A ∇log π, without PPO's ratio.
    """
    clipped = log_ratio.clamp(math.log1p(-clip), math.log1p(clip))
    return torch.minimum(log_ratio * advantages, clipped * advantages)


def ratio_clip(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective. All [m]."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def clipped_step(
    batch: Batch, optimiser: Optimiser, settings: Settings, generator: torch.Generator
) -> dict[str, float]:
    """Raise the objective, until the epochs are spent or the KL passes its limit."""
    objective = ratio_clip if settings.algorithm.step == "ratio_clip" else log_clip
    # Below the ladder's top there is one step, from the ratio 1, which no clip touches.
    most, minibatches = (
        (settings.epochs, settings.minibatches) if settings.ladder == "tr" else (1, 1)
    )

    def losses(indices: Tensor) -> Tensor:
        return -objective(batch.log_ratio(indices), batch.advantages[indices], settings.clip)

    epochs, kl = 0, 0.0
    while epochs < most and kl < settings.kl_stop:
        optimiser.epoch(losses, batch.rows, minibatches, generator)
        epochs += 1
        with torch.no_grad():
            kl = batch.rows.mean(batch.kl()).item()
    return {"kl": kl, "policy_epochs": epochs}
