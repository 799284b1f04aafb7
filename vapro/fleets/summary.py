"""The part of a JSON report that the fleet needs, checked field by field."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Annotated, Any, Literal

import msgspec

from ..errors import InputError

# Up to the year 2500. Anything beyond it is damage, and so is NaN.
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1.7e10)]
Offset = Annotated[float, msgspec.Meta(ge=-1.7e10, le=1.7e10)]
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{1,14}$")]

# Older reports say these only in words. Newer ones have `core`, `own_contention` and `job`.
CORE = re.compile(r"\b(core \d+) of ")
OWN_THREADS = re.compile(r"the job's other threads used|ranks may run on only")
FEW_HOSTS = "To run elsewhere: sbatch"


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).digest()


class Competitor(msgspec.Struct):
    name: str | None = None
    own: bool | None = None
    cpu_s: float | None = None


class Finding(msgspec.Struct):
    kind: str
    cause: str
    hosts: list[str]
    ranks: list[int] = []
    devices: list[str] = []
    start_s: Offset | None = None
    end_s: Offset | None = None
    slowdown: Annotated[float, msgspec.Meta(ge=0, le=1e18)] | None = None
    lost_s: Offset | None = None
    evidence: list[str] = []
    advice: str = ""
    competitors: list[Competitor] = []
    core: int | msgspec.UnsetType | None = msgspec.UNSET
    own_contention: bool | None = None

    @property
    def rival(self) -> str | None:
        """Whose process took the core: `own`, `other`, or None if that is unknown."""
        if self.cause != "cpu_contention":
            return None
        own_s = sum(each.cpu_s or 0 for each in self.competitors if each.own)
        others_s = sum(each.cpu_s or 0 for each in self.competitors if not each.own)
        own_contention = self.own_contention
        if own_contention is None:
            own_contention = any(map(OWN_THREADS.search, self.evidence))
        if own_contention and others_s <= own_s:
            return "own"
        if not self.competitors:
            return None
        is_own = own_s > others_s or all(each.own for each in self.competitors)
        return "own" if is_own else "other"

    @property
    def process(self) -> str | None:
        """The largest competitor from outside the job."""
        return next((each.name for each in self.competitors if not each.own), None)

    def place_on(self, host: str) -> str | None:
        """The core or GPU, if it was only one."""
        suffix = f" of {host}"
        devices = {each.removesuffix(suffix) for each in self.devices if each.endswith(suffix)}
        if devices and self.cause in ("gpu", "unknown"):
            return devices.pop() if len(devices) == 1 else None
        if self.core is msgspec.UNSET:
            named = CORE.search(self.advice)
            return named[1] if named else None
        return None if self.core is None else f"core {self.core}"


class JobFacts(msgspec.Struct):
    id: str | int | None = None
    user: str | None = None
    program: str | None = None
    hosts: dict[str, list[int]] | None = None


class Pace(msgspec.Struct):
    host: str
    workload: Digest
    repeat_s: Annotated[float, msgspec.Meta(ge=0, le=1e18)]
    total_s: Seconds


class Summary(msgspec.Struct):
    """Fields that later versions add are ignored."""

    schema: Literal[1]
    verdict: str
    findings: list[Finding]
    ranks: int | None = None
    start_unix: Offset | None = None
    wall_s: Seconds | None = None
    calls: dict[str, int] = {}
    job: JobFacts | None = None
    paces: list[Pace] = []
    warnings: list[str] = []

    @property
    def facts(self) -> JobFacts:
        return self.job or JobFacts()

    @property
    def hosts(self) -> dict[str, list[int]]:
        """With their ranks. An old report gives only those that its findings name."""
        named = {host: each.ranks for each in self.findings for host in each.hosts}
        return named | (self.facts.hosts or {})

    @property
    def host_count(self) -> int:
        """For an old report, the least that the job can have had."""
        if self.job is not None:
            return len(self.hosts)
        halves = [len(each.hosts) for each in self.findings if FEW_HOSTS in each.advice]
        return max(len(self.hosts), 2 * max(halves, default=0))

    @property
    def identity(self) -> bytes:
        """Equal for a job's recording, its report, and copies of them anywhere."""
        facts = self.facts
        known = [facts.id, facts.user, facts.program, facts.hosts]
        if self.start_unix is None:
            faults = [(each.cause, each.hosts) for each in self.findings]
            return digest(known, self.wall_s, self.calls, faults)
        # A recording that has grown since it was first read is still the same job.
        return digest(known, round(self.start_unix, 3), None if facts.id else self.wall_s)

    def role_of(self, ranks: list[int], host_count: int) -> int:
        """Equal for hosts that had the same part in the same program."""
        program = self.facts.program or sorted(self.calls)
        return int.from_bytes(digest(program, min(ranks, default=0), host_count == 1)[:7], "big")


def summary_of(report: Any) -> Summary:
    """Raises InputError for anything but the report of a job that recorded something."""
    if not isinstance(report, dict) or "verdict" not in report:
        raise InputError("it is not a report of vapro")
    if isinstance(schema := report.get("schema"), int) and schema > 1:
        raise InputError(f"the report has schema {schema}; a newer vapro can read it")
    try:
        # A name may hold bytes that are not UTF-8, which no later step could write.
        text = json.dumps(report, ensure_ascii=False).encode(errors="replace")
        summary = msgspec.json.decode(text, type=Summary)
    except msgspec.MsgspecError as error:
        raise InputError(f"the report is damaged ({error})") from None
    if summary.wall_s is None and not summary.findings and not summary.hosts:
        raise InputError(" ".join(["the job recorded nothing.", *summary.warnings[:1]]))
    return summary
