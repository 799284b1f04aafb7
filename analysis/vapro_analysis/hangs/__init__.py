"""Waits that never ended, and the ranks that they wait for."""
