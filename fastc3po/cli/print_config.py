"""This module writes the output of `fastc3po train --print-config`."""

from dataclasses import fields
from typing import Any

import tomli_w

from fastc3po.config.settings import GROUPS
from fastc3po.resolve.checks import require_effect
from fastc3po.resolve.defaults import resolve_with_sources
from fastc3po.resolve.relevance import unused_settings
from fastc3po.resolve.request import read_request
from fastc3po.runs.fine_tuning import Parent


def explained_config(task: str | None, config: str | None, flags: dict[str, Any]) -> str:
    """Return the settings that `train` would use as TOML, each with its source in a comment.

    A setting that the run would ignore is commented out, so that `--config` takes the text.
    """
    request = read_request(task, config, flags)
    given = request.given
    inherited = Parent(given["init"]).inherited(given) if given.get("init") else {}
    resolved = resolve_with_sources(request.task, given, 1, inherited)
    settings, sources = resolved.settings, resolved.sources
    require_effect(request, settings)
    table = settings.as_table()
    unused = unused_settings(settings, discrete=bool(request.task.spaces.choices))

    def line(name: str) -> str:
        entry = _one_line(name, table[name])
        if name in unused:
            return f"# {entry:<28}  # unused {unused[name]}"
        source = sources.get(name, "default")
        return f"{entry:<30}  # {request.sources[name] if source == 'given' else source}"

    sections = {name: [each.name for each in fields(group)] for name, group in GROUPS.items()}
    if settings.own:
        sections[settings.algo] = list(settings.own)
    blocks = [f"# {title}\n" + "\n".join(map(line, names)) for title, names in sections.items()]
    entry = request.task_source or request.task.entry
    return "\n\n".join([*blocks, tomli_w.dumps({"task": entry})])


def _one_line(name: str, value: Any) -> str:
    """Write one setting as TOML. A table is inline, or the settings after it would belong to it."""
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(_one_line(*each) for each in value.items())} }}"
    if isinstance(value, list):
        return f"{name} = {value}"
    return tomli_w.dumps({name: value}).strip()
