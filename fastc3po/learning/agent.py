"""Builds an algorithm's parts, and saves and restores all that training changes in them."""

import dataclasses
import math
from typing import Any

import torch
from torch import nn

from fastc3po.config.settings import Settings
from fastc3po.distributed import ALONE, ProcessGroup
from fastc3po.errors import InputError
from fastc3po.learning.algorithm import Algorithm
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.compile.compilation import EAGER, Compilation
from fastc3po.learning.context import Context
from fastc3po.learning.learner import Learner, shapes_of
from fastc3po.learning.optimiser import optimiser_state, restore_optimiser
from fastc3po.learning.part import Member, Part
from fastc3po.learning.wrappers.wrapper import Wrapper
from fastc3po.models.mirror import mirror_gradients
from fastc3po.models.networks import seeded
from fastc3po.models.policy import Policy
from fastc3po.state import State, copy_state, nest, section
from fastc3po.worlds.spaces import Spaces
from fastc3po.worlds.training_task import TrainingTask


class Agent:
    """Holds the policy, the wrappers and the learner that an `Algorithm` describes.

    All of its state is in tensors that change in place, so that a CUDA graph can replay an update.
    """

    def __init__(
        self,
        task: TrainingTask,
        settings: Settings,
        device: torch.device,
        compilation: Compilation = EAGER,
        group: ProcessGroup = ALONE,
    ) -> None:
        context = Context(
            settings=settings,
            spaces=task.spaces,
            has_cliff=task.has_cliff,
            device=device,
            generator=torch.Generator(device),
            compilation=compilation,
            group=group,
            has_fixed_length=task.has_fixed_length,
            algorithm=find_algorithm(settings.algo),
        )
        self._build(context)
        # Whether a part uses torch.optim shows only once it is built.
        if compilation.captured_update and self.members(torch.optim.Optimizer):
            reason = "torch.optim steps on the host"
            if compilation.reason:
                reason = f"{compilation.reason}; {reason}"
            eager_update = dataclasses.replace(compilation, captured_update=False, reason=reason)
            self._build(context._replace(compilation=eager_update))

    def members(self, kind: type[Member]) -> dict[str, Member]:
        """Return every object of type `kind` that its parts hold, by dotted name."""
        parts: dict[str, Part] = {f"wrapper{i}": each for i, each in enumerate(self.wrappers)}
        parts["learner"] = self.learner
        return {
            f"{name}.{key}": member
            for name, part in parts.items()
            for key, member in part.members(kind).items()
        }

    def networks(self) -> dict[str, nn.Module]:
        """Return the policy and the learner's other networks, by their names in a checkpoint."""
        return self.learner.networks() | {"policy": self.policy}

    def adopt(self, state: State) -> None:
        """Initialise from another run's `state`, wherever the shapes agree."""
        self.learner.adopt(state)
        for index, wrapper in enumerate(self.wrappers):
            saved = section(state, f"wrapper{index}")
            if shapes_of(saved) == shapes_of(wrapper.state()):
                copy_state(saved, wrapper.state())

    def state(self) -> State:
        """Return the tensors to save in a checkpoint."""
        optimisers = self.members(torch.optim.Optimizer)
        optimiser_states = {name: optimiser_state(each) for name, each in optimisers.items()}
        return (
            self.learner.saved()
            | self._policy_and_wrapper_state()
            | nest(torch_optimisers=nest(**optimiser_states))
            | {self._generator_key: self.context.generator.get_state()}
        )

    def restore(self, state: State) -> None:
        """Load what `state` returned, in place."""
        self.learner.restore(state)
        copy_state(state, self._policy_and_wrapper_state())
        for name, optimiser in self.members(torch.optim.Optimizer).items():
            restore_optimiser(optimiser, section(state, f"torch_optimisers.{name}"))
        if self._generator_key in state:
            self.context.generator.set_state(state[self._generator_key])
        else:  # The checkpoint was saved on another kind of device.
            self.context.generator.manual_seed(self.context.settings.seed + int(state["step"]))

    @property
    def _generator_key(self) -> str:
        """Name the generator in a checkpoint. Its state differs by the kind of device."""
        return f"generator.{self.context.device.type}"

    def _policy_and_wrapper_state(self) -> State:
        wrappers = {f"wrapper{index}": each.state() for index, each in enumerate(self.wrappers)}
        return nest(policy=self.policy.state_dict(), **wrappers)

    def _build(self, context: Context) -> None:
        settings, algorithm = context.settings, context.algorithm
        context.generator.manual_seed(settings.seed)
        self.policy, self.wrappers = _build_policy(context)
        bands = math.lcm(*(each.bands for each in self.wrappers))
        self.context = context._replace(spaces=self.policy.actor_spaces, bands=bands)
        actor = self.policy.actor
        layers = repr(actor), shapes_of(actor.state_dict())
        with seeded(settings.seed + 2**30):  # so that it does not repeat the actor's weights
            self.learner: Learner = algorithm.learner(self.policy, _of_parts(self.context))
        if layers != (repr(actor), shapes_of(actor.state_dict())) or actor is not self.policy.actor:
            raise InputError(
                f"A part of {settings.algo} changes the actor's layers, so its policy could not be "
                "loaded. Derive an actor of your own, and give it as Algorithm(actor=...)."
            )
        symmetry = self.context.spaces.symmetry
        if settings.mirror and symmetry:
            mirror_gradients(actor, symmetry.observation, actor.reflection(symmetry.action))
        self.learner.seal()
        self.state()  # This raises now for anything that a checkpoint cannot hold.


def new_policy(spaces: Spaces, settings: Settings, algorithm: Algorithm | None) -> Policy:
    """Build an untrained policy on the CPU.

    The `algorithm` is needed only if it has an actor of its own, or a wrapper that acts.
    """
    algorithm = algorithm or find_algorithm("ppo")
    generator = torch.Generator().manual_seed(settings.seed)
    context = Context(settings, spaces, torch.device("cpu"), generator, algorithm=algorithm)
    policy, _ = _build_policy(context)
    return policy


def _of_parts(context: Context) -> Context:
    """Return the context for a run's parts, in which a single limit is a plain number."""
    return context.for_limit(*context.limits) if len(context.limits) == 1 else context


def _build_policy(context: Context) -> tuple[Policy, list[Wrapper]]:
    """Build the algorithm's wrappers, and the policy that acts through those that it needs."""
    settings, spaces = context.settings, context.spaces
    wrappers: list[Any] = []
    with seeded(settings.seed + 2**29):
        for kind in context.algorithm.wrappers_for(settings):
            wrapper = kind(_of_parts(context)._replace(spaces=spaces))
            wrappers.append(wrapper)
            spaces = spaces.widened(wrapper.added)
    names = [name for wrapper in wrappers for name in wrapper.inputs]
    if len(set(names)) < len(names):
        raise InputError(f"Two wrappers add observations of one name: {', '.join(names)}.")
    acting = [each for each in wrappers if each.needed_to_act]
    policy = Policy(context.spaces, settings, context.algorithm.actor, acting).to(context.device)
    for wrapper in wrappers:
        wrapper.seal()
    return policy, wrappers
