"""Fills the ledger from the ranks' summaries, for a job whose timeline has gaps."""
