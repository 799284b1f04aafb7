"""Runs a job as a child that gets the signals it would have got alone, each of them once."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import signal
import sys
from typing import NoReturn

RELAYED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGURG,
    signal.SIGXCPU,
}
PR_SET_PDEATHSIG = 1
# A scheduler signals a job's processes one after another.
SIGNAL_SPREAD_S = 0.05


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


def _fork() -> int:
    """A child that does not outlive a SIGKILL to us, which was meant for the job."""
    parent, child = os.getpid(), os.fork()
    if child == 0:
        die_with_parent()
        if os.getppid() != parent:
            os._exit(1)
    return child


class _Witness:
    """An idle process beside the job. A signal that it got too went to the whole process group.

    Such a signal has reached the job already, and mpirun takes a second Ctrl-C as an order to quit
    without cleaning up.
    """

    def __init__(self) -> None:
        (asked, self._ask), (self._answer, answer) = os.pipe(), os.pipe()
        self.pid = _fork()
        if self.pid == 0:
            try:
                os.close(self._ask)
                while number := os.read(asked, 1):
                    got = signal.sigtimedwait([number[0]], SIGNAL_SPREAD_S)
                    os.write(answer, b"y" if got else b"n")
            finally:
                os._exit(0)
        os.close(asked)
        os.close(answer)

    def also_got(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            os.write(self._ask, bytes([number]))
            return os.read(self._answer, 1) == b"y"
        return False

    def dismiss(self) -> None:
        os.close(self._ask)
        os.close(self._answer)
        os.waitpid(self.pid, 0)


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Run the job and return its exit status, or minus the signal that ended it."""
    watched = RELAYED | {signal.SIGCHLD}
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    witness = _Witness()
    job = _fork()
    if job == 0:
        try:
            signal.signal(signal.SIGCHLD, on_child)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            become(command, environment)
        except OSError as error:
            print(f"vapro: {command[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
        finally:
            os._exit(126)
    while True:
        ended, status = os.waitpid(job, os.WNOHANG)
        if ended:
            break
        # The timeout covers a SIGCHLD that another thread of the caller took.
        received = signal.sigtimedwait(watched, 1)
        if received and (number := received.si_signo) != signal.SIGCHLD:
            with contextlib.suppress(ProcessLookupError):
                if not witness.also_got(number) or os.getpgid(job) != os.getpgrp():
                    os.kill(job, number)
    witness.dismiss()
    while signal.sigtimedwait(watched, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return os.waitstatus_to_exitcode(status)


def exit_as(status: int) -> NoReturn:
    """End the way the job did. A shell tells death by Ctrl-C from an exit status of 130."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
