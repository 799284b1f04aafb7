"""Enters every second of a window once: expected, waiting, not judged, or excess."""
