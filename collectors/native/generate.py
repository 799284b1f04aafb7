"""Write the MPI wrappers and the list of operations from calls.txt.

Usage: generate.py TABLE OUTPUT_DIR

Every MPI argument is an integer or a pointer, so a wrapper takes machine words and needs no mpi.h.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

COLLECTIVE_ROLES = {"all", "some", "from_root", "to_root", "shared_io"}

# Recorded by hand-written code (io.c, sections.c, bridge.c, serial.c), but numbered with the rest.
OTHER_OPERATIONS = {
    "io": "open close read write pread pwrite readv writev sendfile copy_file_range fsync "
    "fdatasync fopen fclose fread fwrite fgets fputs fputc fprintf fflush",
    "mark": "section_begin section_end",
    "phase": "phase_begin phase_end",
    "complete": "wait",
    "init": "program_start",
    "finalize": "program_end",
}
# torch starts each of these, and waits for it later.
TORCH_OPERATIONS = {
    "all": "all_reduce all_gather reduce_scatter barrier",
    "some": "all_to_all",
    "from_root": "broadcast scatter",
    "to_root": "reduce gather",
    "send": "send",
    "recv": "recv",
}


@dataclass(frozen=True)
class Call:
    name: str
    role: str
    args: tuple[str, ...]

    @property
    def mode(self) -> str:
        if "request" not in self.args:
            return "blocking"
        return "persistent" if self.name.endswith("_init") else "nonblocking"

    @property
    def params(self) -> list[str]:
        return [f"a{i}" if arg == "_" else arg for i, arg in enumerate(self.args)]

    def first(self, *names: str, default: str = "0") -> str:
        return next((name for name in names if name in self.args), default)


def read_table(path: Path) -> Iterator[Call]:
    for line in path.read_text().splitlines():
        if not line.strip() or line.startswith("#"):
            continue
        marked, role, *args = line.split()
        name = marked.rstrip("+*")
        yield Call(name, role, tuple(args))
        posted = [arg for arg in args if arg != "status"]
        if "+" in marked:
            immediate = (
                name.replace("_", "_i", 1) if name.startswith("File_") else f"I{name.lower()}"
            )
            yield Call(immediate, role, (*posted, "request"))
        if "*" in marked:
            info = ["_"] if role in COLLECTIVE_ROLES else []
            yield Call(f"{name}_init", role, (*posted, *info, "request"))


def size_of(call: Call) -> str:
    """The C expression for a call's bytes, reading only arguments that MPI itself must read."""
    if "types" in call.args:
        return "mixed_bytes(group, counts, types, wide)"
    if "counts" in call.args:
        local = int("educe_scatter" in call.name)
        return f"data_bytes(summed_counts(group, counts, wide, {local}), type, true)"
    if "count" not in call.args:
        return "0"
    size = "message_bytes(t, &row, count, type, wide)"
    if "inplace" in call.args:
        other = "data_bytes(count2, type2, wide)" if "count2" in call.args else "0"
        size = f"(inplace == abi.in_place ? {other} : {size})"
    return f"(is_plain(group) ? {size} : 0)" if "root" in call.args else size


def watched(invoke: str) -> Iterator[str]:
    """Makes the call, out of which an error handler may throw."""
    yield "WATCH_UNWINDING();"
    yield f"int rc = {invoke};"


def timed_call(call: Call, invoke: str) -> Iterator[str]:
    """Makes the call, and returns early if it failed or was a poll that found nothing."""
    found = "outcount" if call.name == "Testsome" else call.first("flag", default="")
    yield "poll_begin(t, &row);" if found else f"call_begin(t, OP_{call.name}, from, &row);"
    if call.role == "exchange":
        source, tag = call.first("source", "peer"), call.first("recvtag", "tag")
        yield f"show_awaited(t, peer_code({source}), tag_code({tag}));"
    yield from watched(invoke)
    if found:
        yield f"if (!poll_end(t, OP_{call.name}, from, &row, rc || *(int *){found})) return rc;"
    else:
        yield "call_returned(t, &row);"
    yield "if (rc) return call_failed(t, &row), rc;"


def plain_body(call: Call, invoke: str) -> Iterator[str]:
    args = call.args
    receives = call.role in ("recv", "probe", "exchange")
    source, tag = call.first("source", "peer"), call.first("recvtag", "tag")
    yield "struct row row = {0};"
    if handle := call.first("comm", "win", "file", default=""):
        yield f"struct group *group = group_find(t, {handle}_key({handle}));"
    for kind in ("comm", "win", "file"):
        if f"free{kind}" in args:
            yield f"word freed = free{kind} ? {kind}_at(free{kind}) : 0;"
            yield "struct group *group = group_find(t, freed);"
            handle = "freed"
    if handle:
        yield "row.object = group ? group->number : 0;"
    if call.role in COLLECTIVE_ROLES:
        yield "row.tag = next_collective(group);"
    if peer := call.first("peer", "root", default=""):
        yield f"row.peer = peer_code({peer});"
    if "tag" in args:
        yield "row.tag = tag_code(tag);"
    if receives:
        yield f"bool wild = is_wild({source}, {tag});"
        if "status" in args:
            yield "if (wild && status == abi.status_ignore) status = (word)t->status;"
        else:
            yield "if (wild) poke(saw_wildcard, true);"
    yield from timed_call(call, invoke)
    if handle == "comm":
        yield "if (unlikely(!group) && (group = group_adopt(comm_key(comm)))) {"
        yield "    row.object = group->number;"
        if call.role in COLLECTIVE_ROLES:
            yield "    row.tag = next_collective(group);"
        yield "}"
    yield f"row.bytes = {size_of(call)};"
    if "request" in args:
        yield "row.request = request_code(handle_at(request, 0));"
    if "newcomm" in args:
        yield f"group_create(comm_at(newcomm), {'group' if handle else 'NULL'}, row.tag);"
    for made, kind in (("newdup", "comm"), ("newwin", "win"), ("newfile", "file")):
        if made in args:
            yield f"group_copy({kind}_at({made}), group, row.tag, (char *){call.first('path')});"
    if handle == "freed":
        yield "group_free(freed);"
    if call.role == "exchange":
        yield "struct row half = part_of(&row);"
        yield "half.peer = peer_code(source), half.tag = tag_code(recvtag);"
    if receives and "status" in args:
        yield f"if (wild) read_status(&{'half' if call.role == 'exchange' else 'row'}, status, 0);"
    yield "emit(t, &row);"
    if call.role == "exchange":
        yield "emit(t, &half);"
    yield "call_end(t, &row);"


def request_body(call: Call, invoke: str) -> Iterator[str]:
    args = call.args
    status = call.first("status", "statuses", default="")
    yield "struct row row = {0};"
    requests, count = call.first("one", "many"), call.first("n", default="1")
    yield f"int held = hold_requests(t, {requests}, (int){count});"
    if status:
        yield f"{status} = want_statuses(t, {status}, {'held' if status == 'statuses' else 1});"
    yield from timed_call(call, invoke)
    done = "1" if "index" in args else "*(int *)outcount" if "outcount" in args else "held"
    which = call.first("index", "indices")
    yield f"emit_requests(t, &row, held, {done}, (int *){which}, {status or 'abi.status_ignore'});"
    yield "call_end(t, &row);"


def body(call: Call, invoke: str) -> Iterator[str]:
    if call.role == "init":
        yield f"if (is_nested()) return {invoke};"
        yield "uint64_t start = mpi_init_begin();"
        yield from watched(invoke)
        yield f"mpi_init_end(OP_{call.name}, from, start, rc);"
    else:
        yield f"struct thread *t = mpi_enter(OP_{call.name});"
        # Libraries free their own handles from callbacks, inside another call.
        if freed := call.first("freecomm", "freewin", "freefile", default=""):
            yield f"if (!t && peek(recording) && {freed}) group_free({freed[4:]}_at({freed}));"
        yield f"if (!t) return {invoke};"
        if call.role == "abort":
            yield "mpi_aborting(t, from);"
            yield from watched(invoke)
            yield "leave();"
        elif call.role in ("start", "complete"):
            yield from request_body(call, invoke)
        else:
            yield from plain_body(call, invoke)
        if call.role == "finalize":
            yield "mpi_finalized();"
    yield "return rc;"


def wrappers(calls: list[Call]) -> Iterator[str]:
    hooks: list[str] = []
    for call in calls:
        typed = [f"word {name}" for name in call.params]
        signature = ", ".join(["word"] * len(typed)) or "void"
        invoke = f"((int (*)({signature}))next)({', '.join(call.params)})"
        head = ", ".join(["function next", "void *from", "bool wide", *typed])
        yield f"static int run_{call.name}({head}) {{"
        yield "    (void)wide;"
        yield from (f"    {line}" for line in body(call, invoke))
        yield "}"
        sized = call.role not in ("init", "finalize", "abort", "start", "complete", "probe")
        for suffix in ("", "_c") if sized else ("",):
            for prefix in ("MPI_", "PMPI_"):
                symbol = f"{prefix}{call.name}{suffix}"
                lead = [f"peek(mpi_hooks[{len(hooks)}].next)", "CALLER", str(bool(suffix)).lower()]
                yield f"static int wrap_{symbol}({', '.join(typed) or 'void'}) {{"
                yield f"    return run_{call.name}({', '.join([*lead, *call.params])});"
                yield "}"
                hooks.append(f'    {{"{symbol}", (function)wrap_{symbol}, NULL}},')
    yield "struct hook mpi_hooks[] = {"
    yield from hooks
    yield "    {NULL, NULL, NULL}};"


def operations(calls: list[Call]) -> Iterator[str]:
    for call in calls:
        yield f'OPERATION({call.name}, "MPI_{call.name}", "{call.role}", "{call.mode}")'
    for mode, table in (("blocking", OTHER_OPERATIONS), ("nonblocking", TORCH_OPERATIONS)):
        for role, names in table.items():
            for name in names.split():
                yield f'OPERATION({name}, "{name}", "{role}", "{mode}")'


def main(table: str, output: str) -> None:
    calls = list(read_table(Path(table)))
    Path(output, "operations.inc").write_text("\n".join(operations(calls)) + "\n")
    Path(output, "wrappers.inc").write_text("\n".join(wrappers(calls)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
