"""Divides the ledger's excess among faults and noise."""
