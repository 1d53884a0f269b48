"""What every part of a learner is given, and what it reports."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.devices import cached_blocks
from fastc3po.learning.compilation import Compilation
from fastc3po.learning.fusion import Function, fuse

Figures = dict[str, Tensor]  # each [], on the device until the iteration is over
Metrics = dict[str, float]  # the same, once the host has read them


class Context(NamedTuple):
    settings: Settings
    device: torch.device
    generator: torch.Generator  # the run's only source of random numbers
    compilation: Compilation
    relative_limit: bool = False  # whether a cost limit is kept by the relative rule

    def fused(self, function: Function) -> Function:
        """Compiled, if the run fuses. `fuse` says what `function` may do."""
        compilation = self.compilation
        return fuse(function, compilation.on_failure) if compilation.fused else function

    def forward_pass(self, network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """`network` for a whole batch of rows [B, D], without gradients."""
        on_block = self.fused(lambda rows: (network(rows),))

        @torch.no_grad()
        def forward(rows: Tensor) -> Tensor:
            results = [on_block(block)[0] for block in cached_blocks(rows)]
            return torch.cat(results) if len(results) > 1 else results[0]

        return forward
