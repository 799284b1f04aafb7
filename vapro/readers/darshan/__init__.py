"""Darshan logs, which hold a job's IO."""
