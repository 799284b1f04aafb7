"""A collective or message that has been started. It is a list, since one is made for each call."""

from __future__ import annotations

from collections.abc import Iterable

# The site of its wait, its group, peer and tag, and its number, which is 0 once it is done.
Request = list[int]
SITE, PEER, NUMBER = 0, 2, 4


def still_open(requests: Iterable[Request]) -> list[Request]:
    return [request for request in requests if request[NUMBER]]
