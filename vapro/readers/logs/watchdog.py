"""Reads the timeouts of PyTorch's NCCL watchdog as the calls that a hung job left open."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vapro_analysis.model.job import Issued, Job, RankState

from ...errors import printable
from ...words import rank_list
from .lines import MAX_LINE, NO_RANK, any_of, blocks, ranks_of, rows_with

TIMEOUT = (
    r"Watchdog caught collective operation timeout: WorkNCCL\((?:SeqNum=(?P<number>\d{1,18}), )?"
    r"OpType=(?P<operation>\w+),(?: NumelIn=(?P<size>\d+),)?.*?ran for (?P<ms>\d{1,12}) millis"
)
STATUS = (
    r"ast enqueued (?:NCCL )?work: (?P<enqueued>-?\d{1,18}), "
    r"last completed (?:NCCL )?work: (?P<completed>-?\d{1,18})"
)
FRAME = r'\]: +File "(?P<file>[^"]+)", line (?P<line>\d+)'
ERROR = r"\]: (?P<error>[\w.]*(?:Error|Exception)\b.*)"
WORLD_SIZE = r"(?i)\b(?:world[ _]size|nranks)\W{1,3}(?P<size>\d{1,6})\b"
# torch's prefix has the rank in the job. The watchdog's own words have that in the process group.
RANKS = (r"\[rank(\d{1,6})\]", r"\bRank (\d{1,6})\]")
GROUP = r"\[PG (?:ID \d+ PG GUID )?(\d+)"
DEFAULT_GROUP = "0"
OPERATIONS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
}


@dataclass
class _RankState:
    timeout: re.Match[str] | None = None
    group: str = DEFAULT_GROUP  # the one that it timed out in
    progress: dict[str, tuple[int, int]] = field(default_factory=dict)  # enqueued and completed
    frame: str = ""
    error: str = ""


def _note(state: _RankState, line: str) -> None:
    group = re.search(GROUP, line)
    timeout, status = re.search(TIMEOUT, line), re.search(STATUS, line)
    state.timeout = state.timeout or timeout
    if group and (timeout or "detected by watchdog" in line):
        state.group = group[1]
    if status:
        name = group[1] if group else DEFAULT_GROUP
        state.progress.setdefault(name, (int(status["enqueued"]), int(status["completed"])))
    elif frame := re.search(FRAME, line):
        state.frame = f"{Path(frame['file']).name}:{frame['line']}"
    elif error := re.search(ERROR, line):
        state.error = printable(error["error"].strip().rstrip(".")[:120])


def _read_states(path: Path, last_lines: range) -> tuple[dict[int, _RankState], int]:
    """What each rank said in those lines, and how many ranks the log shows at the least."""
    states: dict[int, _RankState] = {}
    size = 0
    wanted = any_of((TIMEOUT, STATUS, FRAME, ERROR))
    for block in blocks(path, []):
        lines = block.lines[: max(last_lines.stop - block.first, 0)]
        labels = ranks_of(lines)
        # A rank prints many lines. A single such number is something else, as in a list.
        numbers, counts = np.unique(labels, return_counts=True)
        known = numbers[(numbers != NO_RANK) & (numbers <= 2 * len(numbers)) & (counts > 1)]
        size = max(size, int(known.max(initial=-1)) + 1)
        for line in lines.take(rows_with(lines, WORLD_SIZE)[:100]).to_pylist():
            size = max(size, int(found["size"]) if (found := re.search(WORLD_SIZE, line)) else 0)
        rows = rows_with(lines, wanted)
        for row in rows[block.first + rows >= last_lines.start].tolist():
            line = lines[row].as_py()[:MAX_LINE]
            named = (int(found[1]) for each in RANKS if (found := re.search(each, line)))
            rank = next(named, int(labels[row]))
            if rank != NO_RANK or re.search(TIMEOUT, line):
                _note(states.setdefault(max(rank, 0), _RankState()), line)
        if block.first + len(lines) >= last_lines.stop:
            break
    return states, max(size, max(states, default=0) + 1)


def _operation(name: str) -> str:
    plain = name.lower().strip("_").removesuffix("_base")
    return OPERATIONS.get(plain, plain)


def _timed_out(rank: int, state: _RankState, timeout: re.Match[str], since: float) -> Issued:
    operation = _operation(timeout["operation"])
    # Messages are numbered by each pair of ranks, so that no two such numbers compare.
    is_message = operation in ("send", "recv", "coalesced")
    # Only these need the same size on every rank.
    size = timeout["size"] if operation in ("all_reduce", "broadcast", "reduce") else None
    return Issued(
        rank=rank,
        group=f"{state.group} ({operation} {timeout['number']})" if is_message else state.group,
        number=int(timeout["number"] or 1),
        operation=operation,
        arguments=f"of {size} elements" if size else "",
        time=since,
        is_open=True,
        peer=None,
        site="",
        state=RankState.WAITING,
        until=since + int(timeout["ms"]) / 1e3,
    )


def _place(rank: int, state: _RankState, waits: list[Issued], since: float) -> Issued | None:
    """Where a rank is that reported no timeout of its own."""
    for call in waits:
        enqueued, completed = state.progress.get(call.group, (0, 0))
        if completed < (call.number or 0) <= enqueued:
            return replace(call, rank=rank)
    if state.error:
        what, site, rank_state = state.error, state.frame, RankState.ENDED
    elif state.progress:
        group, (enqueued, _) = next(iter(state.progress.items()))
        what, site, rank_state = f"collective {enqueued} of group {group}", "", RankState.COMPUTING
    else:
        return None
    return Issued(rank, "", None, what, "", since, False, None, site, rank_state)


def add_timeouts(job: Job, path: Path, last_lines: range, ran_s: float) -> bool:
    """`last_lines` follow the launch's last step, which ended `ran_s` after its start."""
    states, size = _read_states(path, last_lines)
    waits = [_timed_out(r, s, s.timeout, ran_s) for r, s in sorted(states.items()) if s.timeout]
    if not waits:
        return False
    distinct = list({(call.group, call.number): call for call in waits}.values())
    others = [_place(r, s, distinct, ran_s) for r, s in sorted(states.items()) if not s.timeout]
    places = waits + [each for each in others if each]
    # The engine counts a hang's time from the earliest call.
    origin = Issued(waits[0].rank, "", None, "", "", 0.0, False, None, "")
    job.issued, job.size = [origin, *places], size
    job.missing_ranks = sorted(set(range(size)) - {each.rank for each in places})
    # A log does not list a group's members. Any rank that waits in no other group may be one.
    idle = set(range(size)) - {each.rank for each in places if each.is_open}
    for group in {call.group for call in waits}:
        job.groups[group] = sorted(idle | {each.rank for each in places if each.group == group})
    job.is_whole_job = False
    note = f"The NCCL watchdog timed out on {rank_list([call.rank for call in waits])}."
    if job.missing_ranks:
        note += f" The log does not show what {rank_list(job.missing_ranks)} did."
    job.warnings.insert(0, note)
    return True
