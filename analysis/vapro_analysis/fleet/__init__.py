"""Ranks hosts over many different jobs: a history goes in, and a ranking comes out."""
