"""What the commands' flags share."""

from typing import Annotated, Any

import tyro

# Values stay text here, so that flags, files and Python arguments pass the same checks.
RunArgument = Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]


def option(metavar: str, text: str | None = None, aliases: tuple[str, ...] = ()) -> Any:
    return tyro.conf.arg(metavar=metavar, help=text, help_behavior_hint="", aliases=aliases or None)


Algo = Annotated[
    str | None, option("MODULE:NAME", "Your own algorithm again, where its policy needs that code.")
]
