"""Starts a job with the collector in it."""
