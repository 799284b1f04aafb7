"""Event tables, and the way from a table to a Job, which other readers share."""
