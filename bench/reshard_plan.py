#!/usr/bin/env python3
"""Prints the CPU time that haulway.reshard needs to plan, for each tensor and sender.

As under FSDP, every sender holds a part of every tensor. The target is 30 us.
"""

import argparse
import contextlib
import statistics
import sys
import time

import numpy as np

import haulway
from haulway import reshard

ROWS, COLUMNS = 8, 64  # of each sender's shard


def measure(tensors: int, senders: int) -> float:
    names = [f"model.layers.{number}.weight" for number in range(tensors)]
    whole = np.random.default_rng(0).random((tensors, senders * ROWS, COLUMNS))
    mine = np.zeros_like(whole)
    with contextlib.ExitStack() as cleanup:
        rank, *owners = (
            cleanup.enter_context(haulway.Agent(bind="127.0.0.1")) for _ in range(1 + senders)
        )
        held = {}
        for number, owner in enumerate(owners):
            rows = slice(number * ROWS, (number + 1) * ROWS)
            for name, tensor in zip(names, whole, strict=True):
                owner.register(tensor[rows], name)
            held[rank.load(owner.blob())] = dict.fromkeys(names, rows)
        wanted = {name: (rank.register(part), ()) for name, part in zip(names, mine, strict=True)}
        start = time.thread_time()
        plan = reshard.Plan(wanted, held)
        seconds = time.thread_time() - start
        plan.run(60)
    if not np.array_equal(mine, whole):
        sys.exit("the plan read wrong values")
    return seconds / tensors / senders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--senders", type=int, default=16, help="default: %(default)s")
    options = parser.parse_args()
    each = statistics.median(measure(options.tensors, options.senders) for _ in range(3))
    print(f"{each * 1e6:.1f} us for each tensor and sender (target: 30)")


if __name__ == "__main__":
    main()
