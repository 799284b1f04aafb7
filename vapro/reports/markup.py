"""The templates' filters, which turn names, sentences and numbers into safe HTML."""

from __future__ import annotations

import re

from markupsafe import Markup

from .. import words
from ..errors import printable
from .axes import time_label

MAX_TEXT = 2000
# A word that is longer than this does not fit beside another on a phone.
LONG_WORD = 18
# A long name may go on in the next line after a sign, or before a capital letter.
BETWEEN_PARTS = re.compile(r"(?<=[/:_.,=(])(?=[^/:_.,=(])|(?<=[a-z])(?=[A-Z])")
BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:[µnm]?s|min|h|[kMG]B)\b)")


def as_text(value: object) -> object:
    """Every value in a template goes through this, before it is escaped."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value if len(value) <= MAX_TEXT else value[:MAX_TEXT] + " ...")
    return value


def _parts(word: str) -> list[str]:
    parts = BETWEEN_PARTS.split(word) if len(word) > LONG_WORD else [word]
    # What has no parts, such as a hash, must still fit on the page.
    return [part[at : at + LONG_WORD] for part in parts for at in range(0, len(part), LONG_WORD)]


def breakable(text: object) -> Markup:
    """Lets a long name or path break between its parts, and keeps a number with its unit."""
    joined = BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", str(as_text(str(text))))
    return Markup(" ").join(Markup("<wbr>").join(_parts(word)) for word in joined.split(" "))


def prose(text: str) -> Markup:
    """Shows what lies between backticks as code."""
    parts = str(as_text(text)).split("`")
    if len(parts) % 2 == 0:
        return breakable(text)
    shown = map(breakable, parts)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(shown)
    )


def duration(seconds: float) -> Markup:
    """Tables hold differences and sums, whose rounding errors must not show."""
    return breakable(words.duration(seconds) if seconds >= 1e-3 else time_label(round(seconds, 6)))


def signed(seconds: float) -> Markup:
    size = duration(abs(seconds))
    return size if size == "0" else Markup("-" if seconds < 0 else "+") + size


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{max(share, 0):.0%}"


FILTERS = {each.__name__: each for each in (breakable, prose, duration, signed, percent)}
