"""The recorder's functions, which native/src/bridge.c supplies inside a job.

Times are ticks. Until `join` succeeds, the others do nothing and return 0.
"""

def join(rank: int, size: int, /) -> int:
    """Start recording, or correct the rank. With size 0, the launcher says."""

def finish() -> int:
    """End the recording, or prevent one from starting."""

def site(operation: bytes, fields: bytes, /) -> int: ...
def define(fields: bytes, /) -> int:
    """Define an object, such as a process group, and return its number."""

def describe(fields: bytes, /) -> int:
    """Add a note about the process."""

def thread() -> int: ...
def ticks() -> int: ...
def collecting(stage: str, info: dict[str, int], /) -> None:
    """Time the garbage collector, as one of `gc.callbacks`."""

def begin(site: int, group: int, peer: int, tag: int, request: int = 0, /) -> int:
    """Open a call, and return its start."""

def end(
    site: int,
    group: int,
    peer: int,
    tag: int,
    request: int,
    start: int,
    size: int = 0,
    instant: int = 0,
    /,
) -> int:
    """Record a call, and return its end. A `start` of 0 means now.

    With an `instant` of 0 the call ends now, and with 1 it ends at its start.
    Any larger `instant` is the time at which it ended.
    """

def cancel() -> int:
    """Close a call without recording it."""

def also(end: int, request: int, /) -> int:
    """Add a request to the call that has just ended."""

def rows(table: bytes, values: bytes, count: int, /) -> int: ...
