#!/usr/bin/env python3
"""Prints the CPU time of some work in the Python package, and of ten times as much.

The target for each ratio is 15. It also prints what idle coroutines cost.
"""

import asyncio
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

import haulway
from haulway import nixl

os.environ["HAULWAY_BIND"] = "127.0.0.1"
OWNER = """
import sys, haulway
with haulway.Agent() as agent:
    agent.register(bytearray(64), "kv")
    print(agent.blob().hex(), flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def timed(seconds: list[float]) -> Iterator[None]:
    began = time.process_time()
    yield
    seconds.append(time.process_time() - began)


@contextlib.contextmanager
def frozen_peer() -> Iterator[tuple[haulway.Peer, haulway.View, haulway.View]]:
    pipe = subprocess.PIPE
    with (
        subprocess.Popen([sys.executable, "-c", OWNER], stdin=pipe, stdout=pipe) as owner,
        haulway.Agent(engine="tcp", timeout=60) as agent,
    ):
        assert owner.stdout
        peer = agent.load(bytes.fromhex(owner.stdout.readline().decode()))
        near, far = agent.register(bytearray(64)), peer.lookup("kv")
        peer.write(near, far).wait()
        owner.send_signal(signal.SIGSTOP)
        try:
            yield peer, near, far
        finally:
            owner.send_signal(signal.SIGCONT)
        peer.write(near, far, fence=True).wait()


def dropped_posts(count: int, seconds: list[float]) -> None:
    with frozen_peer() as (peer, near, far), timed(seconds):
        for _ in range(count):
            peer.write(near, far, fence=True)


def awaited_posts(count: int, seconds: list[float]) -> None:
    async def main() -> None:
        await asyncio.gather(*(peer.write(near, far, fence=True) for _ in range(count)))

    with haulway.Agent(engine="tcp") as agent, haulway.Agent() as owner:
        owner.register(bytearray(64), "kv")
        peer = agent.load(owner.blob())
        near, far = agent.register(bytearray(64)), peer.lookup("kv")
        with timed(seconds):
            asyncio.run(main())


def appended_descriptors(count: int, seconds: list[float]) -> None:
    with timed(seconds):
        descriptors = nixl.nixlXferDList(nixl.DRAM_SEG)
        for number in range(count):
            descriptors.addDesc((4096 * number, 4096, 0))
        assert descriptors.descCount() == count


def rounds_of_peers(count: int, seconds: list[float]) -> None:
    with haulway.Agent() as agent, haulway.Agent() as owner:
        owner.register(bytearray(64), "kv")
        near, blob = agent.register(bytearray(64)), owner.blob()
        with timed(seconds):
            for _ in range(count):
                peer = agent.load(blob)
                peer.read(near, peer.lookup("kv")).wait()
                peer.close()


def idle_share() -> float:
    async def main() -> float:
        counter = peer.agent.register(np.zeros(1, np.int64))
        waits = asyncio.gather(
            *(peer.read(near, far) for _ in range(1000)),
            *(peer.agent.counter_reached(counter, 1 + number) for number in range(1000)),
            return_exceptions=True,
        )
        await asyncio.sleep(0.3)
        seconds: list[float] = []
        with timed(seconds):
            await asyncio.sleep(1)
        waits.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await waits
        return seconds[0]

    with frozen_peer() as (peer, near, far):
        return asyncio.run(main())


def main() -> None:
    cases: dict[Callable[[int, list[float]], None], int] = {
        dropped_posts: 2000,
        awaited_posts: 500,
        appended_descriptors: 10_000,
        rounds_of_peers: 100,
    }
    for case, count in cases.items():
        few: list[float] = []
        many: list[float] = []
        for _ in range(3):
            case(count, few)
            case(10 * count, many)
        small, large = statistics.median(few), statistics.median(many)
        print(
            f"{case.__name__}: {count} take {small:.3f} s; ten times as many, {large / small:.1f}x"
        )
    print(f"2,000 idle coroutines take {100 * idle_share():.2f}% of a core")


if __name__ == "__main__":
    main()
