"""ranks.py COUNT COMMAND...: starts ranks as torchrun does, without seconds of importing torch."""

import os
import socket
import subprocess
import sys

count, *command = sys.argv[1:]
with socket.socket() as reserved:  # rank 0 can bind this port too, and no other job gets it
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    address, port = reserved.getsockname()
    common = {"MASTER_ADDR": address, "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    common |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    paths = os.path.join(os.path.dirname(__file__), "startup"), os.environ.get("PYTHONPATH")
    common["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    ranks = [
        subprocess.Popen(command, env=os.environ | common | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(int(count)))
    ]
    failed = any(os.wait()[1] for _ in ranks)
    for rank in ranks:
        rank.kill()
sys.exit(failed)
