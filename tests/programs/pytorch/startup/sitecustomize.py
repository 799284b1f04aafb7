"""Collecting garbage takes over a third of the time in which torch loads and unloads."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
