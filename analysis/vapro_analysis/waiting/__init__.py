"""Who waited for whom: matching, clocks, time off the CPU, and waiting apart from transfer."""
