"""A request is a collective or message that has been started."""

from __future__ import annotations

from collections.abc import Iterable

# One is made for every call, and a list is cheaper to make than a class's instance.
Request = list[int]
# Its fields. SITE is the site of its wait. NUMBER is set to 0 when the request is complete.
SITE, GROUP, PEER, TAG, NUMBER = range(5)
# In the PEER field, 0 means no peer, and rank r is FIRST_PEER + r.
ANY_PEER, FIRST_PEER = 1, 2


def still_open(requests: Iterable[Request]) -> list[Request]:
    return [request for request in requests if request[NUMBER]]
