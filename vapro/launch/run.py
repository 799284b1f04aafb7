"""Starts a job under the collector, for `vapro run` and `vapro exec`."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..errors import InputError, printable
from ..folders import FILE_MODE, REPORT_JSON, UNRECORDED, make_folder
from .environment import job_environment, library_path, loadable, original_environment
from .processes import become
from .supervisor import supervise


class EndedJob(NamedTuple):
    folder: Path
    command: list[str]
    status: int  # or minus the signal that ended it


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
                make_folder(folder)
                break
            if wanted:
                break
            folder = Path(f"{dated}-{serial}")
        names = os.listdir(folder)
        if any(name.endswith(".vapro") or name in (UNRECORDED, REPORT_JSON) for name in names):
            raise InputError(
                f"{folder}: this folder already holds a recording; choose another folder with -o"
            )
        # Permissions alone say nothing about root, read-only mounts or /proc.
        trial = folder / f".trial-{os.getpid()}"
        trial.touch(FILE_MODE)
        trial.unlink()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot record here ({error.strerror}); choose another folder with -o"
        ) from None
    return folder


def record(command: list[str], wanted: Path | None, watch: list[str] | None = None) -> EndedJob:
    """Run the job. `watch` has the options for a watcher beside it."""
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
    return EndedJob(folder, command, status)


def execute(command: list[str], folder: Path) -> NoReturn:
    """Become the rank. The collector makes the folder, so no disk can hold the rank up here."""
    _check_command(command)
    try:
        environment = job_environment(
            folder.absolute(), loadable(library_path(), folder.absolute())
        )
    except InputError as error:
        print(
            printable(f"vapro: the program runs without being recorded: {error}"), file=sys.stderr
        )
        environment = original_environment()
    try:
        become(command, environment)
    except OSError as error:
        raise InputError(
            f"{command[0]}: {error.strerror}; check that it runs without vapro"
        ) from None
