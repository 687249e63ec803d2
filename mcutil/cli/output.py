"""What every command prints: JSON, errors, and text that is safe to show. It does not import rich."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from enum import IntEnum

import click

from mcutil.errors import McutilError

JSON_WANTED = "mcutil.json"


class Exit(IntEnum):
    DONE = 0
    FINDING = 1
    USAGE = 2
    INCONCLUSIVE = 3


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def shell_command(words: Iterable[object]) -> str:
    """A command line that the user can paste."""
    arguments = [str(word) for word in words]
    if os.name != "nt":
        return shlex.join(arguments)
    return " ".join(map(windows_word, arguments))


def windows_word(text: str) -> str:
    """One argument for both cmd and PowerShell, which have no escape character in common."""
    if re.fullmatch(r"[\w.:=/\\-]+", text):
        return text
    # These work even between quotes. mcutil expands wildcards on Windows, so the file is still found.
    return '"' + re.sub('[$%!`"\u201c-\u201e]', "?", text) + '"'


def print_json(result: Mapping[str, object]) -> None:
    # Indenting is for people, and takes the slow encoder.
    click.echo(json.dumps(result, indent=2 if sys.stdout.isatty() else None))


def print_json_error(message: str) -> None:
    if click.get_current_context().meta.get(JSON_WANTED):
        print_json({"error": message})


def print_error(error: McutilError) -> None:
    print_json_error(str(error))
    complain(error)


def complain(error: McutilError) -> None:
    remark(f"mcutil: {error}")


def remark(text: str) -> None:
    """On stderr, so that it stays out of a pipe."""
    click.echo(printable(text), err=True)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
