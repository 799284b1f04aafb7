"""Cuts a large job into windows, so that the engine never holds all of it."""
