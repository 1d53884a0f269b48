"""Finds where non-finite numbers began."""

import torch
from torch import Tensor

from fastc3po.distributed import ProcessGroup


class NonFiniteError(ArithmeticError):
    """The message names the stage, and what to try."""


def require_finite(stages: dict[str, Tensor], group: ProcessGroup, advice: str) -> None:
    """Blame the first of `stages` that is not finite in some process. Reads the device once."""
    # A NaN or an infinity shows in the two ends, which are much quicker to find.
    broken = torch.stack(
        [~torch.stack(each.aminmax()).isfinite().all() for each in stages.values()]
    )
    for name, count in zip(stages, group.add(broken.int()).tolist(), strict=True):
        if count:
            raise NonFiniteError(f"{name}. {advice}")
