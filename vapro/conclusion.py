"""What `vapro run` does after the job. It all runs in a child, apart from the job's status."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from .errors import printable
from .folders import FILE_MODE, REPORT_HTML, UNRECORDED
from .launch.expendable import attempt
from .launch.memory import free_bytes, stay_within_cgroups
from .launch.processes import exit_as
from .launch.run import EndedJob, record

# A rank's file of at most this size holds no event.
HEAD_BYTES = 20_000
# A report that takes longer is not worth holding the job's nodes for.
PATIENCE_S = 1800
# The memory that numpy, pandas and the rest use once they are loaded.
LIBRARY_BYTES = 100 << 20


def _is_static(program: str) -> bool:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with contextlib.suppress(OSError, ELFError, ValueError):
        if path := shutil.which(program):
            with open(path, "rb") as file:
                return not any(ELFFile(file).iter_segments("PT_INTERP"))
    return False


def _explain_silence(folder: Path, command: list[str], status: int) -> None:
    files = list(folder.glob("*.vapro"))
    if any(file.stat().st_size > HEAD_BYTES for file in files) or (folder / UNRECORDED).exists():
        return
    if files:
        reason = "its files could not be written"
    elif static := next(filter(_is_static, command), None):
        reason = (
            f"{static} is linked statically, so vapro's library cannot be loaded into it; link it "
            "dynamically"
        )
    elif os.environ.get("VAPRO_SERIAL") == "1":
        reason = "no process used a quarter of a second of CPU time, which --serial needs"
    elif status:
        reason = "it failed before any process had started MPI or torch.distributed"
    else:
        reason = (
            "no process called MPI through a shared library, ran a torch model or marked a "
            "section. For a program without those, add --serial. If the ranks ran in containers or "
            "on other hosts, start each with `vapro exec`"
        )
    (folder / UNRECORDED).touch(FILE_MODE)
    (folder / UNRECORDED).write_text(reason, errors="replace")


def _conclude(job: EndedJob, report: bool) -> None:
    with contextlib.suppress(OSError):
        _explain_silence(job.folder, job.command, job.status)
    # OpenBLAS would reserve memory for a thread on each core, and we have no use for them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Libraries map far more memory than they use, so they load before the limit is set.
    if (free := free_bytes()) is not None and free < LIBRARY_BYTES:
        raise MemoryError
    from .readers.recording.symbols import save_names

    if report:
        from .report import analyze
        from .workers import limit_processes
    workers = stay_within_cgroups()
    save_names(job.folder)
    if report:
        if workers is not None:
            limit_processes(workers)
        found = analyze(job.folder)
        try:
            found._save(job.folder)
        finally:
            found._print(sys.stderr)
        print(f"Full report: {printable(job.folder / REPORT_HTML)}", file=sys.stderr)


def conclude(job: EndedJob, *, report: bool) -> None:
    """Save the sites' names and the report, or say in one line how to get the report later."""
    if failure := attempt(partial(_conclude, job, report), PATIENCE_S):
        missing = "no report" if report else "the names of the call sites were not saved"
        later = shlex.join(["vapro", "analyze", str(job.folder)])
        line = printable(f"vapro: {missing}: {failure}. To analyse the job later, run: {later}")
        with contextlib.suppress(OSError):
            os.write(2, f"{line}\n".encode())


def run_job(
    command: list[str], wanted: Path | None, watch: list[str] | None, *, report: bool
) -> NoReturn:
    """Record the job, report on it, and end as it did."""
    job = record(command, wanted, watch)
    try:
        conclude(job, report=report)
    finally:
        exit_as(job.status)
