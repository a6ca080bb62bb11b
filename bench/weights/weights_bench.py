#!/usr/bin/env python3
"""Measures haulway.weights against its targets. Every pull's values are checked.

bytes:    what a step that changes 1% of bf16 values puts on the wire
publish:  publish() in host memory, beside memcpy
setup:    18,000 tensors from 64 trainer ranks
relay:    8 subscribers on shaped links, beside one and beside gloo's broadcast; and one is killed
gpu:      publish() beside PyTorch's cast, and the pull over loopback TCP
estimate: 1T parameters on 256 servers, calculated from rates that are given

bytes and relay need root, for namespaces. relay and gpu need PyTorch.
"""

import argparse
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "race"))

import fan_out
import one_host

from work import CannotRun


def estimate(args: argparse.Namespace) -> None:
    parameters, trainers, servers, ranks = 1e12, 256, 256, 16
    link, shard = args.link_gbit * 1e9 / 8, 2 * parameters / ranks
    publish = parameters / trainers / 8e9 * args.publish_ms / 1e3
    checks = shard / 16e9 * args.checks_ms / 1e3
    print(f"AN ESTIMATE, not a measurement: {parameters:.0e} bf16 parameters from {trainers} GPUs")
    print(f"to {servers} servers of {ranks} GPUs, each GPU with a link of {args.link_gbit:g} Gb/s")
    print(f"  publish()       {publish * 1e3:6.1f} ms")
    for name, nbytes in ("a whole version", shard), ("a step of 1%", shard / args.fewer_bytes):
        # As in a pull: 256 chunks of at most 32 MiB.
        chunk = min(nbytes / 256, 32 << 20)
        first, hop = nbytes / link + checks, args.chunks_a_hop * chunk / link + args.hop_ms / 1e3
        print(
            f"  {name:15} {first:6.2f} s to the first server, {first + 255 * hop:.2f} s to the last"
        )


def main() -> None:
    cases = {
        "bytes": fan_out.wire_bytes,
        "publish": one_host.publish,
        "setup": one_host.setup,
        "relay": fan_out.relay,
        "gpu": one_host.gpu,
        "estimate": estimate,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="+", choices=cases)
    add("--runs", type=int, default=3, help="for each median (3)")
    add("--mbit", type=float, default=200, help="relay: the rate of each link (200)")
    add("--megabytes", type=int, default=64, help="relay: the size of the weights (64)")
    add("--no-gloo", action="store_true", help="relay: leave PyTorch out")
    add("--tensors", type=int, default=18_000, help="setup (18,000)")
    add("--billions", type=float, default=8, help="gpu: of parameters (8)")
    add("--link-gbit", type=float, default=400, help="estimate (400)")
    add("--publish-ms", type=float, default=16.4, help="estimate: for 8B values, from gpu (16.4)")
    add("--checks-ms", type=float, default=15, help="estimate: a pull's passes over them (15)")
    add("--fewer-bytes", type=float, default=94, help="estimate: from bytes (94)")
    add("--chunks-a-hop", type=float, default=3, help="estimate: from relay (3)")
    add("--hop-ms", type=float, default=0.5, help="estimate: Python's delay at each relay (0.5)")
    args = parser.parse_args()
    os.environ |= {"HAULWAY_BIND": "127.0.0.1", "UCX_NET_DEVICES": "lo"}
    for case in args.cases:
        try:
            cases[case](args)
        except CannotRun as error:
            print(f"{case}: cannot run: {error}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
