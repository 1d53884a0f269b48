"""An algorithm's parts, made and put together: all that training changes."""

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
from fastc3po.learning.part import Member, Part
from fastc3po.learning.torch_optimisers import optimiser_state, restore_optimiser
from fastc3po.learning.wrappers.wrapper import Wrapper
from fastc3po.models.mirror import mirror_gradients
from fastc3po.models.networks import seeded
from fastc3po.models.policy import Policy
from fastc3po.state import State, copy_state, nest, section
from fastc3po.worlds.spaces import Spaces
from fastc3po.worlds.training_task import TrainingTask


class Agent:
    """All of its state is in tensors that change in place, so that a graph can replay an update."""

    def __init__(
        self,
        task: TrainingTask,
        settings: Settings,
        device: torch.device,
        compilation: Compilation = EAGER,
        group: ProcessGroup = ALONE,
    ) -> None:
        algorithm, generator = find_algorithm(settings.algo), torch.Generator(device)
        facts = group, task.has_fixed_length, algorithm
        context = Context(settings, task.spaces, device, generator, compilation, *facts)
        self._build(context)
        if compilation.captured_update and self.members(torch.optim.Optimizer):
            reason = "; ".join(filter(None, [compilation.reason, "torch.optim steps on the host"]))
            eager_update = dataclasses.replace(compilation, captured_update=False, reason=reason)
            self._build(context._replace(compilation=eager_update))

    def members(self, kind: type[Member]) -> dict[str, Member]:
        """Whatever of that `kind` its parts hold, by dotted names."""
        parts: dict[str, Part] = {f"wrapper{i}": each for i, each in enumerate(self.wrappers)}
        return {
            f"{name}.{key}": member
            for name, part in (parts | {"learner": self.learner}).items()
            for key, member in part.members(kind).items()
        }

    def networks(self) -> dict[str, nn.Module]:
        return self.learner.networks() | {"policy": self.policy}

    def adopt(self, state: State) -> None:
        """Start from what it has in common with another run's `state`."""
        self.learner.adopt(state)
        for index, wrapper in enumerate(self.wrappers):
            if shapes_of(theirs := section(state, f"wrapper{index}")) == shapes_of(wrapper.state()):
                copy_state(theirs, wrapper.state())

    def state(self) -> State:
        optimisers = self.members(torch.optim.Optimizer)
        return (
            self.learner.saved()
            | self._beside_the_learner()
            | nest(
                torch_optimisers=nest(**{key: optimiser_state(x) for key, x in optimisers.items()}),
                **{self._generator_key: self.context.generator.get_state()},
            )
        )

    def restore(self, state: State) -> None:
        self.learner.restore(state)
        copy_state(state, self._beside_the_learner())
        for name, optimiser in self.members(torch.optim.Optimizer).items():
            restore_optimiser(optimiser, section(state, f"torch_optimisers.{name}"))
        if self._generator_key in state:
            self.context.generator.set_state(state[self._generator_key])
        else:
            self.context.generator.manual_seed(self.context.settings.seed + int(state["step"]))

    @property
    def _generator_key(self) -> str:
        """Each kind of device has its own kind of generator."""
        return f"generator.{self.context.device.type}"

    def _beside_the_learner(self) -> State:
        wrappers = {f"wrapper{index}": each.state() for index, each in enumerate(self.wrappers)}
        return nest(policy=self.policy.state_dict(), **wrappers)

    def _build(self, context: Context) -> None:
        settings, algorithm = context.settings, context.algorithm
        context.generator.manual_seed(settings.seed)
        self.policy, self.wrappers = _assemble(context)
        bands = math.lcm(*(each.bands for each in self.wrappers))
        self.context = context._replace(spaces=self.policy.actor_spaces, bands=bands)
        actor = self.policy.actor
        layers = repr(actor), shapes_of(actor.state_dict())
        with seeded(settings.seed + 2**30):  # not the actor's numbers again
            self.learner: Learner = algorithm.learner(self.policy, self.context)
        if layers != (repr(actor), shapes_of(actor.state_dict())) or actor is not self.policy.actor:
            raise InputError(
                f"A part of {settings.algo} changes the actor's layers, so its policy could not be "
                "loaded. Derive an actor of your own, and give it as Algorithm(actor=...)."
            )
        if settings.mirror and (symmetry := self.context.spaces.symmetry):
            mirror_gradients(actor, symmetry.observation, actor.reflection(symmetry.action))
        self.learner.seal()
        self.state()  # refuses what a checkpoint cannot hold


def new_policy(spaces: Spaces, settings: Settings, algorithm: Algorithm | None) -> Policy:
    """Untrained, on the CPU. Only an `algorithm` that shapes its policy is needed."""
    algorithm = algorithm or find_algorithm("ppo")
    generator = torch.Generator().manual_seed(settings.seed)
    context = Context(settings, spaces, torch.device("cpu"), generator, algorithm=algorithm)
    return _assemble(context)[0]


def _assemble(context: Context) -> tuple[Policy, list[Wrapper]]:
    settings, spaces, wrappers = context.settings, context.spaces, list[Any]()
    with seeded(settings.seed + 2**29):
        for kind in context.algorithm.wrappers_for(settings):
            wrappers.append(wrapper := kind(context._replace(spaces=spaces)))
            spaces = spaces.widened(wrapper.added)
    names = [name for wrapper in wrappers for name in wrapper.inputs]
    if len(set(names)) < len(names):
        raise InputError(f"Two wrappers add observations of one name: {', '.join(names)}.")
    acting = [each for each in wrappers if each.needed_to_act]
    policy = Policy(context.spaces, settings, context.algorithm.actor, acting).to(context.device)
    for wrapper in wrappers:
        wrapper.seal()
    return policy, wrappers
