"""The commands that run, compare and show many runs."""

from typing import Any

COMMANDS: dict[str, Any] = {}
