"""Line wrapping for a spec's text."""

import re
import textwrap
from collections.abc import Iterable

WIDTH = 110
SOFT_BREAK = "\0"
"""Stands for a space at which a long line may be broken."""


def wrapped(margin: str, text: str) -> list[str]:
    """A line, continued under its first field where it would be too long."""
    first, *pieces = text.split(SOFT_BREAK)
    opening = re.search(r"[\[{]", first)
    indent = " " * (len(margin) + (opening.end() if opening else 2))
    lines = [margin + first]
    for piece in pieces:
        if len(lines[-1]) + len(piece) < WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(indent + piece)
    return lines


def unbreakable(text: str) -> str:
    return text.replace(SOFT_BREAK, " ")


def comment(notes: Iterable[str]) -> str:
    """Notes as comment lines, from which no character can break out."""
    wrapper = textwrap.TextWrapper(WIDTH, initial_indent="# ", subsequent_indent="#   ")
    lines = []
    for note in notes:
        printable = "".join(character if character.isprintable() else " " for character in note)
        lines += wrapper.wrap(printable)
    return "".join(f"{line}\n" for line in lines)
