"""`vapro run` and `vapro exec`."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from ..errors import InputError, printable
from ..folders import REPORT_HTML, REPORT_JSON, UNRECORDED
from .environment import job_environment, library_path, loadable, original_environment
from .supervisor import become, exit_as, supervise

# A rank's file of at most this size holds no event.
HEAD_BYTES = 20_000


def _check_command(command: list[str]) -> None:
    if not command:
        raise InputError("no command was given; put it after `--`, as in `-- mpirun -n 2 ./app`")
    if shutil.which(command[0]) is None:
        if os.sep in command[0] and os.path.exists(command[0]):
            raise InputError(f"{command[0]}: not an executable file; check its permissions")
        raise InputError(f"{command[0]}: command not found; check its spelling and your PATH")


def prepare_folder(wanted: Path | None, prefix: str = "vapro") -> Path:
    dated = time.strftime(f"{prefix}-%Y%m%d-%H%M%S")
    folder = wanted or Path(dated)
    try:
        for serial in itertools.count(2):
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
            if wanted:
                break
            folder = Path(f"{dated}-{serial}")
        names = os.listdir(folder)
        if any(name.endswith(".vapro") or name in (UNRECORDED, REPORT_JSON) for name in names):
            raise InputError(f"{folder}: already holds a recording; choose another folder with -o")
        # Permissions alone say nothing about root, read-only mounts or /proc.
        trial = folder / f".trial-{os.getpid()}"
        trial.touch()
        trial.unlink()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot record here ({error.strerror}); choose another folder with -o"
        ) from None
    return folder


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
            f"{static} is linked statically, so nothing can be loaded into it; link it dynamically"
        )
    elif status:
        reason = "it failed before any process had started MPI or torch.distributed"
    else:
        reason = (
            "no process called MPI through a shared library, ran a torch model or marked a "
            "section. If the ranks ran in containers or on other hosts, start each with "
            "`vapro exec`"
        )
    (folder / UNRECORDED).write_text(reason, errors="replace")


def record(
    command: list[str], wanted: Path | None, watch: list[str] | None = None
) -> tuple[Path, int]:
    """Run the job, and return the recording's folder and the job's status.

    `watch` has the options for a watcher beside it.
    """
    from .launchers import forwarding
    from .sidecar import watching

    _check_command(command)
    library = library_path()
    folder = prepare_folder(wanted)
    library = loadable(library, folder.absolute())
    environment = job_environment(folder.absolute(), library)
    command_line = forwarding(command, environment, library)
    with contextlib.nullcontext() if watch is None else watching(folder, watch):
        status = supervise(command_line, environment)
    with contextlib.suppress(OSError):
        _explain_silence(folder, command, status)
    return folder, status


def conclude(folder: Path, *, report: bool) -> None:
    """Save the sites' names and the report. Nothing that goes wrong here is the job's failure."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        from ..readers.recording import save_names

        save_names(folder)
        if report:
            from ..report import analyze

            found = analyze(folder)
            try:
                found._save(folder)
            finally:
                found._print(sys.stderr)
            print(f"Full report: {printable(folder / REPORT_HTML)}", file=sys.stderr)
    except BaseException as error:
        reason = error if isinstance(error, InputError) else repr(error)
        with contextlib.suppress(OSError):
            print(printable(f"vapro: no report for {folder}: {reason}"), file=sys.stderr)


def run_job(
    command: list[str], wanted: Path | None, watch: list[str] | None, *, report: bool
) -> NoReturn:
    """Record the job, report on it, and end as it did."""
    folder, status = record(command, wanted, watch)
    conclude(folder, report=report)
    exit_as(status)


def execute(command: list[str], folder: Path) -> NoReturn:
    """Become the rank. The collector makes the folder, so no disk can hold the rank up here."""
    _check_command(command)
    try:
        environment = job_environment(
            folder.absolute(), loadable(library_path(), folder.absolute())
        )
    except InputError as error:
        print(printable(f"vapro: running unrecorded: {error}"), file=sys.stderr)
        environment = original_environment()
    try:
        become(command, environment)
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}; check that it runs alone") from None
