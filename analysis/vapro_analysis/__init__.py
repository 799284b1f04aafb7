"""vapro's engine: tables in, findings out. Programs should import `vapro` instead."""
