"""The error for a task that cannot be used, and checked readers for a task's values."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

MAX_STEPS = 100_000  # of an episode
_MOST_NESTED = 20


class TaskError(ValueError):
    """A task, layout or engine that cannot be used. The message is meant for the user."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key  # The one at fault, such as "vases.count", where there is one.


class _Written(float):
    """A number from a file, which prints as it stands there."""

    text: str

    def __str__(self) -> str:
        return self.text


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError. It keeps the spelling of a number that `ambiguity` would refuse."""

    def parse_float(written: str) -> float:
        if not ambiguity("", written):
            return float(written)
        number = _Written(written)
        number.text = written
        return number

    def depth(value: Any) -> int:
        inner = [*value.values()] if isinstance(value, dict) else value
        return 1 + max(map(depth, inner), default=0) if isinstance(inner, list) else 0

    try:
        if depth(table := tomllib.loads(text, parse_float=parse_float)) <= _MOST_NESTED:
            return table
    except RecursionError:
        pass
    raise ValueError(f"Its brackets are nested more than {_MOST_NESTED} deep")


def ambiguity(key: str, value: object) -> str | None:
    """A sentence for a count such as 10.000, which is ten thousand in much of the world."""
    if found := re.fullmatch(r"([1-9]\d{0,2})\.000", str(value).strip()):
        return f"{key} = {found[0]} is ambiguous. Write {found[1]} or {found[1]}000."
    return None


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[nearest[0]]}?" if nearest else f"Use one of {', '.join(known)}."


def known_keys(values: Mapping[str, Any], known: list[str], prefix: str = "") -> dict[str, Any]:
    """`values`, with its keys in lower case."""
    clean = {}
    for key, value in values.items():
        if key.lower() not in known:
            raise TaskError(f"Unknown key {prefix + key!r}. {suggest(key, known)}", prefix + key)
        if key.lower() in clean:
            raise TaskError(f"The key {prefix}{key.lower()} is given twice.", prefix + key)
        clean[key.lower()] = value
    return clean


def choice(key: str, value: object, choices: tuple[str, ...]) -> str:
    if str(value).strip().lower() not in choices:
        raise TaskError(f"Unknown {key} {value!r}. {suggest(str(value), choices)}", key)
    return str(value).strip().lower()


def text(key: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise TaskError(f"{key} must be some text, not {value!r}.", key)
    return value


def number(key: str, value: object, low: float, high: float) -> float:
    given: Any = value  # It is compared as it is, since a huge integer has no float.
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= given <= high:
        raise TaskError(f"{key} must be a number from {low:g} to {high:g}, not {value!r:.80}.", key)
    return float(value)


def whole(key: str, value: object, low: int, high: int) -> int:
    if isinstance(value, float) and (message := ambiguity(key, value)):
        raise TaskError(message, key)
    if not (read := number(key, value, low, high)).is_integer():
        raise TaskError(f"{key} must be a whole number, not {value!r}.", key)
    return int(read)


def number_or_range(key: str, value: object, low: float, high: float) -> Any:
    """One float, or two that differ."""
    if not isinstance(value, list | tuple):
        return number(key, value, low, high)
    ends = tuple(number(key, end, low, high) for end in value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise TaskError(f"A range of {key} must be [low, high], not {value!r}.", key)
    return ends if ends[0] < ends[1] else ends[0]
