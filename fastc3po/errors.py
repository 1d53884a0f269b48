"""The two failures whose message is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in what was asked for, found before anything is written."""


class TrainingError(RuntimeError):
    """Training or evaluation cannot go on: the simulator or the networks left the finite range."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    known = list(known)
    nearest = get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
