"""Holds a stored run's config to the identity that it had."""

from collections.abc import Collection
from typing import Any

from fastc3po.config.settings import ADDED_SETTINGS, Settings
from fastc3po.errors import InputError
from fastc3po.learning.algorithm import POLICY_SETTINGS
from fastc3po.risk.custom import Unstored
from fastc3po.runs.identity.facts import Facts, Identity, identify
from fastc3po.runs.identity.fingerprints import UNKNOWN
from fastc3po.runs.store.config_file import Config
from fastc3po.worlds.training_task import TrainingTask

_RECORDED_ONLY = ("init.", "code.acts", "code.reads", "code.environment")  # No config shows these.


def idle_settings(settings: Settings, record: dict[str, Any]) -> set[str] | None:
    """Those that a user's algorithm did not read, as far as the record tells. None for ours."""
    if not settings.has_own_algorithm:
        return None
    return {
        name
        for name, value in settings.as_table().items()
        if name not in (*record.get("identity", ()), *POLICY_SETTINGS)
        and (name, value) not in ADDED_SETTINGS.items()
    }


def stored_identity(
    config: Config, task: TrainingTask, record: dict[str, Any], idle: Collection[str] | None
) -> Identity:
    """As it was when the run began. Only `steps` may have changed since."""
    settings = Settings.of(config.settings)
    functions = [*config.python_functions, *["risk"] * isinstance(settings.risk, Unstored)]
    functions += ["algo"] * settings.has_own_algorithm
    origins: Facts = {f"code.{name}": UNKNOWN for name in functions}
    if record["format"] == 1:  # which recorded none, and knew a parent only by its path
        origins |= dict.fromkeys(
            ["init.content", "init.variant"] * bool(settings.init), settings.init
        )
        return identify(task, settings, origins, idle)

    identity = Identity(dict(record["identity"]))
    recorded = identity.origins.items()
    origins |= {key: x for key, x in recorded if key in origins or key.startswith(_RECORDED_ONLY)}
    now = identify(task, settings, origins, idle).facts
    for key in identity.facts | now:
        if key != "steps" and now.get(key) != (then := identity.facts.get(key)):
            raise InputError(
                f"{config.path} does not fit the run, which was trained with {key} = {then!r}, "
                f"not {now.get(key)!r}. Undo that edit, or train anew with --config."
            )
    return identity
