"""Starts and ends the processes of `vapro run`."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NoReturn

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process, undoing what Python did to its signals."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:  # like a shell, take a file of unknown format for a script
            raise
    os.execve("/bin/sh", ["sh", "-c", '"$0" "$@"', *command], environment)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def rename(name: str) -> None:
    """Set the name that `ps` shows and `pkill` matches."""
    ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode(), 0, 0, 0)


def make_expendable() -> None:
    """When memory runs out, the kernel is to kill this process before the job or its supervisor."""
    die_with_parent()
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def fork() -> int:
    """A child that does not outlive a SIGKILL to us, which was meant for the job."""
    parent, child = os.getpid(), os.fork()
    if child == 0:
        die_with_parent()
        if os.getppid() != parent:
            os._exit(1)
    return child


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()


def exit_as(status: int) -> NoReturn:
    """End the way the job did. A shell tells death by Ctrl-C from an exit status of 130."""
    flush_streams()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
