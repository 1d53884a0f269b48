"""Progress on standard error: a live line in a terminal, and a line now and then in a log."""

import textwrap
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

_LOG_INTERVAL_SECONDS = 10


class Progress:
    def __init__(self, total_steps: int, shown: bool, unit: str = "steps", label: str = "") -> None:
        """A `label` starts each line, for runs that share a terminal and so have no live line."""
        self._total, self._unit, self._prefix = total_steps, unit, label and f"{label}: "
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._origin: tuple[float, float] | None = None
        self._printed = -float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(Text(textwrap.indent(text, self._prefix)), soft_wrap=True)

    def update(self, step: float, figures: str = "") -> None:
        now = time.monotonic()
        parts = [f"{min(1, step / self._total):4.0%}", f"{int(step):,} {self._unit}"]
        if self._origin is None:
            self._origin = step, now  # the speed leaves out compilation, which came before
        elif step > self._origin[0] and now > self._origin[1]:
            speed = (step - self._origin[0]) / (now - self._origin[1])
            left = timedelta(seconds=round(max(0, self._total - step) / speed))
            parts += [f"{speed:,.{0 if speed >= 100 else 1}f} {self._unit}/s", f"{left} left"]
        line = "  ".join([*parts, figures]).rstrip()
        live = self._console.is_interactive and not self._prefix
        if now - self._printed < (0.1 if live else _LOG_INTERVAL_SECONDS) and step < self._total:
            return
        self._printed = now
        if live:
            self._live.start()
            self._live.update(Text(line), refresh=True)
        else:
            self.say(line)
