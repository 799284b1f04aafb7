"""Tells of the ranks that a source lacks."""

from __future__ import annotations

from vapro_analysis.model.job import Job

from ..words import rank_list


def note_missing(job: Job, size: int, remedy: str = "") -> None:
    job.missing_ranks = sorted(set(range(size)) - {rank.number for rank in job.ranks})
    if job.missing_ranks:
        who = rank_list(job.missing_ranks)
        job.warnings.append(
            f"No events from {who} were found, so the report cannot say why other ranks waited for "
            f"them. {remedy}".strip()
        )
