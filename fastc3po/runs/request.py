"""From what a user asks for to a run's settings, identity and first networks."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fastc3po.config.settings import Settings
from fastc3po.errors import InputError
from fastc3po.learning.algorithms import find_algorithm, import_algorithm
from fastc3po.runs.checkpoint import content_digest
from fastc3po.runs.config_file import read_config
from fastc3po.runs.defaults import complete_settings, require_enough_outcomes
from fastc3po.runs.fingerprints import method_code, task_code
from fastc3po.runs.identity import Facts, Identity, digest_of, identify
from fastc3po.runs.named import read_named
from fastc3po.runs.relevance import unused_settings
from fastc3po.runs.stored import Run
from fastc3po.state import State
from fastc3po.worlds.engines import engine_on
from fastc3po.worlds.gym_task import GymTask
from fastc3po.worlds.tasks import AnyTask, TaskArgument, import_task, spaces_of

_OBJECTIVE = ("algo", "risk", "outcome", "estimator", "tail")
_PRICE_OF_COST = ("penalty", "cost_limit", "cost_risk")
_NETWORKS = ("hidden", "activation", "lidar_power")


class Request(NamedTuple):
    task: AnyTask
    given: dict[str, Any]  # checked
    # Those of `given` that somebody wrote. A stored config has every setting, used or not.
    chosen: frozenset[str]


class Parent:
    """The run that `init` names, as it is now."""

    def __init__(self, path: str) -> None:
        self.run = Run(path)
        self.run._read_policy()  # fails by name if the checkpoint does not fit its own config
        state = self.run._read_checkpoint(("policy.", "critic.", "cost_critic.", "step"))
        variant = self.run._identity.variant | {"steps": int(state.pop("step"))}
        self.networks: State = state
        self.facts: Facts = {
            "init.content": content_digest(state),
            "init.variant": f"{variant['task.name']} {variant['algo']} {digest_of(variant)}",
        }

    def objective(self, algo: str | None) -> dict[str, Any]:
        """The settings that a child keeps unless told otherwise."""
        settings = self.run._settings
        # A penalty of 0 beside a limit says nothing about a run without one, nor the reverse.
        was_constrained = "cost_limit" in self.run._identity.facts
        is_alike = find_algorithm(algo or settings.algo).constrained == was_constrained
        return {name: getattr(settings, name) for name in _OBJECTIVE + _PRICE_OF_COST * is_alike}

    def require_fit(self, task: AnyTask, settings: Settings) -> None:
        self.run._fitting_task(task)
        theirs = self.run._settings
        if any(getattr(theirs, name) != getattr(settings, name) for name in _NETWORKS):
            raise InputError(
                f"{self.run.path} has other layers than this run. Pass --hidden "
                f"{','.join(map(str, theirs.hidden))} --activation {theirs.activation} "
                f"--lidar-power {theirs.lidar_power}."
            )
        if settings.mirror and not theirs.mirror:
            raise InputError(f"{self.run.path} is not mirrored. Pass --mirror false.")


def read_request(
    task: TaskArgument | None, config: str | PathLike[str] | None, settings: dict[str, Any]
) -> Request:
    """`settings` override those of the file `config`."""
    import_algorithm(settings.get("algo"))  # The file may have its settings, or the flags may.
    file = None if config is None else read_config(Path(config).expanduser(), imports=True)
    flags = read_named(settings)
    given = (file.settings if file else {}) | flags
    chosen = frozenset(flags if file and file.is_stored else given)
    if task is not None:
        return Request(import_task(task), given, chosen)
    if file:
        return Request(file.complete_task(), given, chosen)
    raise InputError("Name a task, as in: fastc3po train PointGoal1")


def resolve(
    task: AnyTask,
    given: dict[str, Any],
    parent: Parent | None,
    processes: int = 1,
    device: torch.device | None = None,
    defaults: dict[str, Any] | None = None,
) -> tuple[Settings, Identity]:
    """The engine `auto` is settled only for a `device`. Any `defaults` replace today's."""
    inherited = dict(defaults or {})
    if parent:
        inherited |= parent.objective(given.get("algo"))
        if not parent.run._settings.mirror:
            inherited["mirror"] = False
        given = {name: getattr(parent.run._settings, name) for name in _NETWORKS} | given
    settings = complete_settings(task, given, processes, inherited)
    if device:
        settings = replace(settings, engine=engine_on(device, settings.engine, settings.worlds))
    origins = task_code(task) | method_code(settings) | (parent.facts if parent else {})
    return settings, identify(task, settings, origins)


def require_effect(request: Request, settings: Settings) -> None:
    """Refuse what was asked for and would change nothing."""
    task = request.task
    unused = unused_settings(settings, discrete=bool(spaces_of(task).choices))
    if ignored := sorted(request.chosen & unused.keys()):
        flag = ignored[0].replace("_", "-")
        other = ", or choose a constrained --algo such as c3po-lag" * flag.startswith("cost-")
        raise InputError(f"--{flag} has no effect {unused[ignored[0]]}. Leave it out{other}.")
    is_new_batch = "worlds" not in request.given or bool(request.chosen & {"worlds", "risk"})
    require_enough_outcomes(task, settings, is_new_batch)
    penalised = settings.penalty and "penalty" in request.chosen
    if isinstance(task, GymTask) and (penalised or find_algorithm(settings.algo).constrained):
        task.require_cost()
