"""The fingerprints of format 2, by which its runs and sweeps still know a user's code.

They must never change. They name our classes as they stood then.
"""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np

from fastc3po.config.settings import Settings
from fastc3po.learning.algorithms import find_algorithm
from fastc3po.learning.part import Setting
from fastc3po.risk import Custom
from fastc3po.runs.identity.facts import Facts, digest_of
from fastc3po.worlds.training_task import TrainingTask

_DEPTH = 5
_FORMER_MODULES = {
    "learning.algorithm": ("PolicyStep",),
    "learning.batch": ("Batch", "Samples"),
    "learning.excess": ("RelativeExcess",),
    "learning.gradient_step": ("GradientStep",),
    "learning.multiplier": ("Lagrange", "Multiplier"),
    "learning.trust_region": ("TrustRegion",),
    "models.networks": ("Actor",),
    "runs.evaluation": ("Evaluation",),
    "runs.launch": ("resume", "train"),
    "runs.stored": ("Run", "load"),
}


def task_code(task: TrainingTask) -> Facts:
    return {f"code.{name}": _fingerprint(each) for name, each in task.functions.items()}


def method_code(settings: Settings) -> Facts:
    facts: Facts = {}
    if isinstance(risk := settings.risk, Custom):
        facts["code.risk"] = _fingerprint(functools.partial(Custom, risk.w, risk.u))
    if settings.has_own_algorithm:
        algorithm = find_algorithm(settings.algo)
        classes = {str(index): _members(part) for index, part in enumerate(algorithm.parts[1:])}
        facts["code.algo"] = f"Algorithm {digest_of(classes)}"
        facts["code.reads"] = sorted(
            algorithm.setting_names - {"bound_penalty", "checks", "penalty_range"}
        )
    return facts


def _path(named: Any) -> str:
    module, name = named.__module__, named.__qualname__
    if module.startswith("fastc3po."):
        former = (f"fastc3po.{key}" for key, names in _FORMER_MODULES.items() if name in names)
        module = next(former, module)
    return f"{module}.{name}"


def _members(part: type) -> list[Any]:
    """What the user's classes define. Ours are known by name, as a library's functions are."""
    found: list[Any] = []
    for base in part.__mro__:
        if base.__module__.partition(".")[0] in ("fastc3po", "abc", "builtins"):
            found.append(base.__name__)
            continue
        for name, member in vars(base).items():
            member = getattr(member, "__func__", getattr(member, "fget", member))
            if inspect.isfunction(member) or not name.startswith(("__", "_abc")):
                found.append([name, _describe(member, (), _DEPTH)])
    return found


def _fingerprint(function: Any) -> str:
    """All lambdas have one name, so a digest of what it does and what it reads follows that."""
    named = function.func if isinstance(function, functools.partial) else function
    name = getattr(named, "__qualname__", type(named).__qualname__).rpartition(".")[2]
    return f"{name} {digest_of({'': _describe(function, (), _DEPTH)})}"


def _describe(value: Any, names: tuple[str, ...], depth: int) -> Any:
    """As JSON holds it, and alike in every process. Of an object, the attributes in `names`."""

    def inner(each: Any, names: tuple[str, ...] = names) -> Any:
        return _describe(each, names, depth - 1)

    if value is None or isinstance(value, str | bytes | int | float | PurePath | np.generic):
        return repr(value)
    if inspect.ismodule(value):
        return value.__name__
    if depth < 0 or inspect.isclass(value):
        return _path(value if inspect.isclass(value) else type(value))
    if hasattr(value, "tolist"):  # an array of NumPy, JAX or Torch
        return repr(value.tolist())
    if isinstance(value, list | tuple):
        return [inner(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(str(inner(each)) for each in value)
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(each) for key, each in value.items()}
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if isinstance(value, functools.partial):
        return [inner(value.func), inner(value.args), inner(value.keywords)]
    if inspect.ismethod(value):
        return [inner(value.__func__), inner(value.__self__, _names_in(value.__code__))]
    if inspect.isfunction(value := inspect.unwrap(value) if callable(value) else value):
        used = _names_in(value.__code__)
        read = {name: value.__globals__[name] for name in used if name in value.__globals__}
        read |= inspect.getclosurevars(value).nonlocals
        # A library's function is known by its name, or every upgrade would rename the run.
        read = {
            name: _path(x) if inspect.isfunction(x) and x.__module__ != value.__module__ else x
            for name, x in read.items()
        }
        parts = (value.__code__, value.__defaults__, value.__kwdefaults__, read)
        return [inner(part, used) for part in parts]
    if isinstance(value, Setting):
        names = ("default", "low", "high", "choices")
    elif dataclasses.is_dataclass(value):
        names = tuple(field.name for field in dataclasses.fields(value))
    elif inspect.isfunction(call := type(value).__call__):
        names = _names_in(call.__code__)
    attributes = {key: x for key, x in getattr(value, "__dict__", {}).items() if key in names}
    return [inner(type(value)), getattr(value, "__name__", ""), inner(attributes)]


def _names_in(code: CodeType) -> tuple[str, ...]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return (*code.co_names, *(name for each in nested for name in _names_in(each)))
