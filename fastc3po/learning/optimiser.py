"""Takes minibatch gradient steps without reading anything back to the host.

It also saves and restores the `torch.optim` optimisers that a user's parts may hold instead.
"""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from fastc3po.errors import InputError, TrainingError
from fastc3po.learning import muon
from fastc3po.learning.context import Context
from fastc3po.learning.storage.rows import Minibatch, Rows
from fastc3po.state import State, nest, section

_ALIGNMENT = 16  # floats. Matrix products are slower at other addresses.
_MIN_BLOCK_ROWS = 4096  # A CPU takes a large minibatch in blocks of about this many rows.
_UNSAVEABLE = (torch.optim.LBFGS, torch.optim.SparseAdam)  # They keep lists and Python numbers.

Data = TypeVar("Data", bound=tuple)  # a named tuple of tensors whose rows are the same steps


class Optimiser(Generic[Data]):
    """Trains one network by Adam, or by Muon on its hidden matrices and Adam on the rest.

    `losses` maps a named tuple of m rows to their losses [m]. Gradients are summed over processes,
    and clipped by their norm. A `rate` is a learning rate.
    """

    def __init__(
        self, network: nn.Module, losses: Callable[[Data], Tensor], context: Context
    ) -> None:
        self._trainable: list[Tensor] = [x for x in network.parameters() if x.requires_grad]
        self._context = context
        is_muon = context.settings.optimiser == "muon"
        self._matrices = muon.hidden_matrices(network) if is_muon else []
        self._parameters = list(dict.fromkeys([*self._matrices, *self._trainable]))
        self._split = sum(map(_padded_size, self._matrices))  # where Adam's part of a vector begins
        self._losses, self._max_grad_norm = losses, context.settings.max_grad_norm
        self._gradient = context.fused(self._differentiate)
        self._fused_muon_step = context.fused(self._muon_step)
        # The parameters become views of one vector, since each tensor adds overhead to a step.
        self._weights = _flatten([each.detach() for each in self._parameters])
        for parameter, view in _views(self._weights, self._parameters).items():
            parameter.data = view
        # torch.optim.Adam would make these only at its first step, and replace them on resume.
        self._exp_avg = torch.zeros_like(self._weights)
        self._exp_avg_sq = torch.zeros_like(self._weights)
        self._steps = self._weights.new_zeros(())

    def fit(self, data: Data, rows: Rows, rate: Tensor | float) -> Tensor:
        """Take the run's epochs of minibatches over `rows`, and return the last epoch's loss []."""
        settings, generator = self._context.settings, self._context.generator
        for minibatches in rows.shuffles(settings.epochs, settings.minibatches, generator):
            loss = self.epoch(data, rows, minibatches, rate)
        return loss

    @torch.no_grad()
    def step(self, data: Data, live: Tensor, rate: Tensor | float) -> Tensor:
        """Take one step on the rows of `data` whose `live` [m] is 1, and return their loss []."""
        group, zero = self._context.group, torch.zeros_like(self._steps)
        indices = torch.arange(len(live), device=live.device)
        all_rows = Minibatch(indices, size=group.all_reduce(live.sum()).clamp(min=1))
        gradient, loss = self._gradient(data, live, all_rows)
        self._apply_gradient(group.all_reduce(gradient), (zero + rate).float(), skip=zero)
        return group.all_reduce(loss)

    @torch.no_grad()
    def epoch(
        self,
        data: Data,
        rows: Rows,
        minibatches: list[Minibatch],
        rate: Tensor | float,
        skip: Tensor | None = None,
        prepare: Callable[[Minibatch], None] = lambda _: None,
    ) -> Tensor:
        """Take a step on each of `minibatches`, and return the mean loss [].

        `prepare` is called before each step. If `skip` [] is true, the steps change nothing.
        """
        losses, rate = [], (torch.zeros_like(self._steps) + rate).float()
        skip = torch.zeros_like(rate) if skip is None else skip.float()
        for minibatch in minibatches:
            prepare(minibatch)
            gradient, loss = self._gradient_in_blocks(data, rows.live, minibatch)
            self._apply_gradient(rows.group.all_reduce(gradient), rate, skip)
            losses.append(loss)
        return rows.group.all_reduce(torch.stack(losses).mean())

    def state(self) -> State:
        """Return its tensors, named as by torch.optim.Adam. Muon's momentum is the `exp_avg`."""
        means = _views(self._exp_avg, self._parameters)
        squares = _views(self._exp_avg_sq, self._parameters)
        state = {
            str(index): {"exp_avg": means[each], "exp_avg_sq": squares[each], "step": self._steps}
            for index, each in enumerate(self._trainable)
        }
        return nest(**state)

    def _gradient_in_blocks(
        self, data: Data, live: Tensor, minibatch: Minibatch
    ) -> tuple[Tensor, Tensor]:
        """Sum `_gradient` over blocks of `minibatch`, whose activations fit a CPU's cache."""
        count = len(minibatch.indices) // _MIN_BLOCK_ROWS
        if count < 2 or not self._context.is_eager_on_cpu:
            return self._gradient(data, live, minibatch)
        blocks = (Minibatch(each, minibatch.size) for each in minibatch.indices.tensor_split(count))
        gradients, losses = zip(*(self._gradient(data, live, each) for each in blocks), strict=True)
        return torch.stack(gradients).sum(0), torch.stack(losses).sum()

    @torch.enable_grad()
    def _differentiate(
        self, data: Data, live: Tensor, minibatch: Minibatch
    ) -> tuple[Tensor, Tensor]:
        """Compute this process's term of the flat gradient [P] and of the loss []."""
        indices, size = minibatch
        columns = [column.index_select(0, indices) for column in data]
        losses = self._losses(type(data)(*columns))
        if losses.shape != indices.shape:
            raise TrainingError(
                f"An Optimiser's losses must give a value for each row, not a tensor of shape "
                f"{list(losses.shape)}."
            )
        loss = (losses * live.index_select(0, indices)).sum() / size
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return _flatten(gradients), loss.detach()

    def _apply_gradient(self, gradient: Tensor, rate: Tensor, skip: Tensor) -> None:
        split = self._split
        clip_divisor = torch.linalg.vector_norm(gradient).div_(self._max_grad_norm).clamp_(min=1)
        if split:
            weights, momentum = self._weights[:split], self._exp_avg[:split]
            updated = self._fused_muon_step(
                weights, momentum, gradient[:split], clip_divisor, rate, skip
            )
            torch._foreach_copy_((weights, momentum), updated)
        # Adam's hooks for mixed precision clip and skip the step within its own kernel.
        adam(
            params=[self._weights[split:]],
            grads=[gradient[split:]],
            exp_avgs=[self._exp_avg[split:]],
            exp_avg_sqs=[self._exp_avg_sq[split:]],
            max_exp_avg_sqs=[],
            state_steps=[self._steps],
            fused=True,
            capturable=True,
            grad_scale=clip_divisor,
            found_inf=skip,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def _muon_step(
        self,
        weights: Tensor,
        momentum: Tensor,
        gradient: Tensor,
        clip_divisor: Tensor,
        rate: Tensor,
        skip: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden matrices' next `weights` and `momentum`, both flat."""
        gradient = gradient / clip_divisor
        next_momentum = gradient.lerp(momentum, muon.MOMENTUM)
        lookahead = _views(gradient.lerp(next_momentum, muon.MOMENTUM), self._matrices)  # Nesterov
        step = _flatten(muon.orthogonalised(list(lookahead.values())))
        moved = weights - muon.RATE_FACTOR * rate * step
        return weights.where(skip > 0, moved), momentum.where(skip > 0, next_momentum)


def optimiser_state(optimiser: torch.optim.Optimizer) -> State:
    """Return the tensors to save of a `torch.optim` optimiser that a user's part holds.

    Most of them exist only after its first step, so they cannot be restored in place.
    """
    if isinstance(optimiser, _UNSAVEABLE):
        raise InputError(f"A checkpoint cannot hold {type(optimiser).__name__}. Try Adam.")
    stored = optimiser.state_dict()
    moments = {str(index): each for index, each in stored["state"].items()}
    # A method may change its learning rates as it trains.
    rates = [float(group["lr"]) for group in stored["param_groups"]]
    state = nest(rates=torch.tensor(rates, dtype=torch.float64), **moments)
    for key, value in state.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{type(optimiser).__name__} keeps {key} outside a tensor. Try Adam.")
    return state


def restore_optimiser(optimiser: torch.optim.Optimizer, state: State) -> None:
    """Load into a `torch.optim` optimiser what `optimiser_state` returned."""
    groups = optimiser.state_dict()["param_groups"]
    moments = {}
    for group, rate in zip(groups, state["rates"].tolist(), strict=True):
        group["lr"] = rate
        for index in group["params"]:
            if saved := section(state, str(index)):
                moments[index] = saved
    optimiser.load_state_dict({"state": moments, "param_groups": groups})


def _views(vector: Tensor, parameters: list[Tensor]) -> dict[Tensor, Tensor]:
    """Map each parameter to its part of a `vector` [P] that `_flatten` made, in its shape."""
    pairs = zip(vector.split([_padded_size(each) for each in parameters]), parameters, strict=True)
    return {each: piece[: each.numel()].view(each.shape) for piece, each in pairs}


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    pieces = []
    for tensor in tensors:
        pieces.append(tensor.flatten())
        if gap := _padded_size(tensor) - tensor.numel():
            pieces.append(tensor.new_zeros(gap))
    return torch.cat(pieces)


def _padded_size(tensor: Tensor) -> int:
    return (tensor.numel() + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
