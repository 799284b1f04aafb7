"""Follows a running job."""
