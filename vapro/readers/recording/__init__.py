"""Reads vapro's own recordings."""
