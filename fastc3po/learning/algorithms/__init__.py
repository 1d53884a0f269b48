"""Each file here defines one `ALGORITHM`, and is named as `--algo` spells it."""

from importlib import import_module
from typing import Any

from fastc3po.config.settings import ALGORITHMS, UNNAMED_ALGORITHM
from fastc3po.errors import InputError
from fastc3po.imports import import_named, names_code
from fastc3po.learning.algorithm import Algorithm

_named_by_user: dict[str, Algorithm] = {}


def import_algorithm(given: Any) -> Any:
    """Its name. Call it on what the user gives now, and never on a stored run's name."""
    if isinstance(given, Algorithm):
        theirs = [
            x for x in (*given.parts, given.actor) if x and not x.__module__.startswith("fastc3po.")
        ]
        name = UNNAMED_ALGORITHM + (theirs or [given.policy_step or given.learner])[0].__name__
        _named_by_user[name] = given
        return name
    if names_code(given):
        _named_by_user[given] = import_named(given, Algorithm)
    return given


def find_algorithm(name: str) -> Algorithm:
    """Imports none of the user's code."""
    if name in ALGORITHMS:
        return import_module(f"{__name__}.{name.replace('-', '_')}").ALGORITHM
    if name not in _named_by_user:
        way_out = f"pass --algo {name}" if names_code(name) else "give it in Python, as algo=..."
        raise InputError(
            f"The run's algorithm is {name}, and opening a run imports no code. "
            f"If you trust that code, {way_out}."
        )
    return _named_by_user[name]


def own_setting_names() -> set[str]:
    """Of our algorithms, and of those that the user has named."""
    return {
        key for name in (*ALGORITHMS, *_named_by_user) for key in find_algorithm(name).own_settings
    }
