"""Brings a checkpoint of an earlier format up to today's."""

import torch

from fastc3po.config.settings import Settings
from fastc3po.learning.schedule import share_remaining
from fastc3po.state import State, section


def migrated(saved: State, settings: Settings, fresh: State) -> State:
    """`settings` are the stored ones, and `fresh` is the state of an agent that has not learnt."""
    # Before format 3, the schedule followed the stored total, and no lengths were remembered.
    left = share_remaining(settings, int(saved["step"]))
    added = {"schedule_left": torch.tensor(left, dtype=torch.float64)}
    for key, tensor in fresh.items():
        part = key.partition(".")[0]
        # Format 1 may leave out an optimiser that has taken no step.
        is_unused = part.endswith("_optimiser") and not section(saved, part)
        if is_unused or key.startswith("shaping.lengths."):
            added[key] = tensor
    return added | saved
