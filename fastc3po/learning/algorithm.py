"""Defines `Algorithm`, which describes a method by the classes of its parts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from fastc3po.config.settings import READERS, Settings
from fastc3po.errors import InputError
from fastc3po.learning.constraints.multiplier import Multiplier
from fastc3po.learning.learner import Learner
from fastc3po.learning.on_policy.learner import OnPolicy
from fastc3po.learning.on_policy.policy_step import PolicyStep
from fastc3po.learning.part import Part, Setting
from fastc3po.learning.wrappers.penalty_range import PenaltyRange
from fastc3po.learning.wrappers.wrapper import Wrapper
from fastc3po.models.actors import Actor, CategoricalActor, GaussianActor
from fastc3po.risk import Neutral, Profile
from fastc3po.worlds.training_task import TrainingTask

# Arguments of `train` and keys of a sweep file, whose names no setting may take.
_ARGUMENTS = ("task", "out", "seeds", "config", "progress", "callback", "episodes", "eval_tasks")
GAUSSIAN_SETTINGS = ("initial_log_std", "clipped_actions", "fade", "peak_noise", "final_noise")
# A stored policy is rebuilt from these.
POLICY_SETTINGS = ("hidden", "activation", "normalise_observations", "lidar_power")


@dataclass(frozen=True)
class Algorithm:
    """Describes a method by its parts: a learner or policy step, a multiplier, wrappers, an actor.

    It holds classes and no state. An `Agent` builds the parts.
    """

    policy_step: type[PolicyStep] | None = None  # how the on-policy learner updates the actor
    multiplier: type[Multiplier] | None = None  # how a Lagrangian method updates λ
    risk: Profile = field(default_factory=Neutral)  # unless the user gives one
    has_ladder: bool = False  # whether `--ladder` may choose the paper's simpler estimators
    _: KW_ONLY
    learner: type[Learner] = OnPolicy
    wrappers: Sequence[type[Wrapper]] = ()  # innermost first
    actor: type[Actor] | None = None  # by default a Gaussian or a categorical one

    def __post_init__(self) -> None:
        if not isinstance(self.wrappers, list | tuple):
            raise InputError(
                f"An Algorithm's wrappers are a list of classes, not {self.wrappers!r}."
            )
        object.__setattr__(self, "wrappers", tuple(self.wrappers))
        _require_subclass(self.learner, Learner)
        if issubclass(self.learner, OnPolicy):
            _require_subclass(self.policy_step, PolicyStep)
        elif self.policy_step:
            raise InputError(f"{self.learner.__name__} would ignore a policy step. Leave it out.")
        if self.multiplier:
            _require_subclass(self.multiplier, Multiplier)
        if self.actor:
            _require_subclass(self.actor, Actor)
        for wrapper in self.wrappers:
            _require_subclass(wrapper, Wrapper)
        for name, setting in self.own_settings.items():
            if name in READERS or name in _ARGUMENTS or name != name.lower():
                raise InputError(f"A setting needs a new name in lower case, not {name}.")
            setting.read(setting.default)
        if unknown := self.ignores - (READERS.keys() - set(POLICY_SETTINGS)):
            raise InputError(f"{min(unknown)} is no setting that an algorithm can ignore.")

    @property
    def parts(self) -> list[type[Part]]:
        """Return the classes of its learner, policy step, multiplier and wrappers."""
        parts = (self.learner, self.policy_step, self.multiplier, *self.wrappers)
        return [part for part in parts if part]

    @property
    def needs_cost_critic(self) -> bool:
        """Return whether the learner enforces a cost limit, and so needs a critic of cost."""
        if self.multiplier or self.learner.keeps_limit:
            return True
        return bool(self.policy_step and self.policy_step.keeps_limit)

    @property
    def constrained(self) -> bool:
        """Return whether any of its parts enforces a cost limit."""
        return self.needs_cost_critic or any(each.keeps_limit for each in self.wrappers)

    @property
    def takes_named_limits(self) -> bool:
        """Tell whether every part that keeps a limit can keep several, by their names."""
        keepers = [part for part in self.parts if part.keeps_limit]
        if self.multiplier:
            keepers.append(self.learner)
        return all(part.keeps_named_limits for part in keepers)

    @property
    def shapes_policy(self) -> bool:
        """Return whether rebuilding its policy needs its own actor or wrappers."""
        return bool(self.actor) or any(each.needed_to_act for each in self.wrappers)

    @property
    def is_symmetric(self) -> bool:
        """Return whether its actor and its wrappers allow mirrored networks."""
        if self.actor and not self.actor.is_builtin():
            return False
        return all(wrapper.symmetric for wrapper in self.wrappers)

    @property
    def reads_host(self) -> bool:
        """Return whether any part reads tensors back to the host, which rules out a CUDA graph."""
        return any(part.reads_host for part in self.parts)

    @property
    def own_settings(self) -> dict[str, Setting]:
        """Return the `Setting`s that its parts declare, by name."""
        return {name: x for part in self.parts for name, x in part.own_settings().items()}

    @property
    def setting_names(self) -> set[str]:
        """Return the settings that it reads, among those that only some algorithms read."""
        if self.constrained:
            shared = {"cost_limit", "cost_risk", "max_cost", "checks"}
            shared |= {"safety_margin", "overspeed_cost"}
        else:
            shared = {"penalty_range"} if self.policy_step else set()
        return shared.union(*(part.setting_names() for part in self.parts))

    @property
    def ignores(self) -> set[str]:
        """Return the settings that have no effect on it, although most algorithms read them."""
        names = {name for part in self.parts for name in part.ignores}
        if self.actor and not issubclass(self.actor, GaussianActor):
            names |= set(GAUSSIAN_SETTINGS)
        if self.actor and not self.actor.is_builtin():
            names.add("initial_drive")
        return names

    def wrappers_for(self, settings: Settings) -> tuple[type[Wrapper], ...]:
        """Return its wrappers, followed by `PenaltyRange` if the settings ask for a range."""
        if settings.penalty_range and self.policy_step and not self.constrained:
            return (*self.wrappers, PenaltyRange)
        return tuple(self.wrappers)

    @property
    def least_iterations(self) -> int:
        """Return how many iterations the default rollout length must leave room for in a run."""
        return max(part.least_iterations for part in self.parts)

    @property
    def tags(self) -> set[str]:
        """Return the tags by which rows of `config/presets.py` apply to it."""
        tags = {tag for part in self.parts for tag in part.tags}
        if self.constrained:
            tags.add("constrained")
        if not self.is_symmetric:
            tags.add("asymmetric")
        if any(wrapper.may_penalise_actions() for wrapper in self.wrappers):
            tags.add("wrapper changes reward")
        return tags

    def defaults(self, task: TrainingTask) -> dict[str, Any]:
        """Return its default risk profile, and any defaults that a user's parts bring."""
        values: dict[str, Any] = {"risk": self.risk}
        for part in self.parts:
            values |= part.defaults(task)
        return values

    def check(self, task: TrainingTask, settings: Settings) -> None:
        """Raise an InputError if its parts do not support the task or the settings."""
        for part in dict.fromkeys([*self.parts, *self.wrappers_for(settings)]):
            part.check(task, settings)
        if (
            isinstance(settings.cost_limit, dict)
            and self.constrained
            and not self.takes_named_limits
        ):
            raise InputError(
                f"{settings.algo} keeps one limit, on the total cost. For limits by name, leave "
                "out --algo, or choose a Lagrangian one such as ppo-lag."
            )
        if settings.ladder != "tr" and not self.has_ladder:
            raise InputError(
                f"--ladder {settings.ladder} is a stage of c3po, not of {settings.algo}."
            )
        if settings.ladder == "base" and settings.estimator == "shaped":
            raise InputError("--estimator shaped needs a critic, which --ladder base lacks.")
        if self.multiplier and not settings.risk._linear:
            raise InputError(
                f"{settings.algo} adds cost to reward, which needs a profile without a utility of "
                "its own. Use wang, pow or cvar, or another algorithm."
            )
        if settings.mirror and not self.is_symmetric:
            raise InputError(
                f"{settings.algo} has an actor of its own, or a wrapper that is not symmetric. "
                "Pass --mirror false."
            )
        if self.actor and issubclass(self.actor, CategoricalActor) != bool(task.spaces.choices):
            raise InputError(f"{self.actor.__name__} does not fit {task.name}'s {task.spaces}.")


def _require_subclass(part: object, kind: type) -> None:
    if not (isinstance(part, type) and issubclass(part, kind)):
        raise InputError(f"An Algorithm needs a subclass of {kind.__name__}, not {part!r}.")
