"""Writes a job's timeline for other tools."""
