"""This module brings what earlier releases stored up to today's format.

No other module knows a format or an earlier default. Each function takes plain data as it was read
from a file, and returns it as this release would have written it. Today's format is unchanged.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from fastc3po.config.settings import READERS, Settings
from fastc3po.errors import InputError
from fastc3po.state import State, section

# Raise it when an older release would misread a new run, and keep reading every earlier format.
FORMAT = 4
UNKNOWN_CODE = "unknown"  # Format 1 has no fingerprints.

# The settings that each format added, with the values that earlier runs had in effect.
_ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {
        "activation": "tanh",
        "compile": "auto",
        "cost_risk": "neutral",
        "ease_in": 0.0,
        "entropy": 0.0,
        "keep": "last",
        "label": "",
        "lidar_power": 1,
        "limit_rule": "paper",
        "mirror": False,
        "peak_noise": 0.0,
    },
    3: {
        "action_repeat": 1,
        "bound_penalty": 0.0,
        "checks": 0,
        "final_noise": 0.0,
        "initial_drive": 0.0,
        "optimiser": "adam",
        "penalty_range": "",
        "wandb": "",
    },
    4: {
        "clip_penalty": 0.0,
        "closed_loop": 0.0,
        "least_batch": 0,
        "max_cost": 0.0,
        "normalise_observations": True,
        "overspeed_cost": 0.0,
        "precision": "float32",
        "safety_margin": 0.0,
    },
}
EARLIER_VALUES = {name: x for added in _ADDED_SETTINGS.values() for name, x in added.items()}


def require_known_format(path: Path, version: int) -> None:
    """Refuse a file of a later release."""
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this fastc3po reads up to format {FORMAT}. "
            "Upgrade fastc3po."
        )


def config_format(names: Collection[str]) -> int | None:
    """Infer which release wrote a config that has these setting `names`, and states no format.

    The answer is None for a file that a person wrote. They may also have copied a run's config and
    deleted a few lines, so most of a format's settings are enough.
    """
    first = READERS.keys() - EARLIER_VALUES.keys()
    is_recent = not _ADDED_SETTINGS[4].keys().isdisjoint(names)  # A run would have stated it.
    if is_recent or len(first & set(names)) < 0.8 * len(first):
        return None
    later = (
        n for n, added in _ADDED_SETTINGS.items() if len(added.keys() & names) > len(added) / 2
    )
    return max(later, default=1)


def upgrade_settings(settings: Mapping[str, Any], version: int, is_copy: bool) -> dict[str, Any]:
    """Add to the `settings` of a config in format `version` those that came later.

    In a run's own config, any that is missing came later. In a copy, a person may have deleted it.
    """
    since = version if is_copy or version == FORMAT else 1
    later = (added for number, added in _ADDED_SETTINGS.items() if number > since)
    return {name: value for added in later for name, value in added.items()} | dict(settings)


def upgrade_record(
    record: dict[str, Any], facts: dict[str, Any], code_names: Collection[str], init: str
) -> dict[str, Any]:
    """Upgrade the content of run.json.

    `facts` are the task and the effective settings of the run's config, and `code_names` and `init`
    are the user's code and the parent that it names. The `identity` stays as it was recorded, since
    the run's other files carry its digest. What that leaves out goes into `implied_settings`.
    """
    record = {"first_format": record["format"]} | record
    if record["first_format"] >= 4:
        return record
    # A setting was left out of an identity while it had the value from before it was added.
    implied = {name: x for name, x in EARLIER_VALUES.items() if facts.get(name) == x}
    if record["format"] == 1:  # which recorded no identity, and knew a parent only by its path
        identity = {name: value for name, value in facts.items() if name not in implied}
        identity |= {f"code.{name}": UNKNOWN_CODE for name in code_names}
        if init:
            identity |= {"init.content": init, "init.variant": init}
        record["identity"] = identity
    # Fingerprints were of bytecode, so only the names before them can still be compared.
    names = {"code.environment": ""} if record["first_format"] < 3 else {}
    for key, value in record["identity"].items():
        if key.startswith("code.") and isinstance(value, str):
            names[key] = "" if value == UNKNOWN_CODE else value.partition(" ")[0]
    return {"code": names} | record | {"implied_settings": implied}


def knows_parent_by_path(identity: Mapping[str, Any], init: str) -> bool:
    """Tell whether a run's `identity` has only the path `init` of its parent, as in format 1."""
    return bool(init) and identity.get("init.content") == init


def predates_sweep_values(record: Mapping[str, Any]) -> bool:
    """Tell whether a run began before runs stored the values that their sweep file gave."""
    return record["first_format"] < 4


def checkpoint_owner(owner: str | None, record: Mapping[str, Any], run: str) -> str | None:
    """Return a checkpoint's `owner`. Format 1 names none, and is taken to belong to `run`."""
    return run if owner is None and record["format"] == 1 else owner


def upgrade_checkpoint(saved: State, settings: Settings, fresh: State) -> State:
    """Upgrade a checkpoint, given its run's `settings` and the state of a `fresh` agent."""
    # Before format 3, the schedule followed the stored total, and no lengths were remembered.
    left = max(0, 1 - int(saved["step"]) / settings.total_steps) if settings.anneal else 1.0
    added = {"schedule_left": torch.tensor(left, dtype=torch.float64)}
    for key, tensor in fresh.items():
        part = key.partition(".")[0]
        # Format 1 may leave out an optimiser that has taken no step.
        is_unused = part.endswith("_optimiser") and not section(saved, part)
        if is_unused or key.startswith("shaping.lengths."):
            added[key] = tensor
    if str(settings.cost_risk).startswith("chance"):  # It was steered by a quantile before.
        added["share"] = torch.zeros(3, dtype=torch.float64)
    if section(saved, "worlds..episode"):  # mjx did not keep the last action, and no task read it.
        added["worlds..episode.action"] = torch.zeros(settings.worlds, 2)
    # Format 3 kept only a fallback's return and bound, and not their error or the cost.
    short = {key: x for key, x in saved.items() if key.endswith(".found") and len(x) == 2}
    padded = {key: torch.cat([x, x.new_tensor([0, torch.nan])]) for key, x in short.items()}
    return added | saved | padded


def upgrade_evaluation(
    content: dict[str, Any], record: Mapping[str, Any], owner: str, expected: Mapping[str, Any]
) -> dict[str, Any]:
    """Upgrade evaluation.json. One of format 1 gets the `owner` if its summary is as `expected`."""
    if "owner" in content or record["format"] > 1:
        return content
    fits = all(content["summary"][key] == value for key, value in expected.items())
    return content | {"owner": owner if fits else ""}


def upgrade_certificate(summary: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a certificate. Up to format 3 it had no verdict, and guessed at a worst cost."""
    if "verdict" in summary:
        return summary
    summary = summary | {"verdict": "certified" if summary["holds"] else "not_certified"}
    if summary["approximate"]:
        estimate, limit = summary["estimate"], summary["limit"]
        is_within = estimate is not None and estimate <= limit
        finding = "estimated to be met, with no guarantee" if is_within else "NOT kept"
        summary |= {
            "verdict": "estimated" if is_within else "not_certified",
            "holds": False,
            "bound": None,
            "max_cost": None,
            "statement": f"The limit of {limit:g} is {finding}. No worst cost was known. For a "
            "certificate, give the most that an episode can cost as --max-cost.",
            "grounds": f"That rests on {summary['episodes']:,} episodes.",
        }
    keys = ("holds", "bound", "estimate", "limit", "risk", "over_limit")
    limits = [{"name": "total"} | {key: summary[key] for key in keys}]
    return summary | {"obstacle": None, "limits": limits}
