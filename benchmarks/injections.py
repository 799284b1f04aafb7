"""Real faults. Each is a context manager that takes the culprit's process and core, and touches
only processes, cgroups and namespaces that the benchmark made."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import cgroups

Injection = contextlib.AbstractContextManager[None]

BURSTS = """
import time
while True:
    end = time.monotonic() + 0.2
    while time.monotonic() < end: pass
    time.sleep(0.5)
"""


@contextlib.contextmanager
def _beside(core: int, script: str, nice: int = 0) -> Iterator[None]:
    command = ["nice", "-n", str(nice), "taskset", "-c", str(core), sys.executable, "-c", script]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


def contention(pid: int, core: int) -> Injection:
    return _beside(core, "while True: pass")


def bursts(pid: int, core: int) -> Injection:
    return _beside(core, BURSTS, nice=-10)


def quota(pid: int, core: int) -> Injection:
    return cgroups.quota(pid)


@contextlib.contextmanager
def page_faults(pid: int, core: int) -> Iterator[None]:
    """Has faulting.c, which the rank has loaded, fault for half of the main thread's time."""
    stop, libc = threading.Event(), ctypes.CDLL(None)

    def prod() -> None:
        while not stop.wait(0.008):
            libc.tgkill(pid, pid, signal.SIGRTMIN + 3)

    thread = threading.Thread(target=prod)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def network(pid: int, core: int) -> Iterator[None]:
    assert os.readlink("/proc/self/ns/net") != os.environ["OUTER_NETWORK"]
    limit = "tbf rate 100mbit burst 128k latency 1s"
    subprocess.run(f"tc qdisc add dev lo root {limit}".split(), check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


@contextlib.contextmanager
def storage(pid: int, core: int) -> Iterator[None]:
    """slow_disk.py delays the culprit's writes while this file exists."""
    Path("slow").touch()
    try:
        yield
    finally:
        Path("slow").unlink()


class Fault(NamedTuple):
    """An injection, and what a report should call it."""

    inject: Callable[[int, int], Injection]
    kinds: list[str]
    category: str
    cause: str


ALL = {
    "contention": Fault(contention, ["degradation"], "compute", "cpu_contention"),
    "bursts": Fault(bursts, ["jitter", "degradation"], "compute", "cpu_contention"),
    "quota": Fault(quota, ["degradation"], "compute", "cpu_throttling"),
    "page faults": Fault(page_faults, ["degradation"], "compute", "page_faults"),
    "network": Fault(network, ["degradation"], "communication", "network"),
    "storage": Fault(storage, ["degradation"], "io", "storage"),
}
