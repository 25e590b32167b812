"""What the subcommands of dmp-train share."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

OutputDirectoryOption = Annotated[
    Path, typer.Option("--out", help="The directory for the results.", show_default=False)
]


def print_next_command(*arguments: str | Path) -> None:
    """Print a command that can be pasted into a shell, whatever characters its paths contain."""
    words = (
        # A relative path that starts with a dash would be parsed as an option.
        f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word)
        for word in arguments
    )
    print(f"Next: {shlex.join(words)}")
