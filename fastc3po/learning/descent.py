"""Minibatch gradient steps, with nothing read back to the host between them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fastc3po.checkpoint import State, nest
from fastc3po.learning.rows import Rows


class Descent:
    """Adam on one network, with gradients summed over the team."""

    def __init__(self, network: nn.Module, max_grad_norm: float) -> None:
        self._parameters = list(network.parameters())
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
            if rows.team.size > 1:
                total = rows.team.add(torch.cat([each.flatten() for each in gradients]))
                gradients = total.split([each.numel() for each in gradients])
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                # Fused Adam reads a gradient in its parameter's memory order.
                parameter.grad = gradient.contiguous().view_as(parameter)
            nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm)
            self._adam.step()
            means.append(mean.detach())
        return rows.team.add(torch.stack(means).mean())

    def state(self) -> State:
        moments = self._adam.state_dict()["state"]
        return nest(**{str(index): tensors for index, tensors in moments.items()})

    def restore(self, state: State) -> None:
        moments: dict[int, State] = {}
        for key, tensor in state.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor.clone()
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
