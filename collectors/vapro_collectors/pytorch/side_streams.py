"""Keeps the requests that a side CUDA stream has waited for, but the main stream has not."""

from __future__ import annotations

from typing import Any

from .request import NUMBER, SITE, Request, still_open

MAX_OPEN = 1024
# The stream on which the backend runs what nobody has waited for yet.
BACKEND = -1


class SideStreams:
    def __init__(self) -> None:
        self._by_stream: dict[int, list[Request]] = {}
        self._of_last_step: list[Request] = []
        # The program waits for these sites' requests in a way that the collector cannot see.
        self._unseen_sites: set[int] = set()
        # By stream, an event that follows its last such request.
        self.tails: dict[int, Any] = {}

    @property
    def has_requests(self) -> bool:
        return bool(self._by_stream)

    def add(self, stream: int, requests: list[Request]) -> None:
        known = self._by_stream.get(stream, [])
        if len(known) > 2 * MAX_OPEN or (known and not known[0][NUMBER]):
            known = still_open(known)[-MAX_OPEN:]
        known += requests
        self._by_stream[stream] = known

    def open_on(self, stream: int) -> list[Request]:
        # Streams that wait for each other hand one request back and forth.
        found = {id(each): each for each in still_open(self._by_stream.get(stream, ()))}
        if stream in self._by_stream:
            self._by_stream[stream] = list(found.values())
        return list(found.values())

    def all_open(self) -> list[Request]:
        streams = list(self._by_stream)
        return list({id(r): r for each in streams for r in self.open_on(each)}.values())

    def is_waited_unseen(self, request: Request) -> bool:
        return request[SITE] in self._unseen_sites

    def end_step(self) -> None:
        """Close the requests that stayed open for a whole step. Their waits were not visible."""
        for request in still_open(self._of_last_step):
            self._unseen_sites.add(request[SITE])
            request[NUMBER] = 0
        streams = [each for each in list(self._by_stream) if each != BACKEND]
        self._of_last_step = [request for each in streams for request in self.open_on(each)]
