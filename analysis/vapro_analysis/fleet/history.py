"""What is known of many jobs, as tables. A column named after a table holds its row numbers."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd


@dataclass
class History:
    """Times that end in `_unix` are NaN for a job without a date."""

    # name, id, user, program, start_unix, wall_s, host_count, lists_hosts, is_judged.
    # A report from before `job` existed does not list its hosts. It has runs only where it blames.
    jobs: pd.DataFrame
    # One job on one host: job, host, role. Equal roles are the same ranks of the same program.
    runs: pd.DataFrame
    # run, workload, repeat_s, total_s
    paces: pd.DataFrame
    # The findings: job, kind, cause, start_s, end_s, lost_s, slowdown, host_count, is_first_rank,
    # and `rival`, which says whose process took the core: `own`, `other` or nothing.
    faults: pd.DataFrame
    # Each host that a finding names: fault, run, place (a core or GPU), process.
    blames: pd.DataFrame
