#!/usr/bin/env python3
"""What encryption costs the TCP engine: haulway-bench with it on and off in turn, over loopback."""

import argparse
import itertools
import json
import math
import statistics
import subprocess
from collections import defaultdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each, for the medians (3)")
    parser.add_argument("bench", nargs=argparse.REMAINDER, help="haulway-bench and its flags")
    args = parser.parse_args()
    if not args.bench:
        parser.error("name haulway-bench, such as: build/tools/haulway-bench --shape 4096x64K")

    rounds: dict[tuple[int, str, str], dict[str, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for op, run in itertools.product(("write", "read"), range(args.runs)):
        for encryption in ("off", "on") if run % 2 else ("on", "off"):
            flags = "--json --no-limit --engine tcp --option notify=tcp --option encryption="
            command = [*args.bench, *(flags + encryption).split(), "--op", op]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            for row in map(json.loads, output.splitlines()):
                size = math.prod(map(int, row["shape"].split("x")))
                rounds[size, row["shape"], op][encryption].append(row["round_us"])

    for (size, shape, op), times in rounds.items():
        on, off = (statistics.median(times[key]) for key in ("on", "off"))
        if size < 65536:
            print(f"{shape:>14} {op:5} {on:7.1f} us sealed {off:7.1f} plain {on - off:+6.1f} us")
        else:
            sealed, plain = size / on / 1e3, size / off / 1e3
            print(
                f"{shape:>14} {op:5} {sealed:7.2f} GB/s sealed {plain:7.2f} plain {off / on:5.0%}"
            )


if __name__ == "__main__":
    main()
