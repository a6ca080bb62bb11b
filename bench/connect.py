#!/usr/bin/env python3
"""Prints the CPU time that one agent needs to connect to many peers over encrypted TCP.

The peers live in other processes, on loopback. The target for the links of 512 peers is one second.
"""

import argparse
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time

import haulway

os.environ |= {"HAULWAY_BIND": "127.0.0.1", "HAULWAY_NOTIFY": "tcp"}
PEERS_PER_PROCESS = 64
CONTENT = bytes(range(64))
OWNERS = """
import sys, haulway
agents = [haulway.Agent() for _ in range(int(sys.argv[1]))]
for agent in agents:
    agent.register(bytearray(range(64)), "kv")
    print(agent.blob().hex(), flush=True)
sys.stdin.read()
"""


def start_peers(stack: contextlib.ExitStack, count: int) -> list[bytes]:
    """Returns the blobs of that many agents, which end with the stack."""
    blobs = []
    for first in range(0, count, PEERS_PER_PROCESS):
        share = min(PEERS_PER_PROCESS, count - first)
        command = [sys.executable, "-c", OWNERS, str(share)]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        assert process.stdout
        blobs += [bytes.fromhex(process.stdout.readline()) for _ in range(share)]
    return blobs


def connect(blobs: list[bytes]) -> tuple[float, float]:
    """Returns the CPU seconds until all links are up, and until each peer has also been read."""
    buffers = [bytearray(len(CONTENT)) for _ in blobs]
    with haulway.Agent() as agent:
        regions = [agent.register(buffer) for buffer in buffers]
        start = time.process_time()
        peers = [agent.load(blob) for blob in blobs]
        for peer in peers:
            while peer.state != "connected":
                if peer.state != "connecting":
                    sys.exit(f"a peer is {peer.state}")
                time.sleep(0.005)
        linked = time.process_time()
        for read in [p.read(near, p.lookup("kv")) for p, near in zip(peers, regions, strict=True)]:
            read.wait()
        done = time.process_time()
    if any(buffer != CONTENT for buffer in buffers):
        sys.exit("a read gave wrong bytes")
    return linked - start, done - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=512, help="how many (512)")
    parser.add_argument("--runs", type=int, default=3, help="for the medians (3)")
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    with contextlib.ExitStack() as stack:
        blobs = start_peers(stack, args.peers)
        links, reads = zip(*(connect(blobs) for _ in range(args.runs)), strict=True)
    print(f"{args.peers} links: {statistics.median(links):.2f} s of CPU")
    print(f"with a data connection and a read each: {statistics.median(reads):.2f} s of CPU")


if __name__ == "__main__":
    main()
