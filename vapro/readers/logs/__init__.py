"""Reads step times from logs: those of known programs, or any by a regular expression.

`choice` finds the application, `scan` its lines and marks, `launches` the intervals between those
lines, and `job` makes a job of each launch.
"""

from .advice import pattern_advice
from .pattern import open_matches
from .reader import LOGS
from .tensorboard import EVENT_FILES

READERS = (EVENT_FILES, LOGS)

__all__ = ["READERS", "open_matches", "pattern_advice"]
