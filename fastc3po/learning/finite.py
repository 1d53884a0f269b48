"""Finds where non-finite numbers began, without waiting for the device."""

import torch
from torch import Tensor

from fastc3po.distributed import ProcessGroup
from fastc3po.learning.context import Figures


def count_non_finite(stages: dict[str, Tensor], advice: str, group: ProcessGroup) -> Figures:
    """For each stage, under the message that blames it: the processes in which it is broken."""
    # A NaN or an infinity shows in the two ends, which are much quicker to find.
    ends = torch.stack([torch.stack(tuple(each.aminmax())).double() for each in stages.values()])
    counts = group.add((~ends.isfinite().all(1)).int())
    return {f"{name}. {advice}": count for name, count in zip(stages, counts, strict=True)}
