"""slow_disk.py FOLDER MODE COMMAND...: runs a command beside a FUSE mount that discards its data.

In mode `stall` no write is ever answered. In mode `slow`, writes 100 to 199 to a file named b take
20 ms each, and in mode `switch` they take 50 ms while a file named slow exists.
The layouts are those of linux/fuse.h.
"""

import ctypes
import os
import struct
import subprocess
import sys
import threading
import time

LOOKUP, FORGET, GETATTR, SETATTR, OPEN, WRITE, INIT, CREATE, INTERRUPT = (
    1,
    2,
    3,
    4,
    14,
    16,
    26,
    35,
    36,
)
ENOENT, ENOSYS, DIRECT_IO = 2, 38, 1


def attributes(node):
    mode = 0o40777 if node == 1 else 0o100666
    return struct.pack("<6Q10I", node, 0, 0, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def serve(device, mode):
    names, writes = [None, None], 0

    def reply(unique, body=b"", error=0):
        os.write(device, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)

    while True:
        request = os.read(device, 1 << 21)
        _, operation, unique, node = struct.unpack_from("<IIQQ", request)
        body = request[40:]
        if operation == INIT:
            reply(unique, struct.pack("<4I2HI", 7, 22, 0, 1 << 5, 0, 0, 1 << 17))
        elif operation in (GETATTR, SETATTR):
            reply(unique, struct.pack("<QII", 999, 0, 0) + attributes(node))
        elif operation == CREATE:
            names.append(body[16:].rstrip(b"\0"))
            entry = struct.pack("<4Q2I", len(names) - 1, 0, 999, 999, 0, 0)
            reply(unique, entry + attributes(len(names) - 1) + struct.pack("<QII", 0, DIRECT_IO, 0))
        elif operation == WRITE and mode == "stall":
            print("stalled a write", flush=True)
        elif operation == WRITE:
            written = struct.pack("<II", struct.unpack_from("<I", body, 16)[0], 0)
            writes += names[node] == b"b"
            slow = names[node] == b"b" and (
                os.path.exists("slow") if mode == "switch" else 100 < writes <= 200
            )
            threading.Timer(
                (0.05 if mode == "switch" else 0.02) if slow else 0.001, reply, (unique, written)
            ).start()
        elif operation not in (FORGET, INTERRUPT):
            reply(unique, error=ENOENT if operation == LOOKUP else ENOSYS)


def main(folder, mode, *command):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert not ctypes.CDLL(None).mount(b"slow", folder.encode(), b"fuse", 0, options)
    threading.Thread(target=serve, args=(device, mode), daemon=True).start()
    status = subprocess.run(command, timeout=120).returncode
    time.sleep(0.1)
    os._exit(status)


main(*sys.argv[1:])
