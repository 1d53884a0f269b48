"""This module shows progress on standard error: live in a terminal, and periodically in a log."""

import textwrap
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

_LOG_INTERVAL_SECONDS = 10


class Progress:
    """Shows how far a command has come, out of a `total` that is None if it is unknown.

    A `label` starts each line, for runs that share a terminal and so have no live line.
    """

    def __init__(
        self, total: int | None, shown: bool, unit: str = "steps", label: str = ""
    ) -> None:
        self._prefix = f"{label}: " if label else ""
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self.restart(total, unit)

    def restart(self, total: int | None, unit: str) -> None:
        """Count something else from now on, on the same line."""
        self._total, self._unit = total, unit
        self._origin: tuple[float, float] | None = None
        self._printed = -float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        """Print `text` above the progress line."""
        self._console.print(Text(textwrap.indent(text, self._prefix)), soft_wrap=True)

    def update(self, count: float, figures: str = "") -> None:
        """Show `count` with the speed, the time left and any `figures`, if a line is due."""
        now, total = time.monotonic(), self._total
        if self._origin is None:
            self._origin = count, now  # the speed leaves out compilation, which came before
        live = self._console.is_interactive and not self._prefix
        is_done = total is not None and count >= total
        interval = 0.1 if live else _LOG_INTERVAL_SECONDS
        if now - self._printed < interval and not is_done:
            return
        if not live and not total and count < 1:  # A log would keep the line "0 episodes".
            return
        self._printed = now

        parts = [f"{min(1, count / total):4.0%}"] if total else []
        parts.append(f"{int(count):,} {self._unit}")
        first_count, first_time = self._origin
        if count > first_count and now > first_time:
            speed = (count - first_count) / (now - first_time)
            decimals = 0 if speed >= 100 else 1
            parts.append(f"{speed:,.{decimals}f} {self._unit}/s")
            if total:
                parts.append(f"{timedelta(seconds=round(max(0, total - count) / speed))} left")
        line = "  ".join([*parts, figures]).rstrip()
        if live:
            self._live.start()
            self._live.update(Text(line), refresh=True)
        else:
            self.say(line)
