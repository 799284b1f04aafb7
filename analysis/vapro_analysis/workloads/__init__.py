"""Which repeats are comparable, and what each takes when nothing disturbs it."""
