"""`vapro fleet`: collects jobs' reports, stores them, and shows the ranking of their hosts.

The package cannot be called `fleet`, since `vapro.fleet` is the function.
"""
