"""Saves a part's `torch.optim` optimisers, whose tensors exist only after their first step."""

import torch
from torch import Tensor

from fastc3po.errors import InputError
from fastc3po.state import State, nest, section

_UNSAVED = (torch.optim.LBFGS, torch.optim.SparseAdam)  # They keep lists and Python numbers.


def optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    if isinstance(optimiser, _UNSAVED):
        raise InputError(f"A checkpoint cannot hold {type(optimiser).__name__}. Try Adam.")
    stored = optimiser.state_dict()
    moments = {str(index): each for index, each in stored["state"].items()}
    # A method may lower its rates as it goes.
    rates = [float(group["lr"]) for group in stored["param_groups"]]
    state = nest(rates=torch.tensor(rates, dtype=torch.float64), **moments)
    for key, value in state.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{type(optimiser).__name__} keeps {key} outside a tensor. Try Adam.")
    return state


def restore_optimiser(optimiser: torch.optim.Optimizer, state: State) -> None:
    groups = optimiser.state_dict()["param_groups"]
    for group, rate in zip(groups, state["rates"].tolist(), strict=True):
        group["lr"] = rate
    indices = [index for group in groups for index in group["params"]]
    moments = {index: found for index in indices if (found := section(state, str(index)))}
    optimiser.load_state_dict({"state": moments, "param_groups": groups})
