"""This module defines the errors and warnings whose messages are written for the user."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Reports a mistake in what was asked for, found before anything is written."""


class BusyError(InputError):
    """Reports that another process is writing to the run folder."""


class NoRoomError(InputError):
    """Reports that too little memory is free for what was asked for."""


class TrainingError(RuntimeError):
    """Reports that training or evaluation cannot go on, as after a NaN or on a full disk."""


class Interrupted(KeyboardInterrupt):
    """Reports that a signal stopped training. The message says how to resume."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        """Let pickle bring the interruption back from another process."""
        return type(self), (str(self), self.signal)


class UncertifiedWarning(UserWarning):
    """Warns that an exported policy has no certificate of its run's limit."""


class CompilationError(TrainingError):
    """Reports that compiled or captured code failed to build, or differs from the eager code."""

    def __init__(self, what: str, cause: object) -> None:
        lines = str(cause).strip().splitlines() or [type(cause).__name__]
        self.finding = f"The {what} failed: {lines[0].rstrip('.')}."
        super().__init__(
            f"{self.finding} Train or resume with --compile off, and report this with the output "
            "of fastc3po doctor."
        )
        self._arguments = what, lines[0]

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Let pickle bring the error back from another process."""
        return type(self), self._arguments


# A handler of such an error. If it returns, the eager code takes over.
OnFailure = Callable[[CompilationError], None]
# What a handler's warning then says. The GPU check fails a command that prints it.
FALLBACK_NOTICE = "That part runs eagerly instead, which is slower."


def stop(error: CompilationError) -> None:
    """Handle a failed compilation by raising its error, with no fallback to eager code."""
    raise error


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists all of them."""
    spelt = {each.lower(): each for each in known}
    if nearest := get_close_matches(name.lower(), spelt, n=1):
        return f"Did you mean {spelt[nearest[0]]!r}?"
    return f"Choose from: {', '.join(spelt.values())}."
