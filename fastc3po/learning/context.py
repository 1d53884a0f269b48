"""Defines what every part of an algorithm is given, and the metrics that it reports."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.devices import cached_blocks
from fastc3po.distributed import ALONE, ProcessGroup
from fastc3po.learning.compile.compilation import EAGER, Compilation
from fastc3po.learning.compile.fusion import Function, fuse
from fastc3po.risk.limits import TOTAL, Limit
from fastc3po.worlds.spaces import Spaces

Metrics = dict[str, Any]  # numbers, or tensors [] that are read once the iteration is over
LogRow = dict[str, float]  # the same, once the host has read them


def metric_name(name: str, limit: Limit) -> str:
    """Return the log's key for a metric of one limit, such as "multiplier.hazards"."""
    return name if limit.name == TOTAL else f"{name}.{limit.name}"


class Context(NamedTuple):
    """Holds what all parts of an algorithm share: settings, device, random generator and so on."""

    settings: Settings
    spaces: Spaces  # with the observations that wrappers have added
    device: torch.device
    generator: torch.Generator  # the run's only source of random numbers
    compilation: Compilation = EAGER
    group: ProcessGroup = ALONE
    has_fixed_length: bool = False  # whether no episode ends early
    algorithm: Any = None  # the `Algorithm`. Importing that class here would be circular
    bands: int = 1  # equal groups of adjacent worlds, whose outcomes are compared only within each
    limit: Limit | None = None  # in the context of a part that keeps just this one
    has_cliff: bool = False  # whether cost can jump from none to a lot, as at a speed limit

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Return the limits that a part with this context has to keep."""
        return (self.limit,) if self.limit else self.settings.limits

    def for_limit(self, limit: Limit) -> "Context":
        """Return the context of a part that keeps one `limit`. Its `cost_limit` is a number."""
        settings = replace(self.settings, cost_limit=limit.target, cost_risk=limit.risk)
        return self._replace(settings=settings, limit=limit)

    @property
    def relative_limit(self) -> bool:
        """Return whether the learner enforces a cost limit by the relative constraint violation."""
        has_rule = "limit_rule" in self.algorithm.setting_names
        is_relative = not has_rule or self.settings.limit_rule == "relative"
        return self.algorithm.needs_cost_critic and is_relative

    @property
    def is_eager_on_cpu(self) -> bool:
        """Return whether one process trains eagerly on a CPU, where shapes may depend on data."""
        return self.compilation.on_cpu and not self.compilation.fused and self.group.size == 1

    def normal(self, rows: int, *shape: int) -> Tensor:
        """Draw standard normal noise [rows, ...] that does not depend on the number of processes.

        The rows must cycle through this process's n worlds.
        """
        worlds = self.settings.worlds
        per_world = rows * self.group.size // worlds
        noise = torch.randn(per_world, worlds, *shape, generator=self.generator, device=self.device)
        return self.group.part(noise, 1).flatten(0, 1)

    def fused(self, function: Function) -> Function:
        """Compile `function` if the run fuses its networks. `fuse` says what it may do."""
        compilation = self.compilation
        return fuse(function, compilation.on_failure) if compilation.fused else function

    def forward_pass(self, network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """Return a function that applies `network` to a whole batch [B, D], without gradients."""
        on_block = self.fused(lambda rows: (network(rows),))

        @torch.no_grad()
        def forward(rows: Tensor) -> Tensor:
            results = [on_block(block)[0] for block in cached_blocks(rows)]
            return torch.cat(results) if len(results) > 1 else results[0]

        return forward
