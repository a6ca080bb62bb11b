#!/usr/bin/env python3
"""Prints what it costs to connect to peers, which live in other processes, on loopback.

By default that is the CPU time of 512 links over encrypted TCP, whose target is one second.

With --gpu, which needs CuPy, it is the time of the first request to a peer on the same GPU, 100 ms
after its blob was loaded. The target is 300 us more than a later request takes after such a pause.
"""

import argparse
import contextlib
import importlib
import os
import resource
import statistics
import subprocess
import sys
import time
from typing import IO, Any

import numpy as np

import haulway

os.environ["HAULWAY_BIND"] = "127.0.0.1"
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
# Each word of a page holds the page's number, counted through all layers.
GPU_OWNER = """
import sys, cupy, numpy, haulway
layers, pages, words = map(int, sys.argv[1:])
numbers = numpy.arange(layers * pages, dtype="int32").reshape(layers, pages, 1)
agent = haulway.Agent()
agent.register([cupy.asarray(layer.repeat(words, 1)) for layer in numbers], "kv")
print(agent.blob().hex(), flush=True)
sys.stdin.read()
"""
POOL_PAGES, PAGE_WORDS = 2048, 256
PAUSE = 0.1


def start(stack: contextlib.ExitStack, program: str, *numbers: int) -> IO[str]:
    """Returns the output of a process that ends with the stack."""
    command = [sys.executable, "-c", program, *map(str, numbers)]
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    assert process.stdout
    return process.stdout


def start_peers(stack: contextlib.ExitStack, count: int) -> list[bytes]:
    """Returns the blobs of that many agents, which end with the stack."""
    blobs = []
    for first in range(0, count, PEERS_PER_PROCESS):
        share = min(PEERS_PER_PROCESS, count - first)
        output = start(stack, OWNERS, share)
        blobs += [bytes.fromhex(output.readline()) for _ in range(share)]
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


def request(peer: haulway.Peer, near: haulway.View, far: haulway.View, pages: Any) -> float:
    """Returns the microseconds of a read that follows a pause."""
    time.sleep(PAUSE)
    began = time.perf_counter()
    peer.read(near[:, pages], far[:, pages]).wait()
    return (time.perf_counter() - began) * 1e6


def first_requests(peers: int, runs: int, layers: int, pages: int) -> None:
    with contextlib.ExitStack() as stack:
        outputs = [start(stack, GPU_OWNER, layers, POOL_PAGES, PAGE_WORDS) for _ in range(peers)]
        cupy = importlib.import_module("cupy")
        empty = np.full((POOL_PAGES, PAGE_WORDS), -1, np.int32)
        cache = [cupy.asarray(empty) for _ in range(layers)]
        agent = stack.enter_context(haulway.Agent())
        near, random = agent.register(cache), np.random.default_rng(0)
        blobs = [bytes.fromhex(output.readline()) for output in outputs]
        for number, blob in enumerate(blobs):
            chosen = [random.permutation(POOL_PAGES)[:pages] for _ in range(1 + runs)]
            peer = agent.load(blob)
            far = peer.lookup("kv")
            first, *rest = (request(peer, near, far, numbers) for numbers in chosen)
            later = statistics.median(rest)
            print(f"peer {number}: the first request {first:.0f} us, a later one {later:.0f} us")
            read, wanted = np.concatenate(chosen), empty.copy()
            for layer, array in enumerate(cache):
                wanted[read] = layer * POOL_PAGES + read[:, None]
                if not np.array_equal(array.get(), wanted):
                    sys.exit("a read gave wrong bytes")
                array.set(empty)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, help="how many (512, or 3 with --gpu)")
    parser.add_argument("--runs", type=int, default=3, help="for the medians (3)")
    parser.add_argument("--gpu", action="store_true", help="time first requests on a GPU")
    parser.add_argument("--layers", type=int, default=80, help="allocations of each peer (80)")
    parser.add_argument("--pages", type=int, default=512, help="of 1 KiB, in a request (512)")
    args = parser.parse_args()
    if args.gpu:
        first_requests(args.peers or 3, args.runs, args.layers, args.pages)
        return
    args.peers = args.peers or 512
    os.environ["HAULWAY_NOTIFY"] = "tcp"
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    with contextlib.ExitStack() as stack:
        blobs = start_peers(stack, args.peers)
        links, reads = zip(*(connect(blobs) for _ in range(args.runs)), strict=True)
    print(f"{args.peers} links: {statistics.median(links):.2f} s of CPU")
    print(f"with a data connection and a read each: {statistics.median(reads):.2f} s of CPU")


if __name__ == "__main__":
    main()
