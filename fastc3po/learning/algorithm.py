"""An algorithm is a choice of parts: a policy step, a price for cost, and a risk profile."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.learning.batch import Batch
from fastc3po.learning.context import Context, Figures
from fastc3po.learning.multiplier import Pricing
from fastc3po.models.networks import Actor
from fastc3po.risk import Neutral, Profile
from fastc3po.state import State


class PolicyStep(ABC):
    """Improves the actor on a batch."""

    own_settings: ClassVar[frozenset[str]]  # those that only such a step reads
    keeps_limit: ClassVar[bool] = False  # whether it keeps the cost limit itself
    reads_host: ClassVar[bool] = False  # whether it branches on values, and so cannot be captured

    def __init__(self, actor: Actor, context: Context) -> None:
        self.actor, self.context, self.settings = actor, context, context.settings

    @abstractmethod
    def step(self, batch: Batch, remaining: Tensor) -> Figures:
        """`remaining` [] falls from 1 to 0 over an annealed run, and scales the step."""

    def state(self) -> State:
        """The tensors to save. They are changed and restored in place."""
        return {}

    @classmethod
    @abstractmethod
    def floats_per_row(cls, settings: Settings) -> int:
        """A generous count of the activations that it holds at once, for each row of a batch."""


@dataclass(frozen=True)
class Algorithm:
    policy_step: type[PolicyStep]
    pricing: Pricing | None = None
    risk: Profile = field(default_factory=Neutral)  # unless the user gives one
    has_ladder: bool = False  # whether the paper's lower stages of variance reduction apply

    @property
    def constrained(self) -> bool:
        return self.pricing is not None or self.policy_step.keeps_limit

    @property
    def settings(self) -> frozenset[str]:
        """Those that it reads, and that another algorithm may not."""
        of_limit = ["cost_limit", "limit_rule"] if self.constrained else []
        return self.policy_step.own_settings.union(
            of_limit, self.pricing.settings if self.pricing else []
        )

    def check(self, settings: Settings) -> None:
        """Refuse `settings` that its parts cannot follow."""
        if settings.ladder != "tr" and not self.has_ladder:
            raise InputError(
                f"--ladder {settings.ladder} is a stage of c3po, not of {settings.algo}."
            )
        if self.pricing and not settings.risk._linear:
            raise InputError(
                f"{settings.algo} adds cost to reward, which needs a profile without a utility of "
                "its own. Use wang, pow or cvar, or another algorithm."
            )
