"""Minibatch gradient steps, with nothing read back to the host between them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fastc3po.learning.rows import Rows
from fastc3po.state import State, nest


class Optimiser:
    """Adam on one network, with gradients summed over the group."""

    def __init__(self, network: nn.Module, max_grad_norm: float) -> None:
        self._parameters = list(network.parameters())
        self._sizes = [parameter.numel() for parameter in self._parameters]
        self._adam = torch.optim.Adam(self._parameters, fused=True)
        self._max_grad_norm = max_grad_norm

    def set_rate(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate

    @torch.enable_grad()
    def epoch(
        self,
        losses: Callable[[Tensor], Tensor],
        rows: Rows,
        minibatches: int,
        generator: torch.Generator,
    ) -> Tensor:
        """One shuffled pass. `losses` maps row indices [m] to [m]. Gives the mean loss, []."""
        means = []
        for indices, size in rows.shuffle(minibatches, generator):
            mean = losses(indices).sum() / size
            gradients = torch.autograd.grad(mean, self._parameters)
            whole = rows.group.add(torch.cat([each.flatten() for each in gradients]))
            whole *= (self._max_grad_norm / (whole.norm() + 1e-6)).clamp_(max=1)
            for parameter, piece in zip(self._parameters, whole.split(self._sizes), strict=True):
                parameter.grad = piece.view_as(parameter)
            self._adam.step()
            means.append(mean.detach())
        return rows.group.add(torch.stack(means).mean())

    def state(self) -> State:
        moments = self._adam.state_dict()["state"]
        return nest(**{str(index): tensors for index, tensors in moments.items()})

    def restore(self, state: State) -> None:
        moments: dict[int, State] = {}
        for key, tensor in state.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor.clone()
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
