"""Errors that are the user's to fix."""

from __future__ import annotations


class InputError(ValueError):
    """Bad input. The message is one line that names the file, the cause and the remedy."""


def printable(text: object) -> str:
    """Text from a job or a file, with nothing left in it that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
