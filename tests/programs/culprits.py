"""culprits.py LIBRARY FAULT: marked steps, with a fault in the middle third. Needs no packages."""

import ctypes
import sys
import threading
import time

mark = ctypes.CDLL(sys.argv[1]).vapro_mark_v1
mark.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_double
STEPS, FAULT, step = 450, sys.argv[2], 0


def is_faulty():
    return STEPS // 3 <= step < 2 * STEPS // 3


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def wait_for_düsseldorf():
    unused = [
        "lines that a table of lines must skip",
    ]
    time.sleep(0.01)  # the slow line
    return unused


def compress_logs():
    while True:
        if is_faulty():
            sum(range(500_000))  # the line that holds the lock
        time.sleep(0.002)


if FAULT == "gil":
    threading.Thread(target=compress_logs, name="log {0} `writer`", daemon=True).start()
for step in range(STEPS):  # noqa: B007
    mark(1, b"step", 4, 0)
    burn(0.004)
    if FAULT == "sleep" and is_faulty():
        wait_for_düsseldorf()
    mark(0, b"step", 4, 0)
