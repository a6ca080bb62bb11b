"""haulway-info's test on this machine's GPUs: within each end, and between two ends over TCP."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PROGRAM = Path(os.environ.get("HAUL_TEST_BUILD", "."), "tools/haulway-info")
INFO = PROGRAM, "--option", "engine=local,tcp"


def rows(*flags):
    printed = subprocess.run([*INFO, "--json", *flags], stdout=subprocess.PIPE, timeout=60).stdout
    found = defaultdict(dict)
    for fact in json.loads(printed):
        found[fact["section"], fact["item"]][fact["key"]] = fact["value"]
    return found


def main():
    machine = rows()
    if ("gpu", "0") not in machine:
        print("skip: there is no GPU")
        return 77

    serve = *INFO, "--serve", "127.0.0.1:0"
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if "listening on" in line).split()[-1]
            # Between these two, the GPUs take TCP. The server's own pairs stay direct.
            found = rows("--option", "notify=tcp", "--peer", address)
            assert server.wait(10) == 0, server.stderr.read()
        finally:
            server.kill()
    for name, row in found.items():
        print(*name, row)

    pair = "gpu 0 to gpu 1" if ("gpu", "1") in machine else "gpu 0 to gpu 0"
    for section, item, path in (
        ("peer_host", pair, "local/cuda-ipc"),
        ("peer_host", "gpu 0 to host memory", "local/cuda-ipc"),
        ("trial", "gpu 0 to peer's gpu 0", "tcp/staged"),
    ):
        row = found[section, item]
        steps = {row.get(step) for step in ("bytes", "ordering", "busy", "revocation")}
        # A check may fail by its speed alone, which is no matter for a test.
        assert (row.get("path"), row.get("works"), steps) == (path, "yes", {"passed"}), item
    return 0


if __name__ == "__main__":
    sys.exit(main())
