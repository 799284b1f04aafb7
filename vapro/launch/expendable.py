"""Runs work in a child that may crash, hang or be killed without harm to the job's supervisor."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import signal
from collections.abc import Callable
from typing import NoReturn

from ..errors import InputError
from .processes import flush_streams, fork, make_expendable
from .supervisor import HELD, STOPS, stop_self

# Native libraries can retry a failed allocation for ever. No call of ours needs this much CPU time.
STUCK_CPU_S = 15
# A process that waits for a hung disk does not die.
DYING_S = 3
REASON_BYTES = 2000
HARMLESS = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
DEATHS: dict[int, str] = {
    signal.SIGKILL: "it was killed, probably at a limit on memory or CPU time",
    signal.SIGXCPU: "it reached the limit on CPU time",
    signal.SIGPROF: "it was stuck, probably for lack of memory",
}


def _die_when_stuck() -> None:
    """SIGPROF kills. Only a Python handler puts it off, and none runs inside native code."""

    def put_off(*_: object) -> None:
        signal.setitimer(signal.ITIMER_PROF, STUCK_CPU_S)

    put_off()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, put_off)
    signal.setitimer(signal.ITIMER_VIRTUAL, STUCK_CPU_S / 10, STUCK_CPU_S / 10)


def _explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    # A library that cannot load may wrap its last line in pages of advice.
    text = str(error).strip().rpartition("\n")[2]
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {text}"


def _work(work: Callable[[], None], reason: mmap.mmap) -> NoReturn:
    try:
        for precaution in (make_expendable, _die_when_stuck):
            precaution()
            os.register_at_fork(after_in_child=precaution)  # for its workers
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        work()
        flush_streams()
        os._exit(0)
    except BaseException as error:
        reason.write(_explain(error).encode(errors="backslashreplace")[:REASON_BYTES])
    finally:
        os._exit(1)


def _ended_by(number: int) -> str:
    return f"it was ended by a signal ({signal.strsignal(number)})"


def _wait(child: int, patience_s: float) -> int | str:
    """The child's exit status, or why we stopped waiting for it."""
    # Counting ticks leaves out the time for which the user has stopped us.
    ticks = 0
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    while ticks < patience_s:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        number = signal.sigwait(HELD)
        if number == signal.SIGALRM:
            ticks += 1
        elif number in STOPS:
            stop_self(number)
        elif number not in HARMLESS and signal.getsignal(number) != signal.SIG_IGN:
            return _ended_by(number)
    return f"it took over {patience_s:.0f} s"


def attempt(work: Callable[[], None], patience_s: float) -> str | None:
    """Returns why the work failed, if it did. Signals are blocked, as `supervise` leaves them."""
    flush_streams()
    try:
        reason = mmap.mmap(-1, REASON_BYTES)
        child = fork()
    except OSError as error:
        return f"it could not start ({error.strerror})"
    if child == 0:
        _work(work, reason)
    outcome = _wait(child, patience_s)
    if isinstance(outcome, str):
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
        _wait(child, DYING_S)
        return outcome
    if outcome < 0:
        return DEATHS.get(-outcome) or _ended_by(-outcome)
    if outcome > 0:
        return (
            reason.read().rstrip(b"\0").decode(errors="replace")
            or f"it exited with status {outcome}"
        )
    return None
