"""A finding, with the fields of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Spike:
    rank: int
    step: int | None
    start_s: float
    excess_s: float


@dataclass
class Competitor:
    name: str
    pid: int
    user: str | None
    own: bool
    cpu_s: float


@dataclass
class CodeLine:
    function: str
    file: str | None
    line: int | None


@dataclass
class CodeShare(CodeLine):
    share: float


@dataclass
class StackGroup:
    ranks: list[int]
    frames: list[CodeLine]


@dataclass(kw_only=True)
class Finding:
    kind: str
    category: str
    cause: str
    confidence: str
    ranks: list[int]
    hosts: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    start_s: float
    end_s: float
    start_step: int | None = None
    end_step: int | None = None
    slowdown: float | None = None
    lost_s: float | None = None
    period_s: float | None = None
    period_steps: float | None = None
    site: str
    evidence: list[str]
    advice: str
    share_s: float = 0.0
    breakdown: dict[str, float] = field(default_factory=dict)  # by the channels' names
    spikes: list[Spike] = field(default_factory=list)
    competitors: list[Competitor] = field(default_factory=list)
    code: list[CodeShare] = field(default_factory=list)
    stacks: list[StackGroup] = field(default_factory=list)
    spike_count: int | None = None  # spikes that several ranks had at once count as one
    spike_s: float | None = None  # a spike's mean excess
    core: int | None = None  # the one core at fault, which the advice names
    own_contention: bool = False  # the job's own ranks, threads or children took the core
