"""The digest in a run folder's name, by which a sweep knows the run again."""

import hashlib
from typing import Any

from fastc3po.config.settings import Settings
from fastc3po.worlds.tasks import AnyTask

# Where the defaults of `mjx` in format 1 are not today's.
_FORMAT_1 = {"hidden": (128, 128), "policy_lr": 1e-3, "value_lr": 1e-3}


def digest(task: AnyTask, settings: Settings) -> str:
    return _hash(task, vars(settings), {"worlds": settings.worlds, "generation": 2})


def format_1_digest(task: AnyTask, settings: Settings, given: dict[str, Any]) -> str:
    """Of the run that the same lines of a sweep file gave in format 1."""
    values = vars(settings)
    if (settings.engine, settings.preset) == ("mjx", "default"):
        values = values | _FORMAT_1 | given
    return _hash(task, values, {"worlds": given.get("worlds")})


def _hash(task: AnyTask, values: dict[str, Any], always: dict[str, Any]) -> str:
    # A setting is left out at its first default, so that adding one renames no run.
    first = vars(Settings()) | _FORMAT_1
    identity = {key: x for key, x in values.items() if x != first[key] and key != "compile"}
    identity |= {"task": task.to_dict(), "device": None, **always}
    described = repr(sorted((key, str(value)) for key, value in identity.items()))
    return hashlib.sha256(described.encode()).hexdigest()[:10]
