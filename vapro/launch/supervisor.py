"""Runs a job as a child that gets the signals it would have got alone, each of them once.

Nothing here calls `sigtimedwait` with a timeout. If a process is stopped for longer than that,
Python returns a signal that never came.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

from .processes import become, fork, rename

HELD = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
SI_QUEUE = -1
# A scheduler signals a job's processes one after another.
SIGNAL_SPREAD_S, LIST_EVERY_S = 0.05, 0.005


def _arrives_soon(number: int) -> bool:
    deadline = time.monotonic() + SIGNAL_SPREAD_S
    while not signal.sigtimedwait([number], 0):
        if time.monotonic() > deadline:
            return False
        time.sleep(LIST_EVERY_S)
    return True


def _is_stopped(child: int) -> bool:
    with contextlib.suppress(ChildProcessError):  # it has ended
        return bool(os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
    return False


class _SignalProbe:
    """An idle process beside the job. A signal that it got too went to the whole process group.

    Such a signal has reached the job already, and mpirun takes a second Ctrl-C as an order to quit
    without cleaning up.
    """

    def __init__(self) -> None:
        (asked, self._question), (self._answer, answer) = os.pipe(), os.pipe()
        self.pid = fork()
        if self.pid == 0:
            try:
                rename("signal-probe")  # or `pkill vapro` would pass for a signal to the group
                os.close(self._question)
                while number := os.read(asked, 1):
                    os.write(answer, b"y" if _arrives_soon(number[0]) else b"n")
            finally:
                os._exit(0)
        os.close(asked)
        os.close(answer)

    def _await_answer(self) -> bool:
        """Returns whether it had to be woken, as when the group was stopped and only we went on."""
        answers, was_woken = select.poll(), False
        answers.register(self._answer, select.POLLIN)
        while not answers.poll(1000 * SIGNAL_SPREAD_S):
            if _is_stopped(self.pid):
                os.kill(self.pid, signal.SIGCONT)
                was_woken = True
        return was_woken

    def also_got(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            os.write(self._question, bytes([number]))
            was_woken = self._await_answer()
            got = os.read(self._answer, 1) == b"y"
            if was_woken:
                self.also_got(signal.SIGCONT)  # so that it forgets ours
            return got and not (was_woken and number == signal.SIGCONT)
        return False

    def close(self) -> None:
        os.close(self._question)
        os.close(self._answer)
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def _is_overtaken(number: int) -> bool:
    """Whether an order to stop or to continue has been followed by its opposite."""
    pending = signal.sigpending()
    if number == signal.SIGCONT:
        return not STOPS.isdisjoint(pending)
    return number in STOPS and signal.SIGCONT in pending


def _relay(received: signal.struct_siginfo, job: int, probe: _SignalProbe) -> bool:
    """Returns whether the signal had reached the job already."""
    number = received.si_signo
    if number == signal.SIGCHLD or received.si_pid == os.getpid():  # our own write can raise one
        return False
    if received.si_code == SI_QUEUE:  # `si_status` lies where the sender's value does
        ctypes.CDLL(None).sigqueue(job, number, ctypes.c_long(received.si_status))
        return False
    has_arrived = probe.also_got(number) and os.getpgid(job) == os.getpgrp()
    if number == signal.SIGCONT and _is_stopped(job):
        has_arrived = False
    if not has_arrived and not _is_overtaken(number):
        with contextlib.suppress(PermissionError):  # the job has become another user
            os.kill(job, number)
    return has_arrived


def stop_self(number: int) -> None:
    """Stop until we are continued. A shell takes its terminal back only when its child stops."""
    if signal.SIGCONT not in signal.sigpending():
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _relay_until_the_end(job: int, probe: _SignalProbe) -> int:
    """Returns the job's wait status."""
    stop_order = None
    while True:
        ended, status = os.waitpid(job, os.WNOHANG)
        if ended:
            return status
        # A job may handle the order and run on, and then so do we.
        if stop_order and _is_stopped(job):
            stop_self(stop_order)
            stop_order = None
        received = signal.sigwaitinfo(HELD)
        went_to_the_group = _relay(received, job, probe)
        if received.si_signo in STOPS:
            # A shell shows which signal stopped us. But while we let that one through, a second
            # that is sent to us alone would miss the job.
            stop_order = received.si_signo if went_to_the_group else signal.SIGSTOP
        elif received.si_signo == signal.SIGCONT:
            stop_order = None


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Run the job and return its exit status, or minus the signal that ended it.

    The caller must have no other threads. Its signals stay blocked afterwards, so that none can end
    it before it has passed the status on.
    """
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, HELD)
    probe = _SignalProbe()
    job = fork()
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
    status = _relay_until_the_end(job, probe)
    probe.close()
    if status:  # our copy of the signal that ended the job may be on its way
        time.sleep(SIGNAL_SPREAD_S)
    while signal.sigtimedwait(HELD, 0):
        pass
    return os.waitstatus_to_exitcode(status)
