"""Lists the launches that a source holds, so that each can be read when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from vapro_analysis.model.job import Job

from ..errors import InputError

MAX_LISTED = 6


@dataclass(frozen=True)
class Entry:
    title: str
    size: float  # rank time, or anything else that orders the launches of one source
    read: Callable[[], Job]


def _unchanged(job: Job) -> Job:
    return job


@dataclass
class Catalog:
    """Launches are numbered from 1."""

    entries: list[Entry]
    warnings: list[str] = field(default_factory=list)  # these hold for every launch
    holder: str = "The recording holds"

    @classmethod
    def of(cls, job: Job) -> Catalog:
        """For a source that has only one launch."""
        return cls([Entry("", 0.0, partial(_unchanged, job))])

    @property
    def numbers(self) -> range:
        return range(1, len(self.entries) + 1)

    def size(self, number: int) -> float:
        return self.entries[number - 1].size

    def choose(self, number: int | None) -> int:
        """The launch that the user asked for, or else the largest."""
        if number is None:
            return max(self.numbers, key=self.size)
        if number not in self.numbers:
            raise InputError(f"there is no launch {number}; choose from 1 to {len(self.entries)}")
        return number

    def read(self, number: int) -> Job:
        job = self.entries[number - 1].read()
        job.warnings[:0] = [each for each in self.warnings if each not in job.warnings]
        return job

    def read_one(self, number: int | None) -> Job:
        """For a caller that takes a single launch. A warning names those that it leaves out."""
        chosen = self.choose(number)
        job = self.read(chosen)
        if number is None:
            job.warnings[:0] = self.notes(chosen)
        return job

    def notes(self, chosen: int, verdicts: Mapping[int, str] | None = None) -> list[str]:
        """The warning that there are other launches, if there are."""
        if len(self.entries) == 1:
            return []
        listed = [
            f"{number}: {entry.title}" + (f", {verdicts[number]}" if verdicts else "")
            for number, entry in enumerate(self.entries[:MAX_LISTED], 1)
        ]
        if len(self.entries) > MAX_LISTED:
            listed.append("...")
        return [
            f"{self.holder} {len(self.entries)} launches ({'; '.join(listed)}). This is launch "
            f"{chosen}. Use --launch N to see another."
        ]
