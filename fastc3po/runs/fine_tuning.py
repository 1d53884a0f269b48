"""This module opens the run that `--init` names, and hands on its settings and networks."""

from typing import Any

import torch

from fastc3po.config.settings import DEFAULT_CONSTRAINED_ALGORITHM, LIMIT_SETTINGS, Settings
from fastc3po.errors import InputError
from fastc3po.learning.agent import new_policy
from fastc3po.learning.algorithm import POLICY_SETTINGS
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.learner import shapes_of
from fastc3po.models.policy import Policy
from fastc3po.resolve.identity import Facts
from fastc3po.runs.store.checkpoint import content_digest
from fastc3po.runs.store.stored import StoredRun
from fastc3po.safety.candidates import penalty_range_of
from fastc3po.state import State, digest_of, nest, section
from fastc3po.worlds.training_task import TrainingTask

_OBJECTIVE_SETTINGS = ("risk", "outcome", "estimator", "tail")
_NETWORK_KEYS = ("policy.", "critic.", "cost_critic.", "learner.", "wrapper")
# The statistics of a policy's penalty input, which is spread evenly from 0 to 1.
_PENALTY_STATISTICS = {"mean": 0.5, "shift": 0.5, "variance": 1 / 12, "scale": 12**0.5, "raised": 0}


class Parent:
    """Holds the run that a new one starts from, with its deployed policy as it is now."""

    def __init__(self, path: str) -> None:
        self.run = StoredRun(path)
        if not self.run.policy_needs_code:
            self.run.read_policy()  # fails by name if the checkpoint does not fit its own config
        state = self.run.read_checkpoint((*_NETWORK_KEYS, "step"))
        self._deployment = self.run.deployment()
        if self._deployment and self._deployment.step is not None:  # It is not the last policy.
            state |= self.run.read_checkpoint(("policy.",), self._deployment.step)
        variant = self.run.identity.variant | {"steps": int(state.pop("step"))}
        self._networks: State = state
        self.facts: Facts = {
            "init.content": content_digest(state),
            "init.variant": f"{variant['task.name']} {variant['algo']} {digest_of(variant)}",
        }

    def inherited(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that a child inherits, unless it is `given` others."""
        settings, was_constrained = self.run.settings, "cost_limit" in self.run.identity.facts
        kept = {name: getattr(settings, name) for name in (*POLICY_SETTINGS, *_OBJECTIVE_SETTINGS)}
        kept["algo"] = settings.algo
        if not settings.mirror:
            kept["mirror"] = False
        if not was_constrained:
            if not given.keys() & {"algo", "penalty", "penalty_range"}:
                kept |= self._calibrated_limit()
            if (kept | given).keys() & set(LIMIT_SETTINGS):
                kept["algo"] = DEFAULT_CONSTRAINED_ALGORITHM
        algo = given.get("algo", kept["algo"])
        if algo == DEFAULT_CONSTRAINED_ALGORITHM:  # Its networks know what each penalty means.
            kept["penalty_range"] = settings.penalty_range
        # A penalty of 0 beside a limit says nothing about a run without one, nor the reverse.
        if find_algorithm(algo).constrained == was_constrained:
            names = ("penalty", "penalty_range", *LIMIT_SETTINGS)
            kept |= {name: getattr(settings, name) for name in names}
            if was_constrained:
                kept |= self._calibrated_limit()
        return kept

    def networks_for(self, task: TrainingTask, settings: Settings) -> State:
        """Return the networks from which a child with these `settings` starts, if they fit it."""
        self.run.fitting_task(task)
        theirs = self.run.settings
        if any(getattr(theirs, name) != getattr(settings, name) for name in POLICY_SETTINGS):
            raise InputError(
                f"{self.run.path} has other layers than this run. Pass --hidden "
                f"{','.join(map(str, theirs.hidden))} --activation {theirs.activation} "
                f"--normalise-observations {str(theirs.normalise_observations).lower()} "
                f"--lidar-power {theirs.lidar_power}."
            )
        if settings.mirror and not theirs.mirror:
            raise InputError(f"{self.run.path} is not mirrored. Pass --mirror false.")
        fresh = new_policy(task.spaces, settings, find_algorithm(settings.algo))
        networks = self._networks
        if penalty_range_of(fresh):
            networks = _with_penalty_input(networks, fresh)
        if shapes_of(fresh.state_dict()) != shapes_of(section(networks, "policy")):
            raise InputError(
                f"{self.run.path} was trained with {theirs.algo}, whose policy has another form "
                f"than that of {settings.algo}. Start from a run of the same kind."
            )
        return networks

    def _calibrated_limit(self) -> dict[str, Any]:
        """Return the settings of the limit that its deployed policy was selected for, if any."""
        if not self._deployment:
            return {}
        values = {name: getattr(self._deployment, name) for name in LIMIT_SETTINGS}
        return {name: value for name, value in values.items() if value is not None}


def _with_penalty_input(networks: State, fresh: Policy) -> State:
    """Add to `networks` the penalty input that `fresh` has, without changing how they act."""
    size = fresh.spaces.observation_size
    # What the range holds for each limit starts anew, if their number differs.
    wrappers = nest(policy=nest(wrapper_states=fresh.wrapper_states.state_dict()))
    fitting = shapes_of(wrappers).items() & shapes_of(networks).items()
    widened = {k: x for k, x in networks.items() if not k.startswith("policy.wrapper_states.")}
    widened |= wrappers | {key: networks[key] for key, _ in fitting}
    for key, tensor in networks.items():
        part, _, name = key.rpartition(".")
        if part == "policy.normaliser" and name in _PENALTY_STATISTICS and len(tensor) == size:
            widened[key] = torch.nn.functional.pad(tensor, (0, 1), value=_PENALTY_STATISTICS[name])
        elif key.endswith(".0.weight") and tensor.shape[1:] == (size,):  # a first layer
            widened[key] = torch.nn.functional.pad(tensor, (0, 1))
    return widened
