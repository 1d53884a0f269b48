"""Users' names, made fit to show."""

from typing import Any

from fastc3po.config.readers import is_printable


def printable(value: Any) -> str:
    """`value` on one line, with control characters and undecodable bytes spelt as escapes."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return "".join(char if is_printable(char) else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
