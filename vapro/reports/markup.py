"""The templates' filters, which turn names, sentences and numbers into safe HTML."""

from __future__ import annotations

import re

from markupsafe import Markup

from .. import words
from ..errors import printable

MAX_TEXT = 2000
# A word that is longer than this does not fit beside another on a phone.
LONG_WORD = 18
# A long name may go on in the next line after a sign, or before a capital letter.
BETWEEN_PARTS = re.compile(r"(?<=[/:_.,=(-])(?<!--)(?=[^/:_.,=(-])|(?<=[a-z])(?=[A-Z])")
BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:[µnm]?s|min|h|[kMG]B)\b)")


def as_text(value: object) -> object:
    """Every value in a template goes through this, before it is escaped."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value if len(value) <= MAX_TEXT else value[:MAX_TEXT] + " ...")
    return value


def _unbroken(text: str) -> Markup:
    """A browser would break a date, a range of ranks or an option such as --bind-to at a hyphen."""
    # The style is inline, because a notebook has no style sheet of ours.
    kept = '<span style="white-space: nowrap">{}</span>'
    return Markup(kept if "-" in text[:-1] else "{}").format(text)


def _word(word: str) -> Markup:
    if len(word) <= LONG_WORD:
        return _unbroken(word)
    # What has no parts, such as a hash, must still fit on the page.
    return Markup("<wbr>").join(
        _unbroken(part[at : at + LONG_WORD])
        for part in BETWEEN_PARTS.split(word)
        for at in range(0, len(part), LONG_WORD)
    )


def breakable(text: object) -> Markup:
    """Lets a long name or path break between its parts, and keeps a number with its unit."""
    joined = BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", str(as_text(str(text))))
    return Markup(" ").join(map(_word, joined.split(" ")))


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
    return breakable(words.duration(max(round(seconds, 6), 0.0)))


def signed(seconds: float) -> Markup:
    return breakable(words.signed(round(seconds, 6)))


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{max(share, 0):.0%}"


FILTERS = {each.__name__: each for each in (breakable, prose, duration, signed, percent)}
