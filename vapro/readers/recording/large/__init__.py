"""Recordings that are too large to hold, read in windows."""
