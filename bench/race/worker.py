"""One end of a library that is raced from Python. It obeys lines of JSON on its input."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from driver import Driver
from pool import Pool
from work import CannotRun, Record, Shape

SPARE = 1 << 16  # bytes behind the slots, for a driver's own use
Arguments = Callable[[int], tuple[Any, ...]]


def open_driver(name: str, address: str, options: Record) -> Driver:
    """Each library is optional, so only the one that is asked for is imported."""
    if "backend" in options:
        from nixl_driver import Nixl

        return Nixl(name, options)
    if options.get("library") == "views":
        from views_driver import Views

        return Views(name, options.get("sleeps", False))
    if "streams" in options:
        from sockets_driver import Sockets

        return Sockets(name == "initiator", address, options["streams"])
    if options.get("library") == "torch":
        from torch_driver import Torch

        return Torch()
    from mooncake_driver import Mooncake

    return Mooncake(address, options)


def timed(
    call: Callable[..., object], arguments: Arguments, seconds: float, rounds: int
) -> list[float]:
    """Each turn's seconds. Making its arguments counts towards the end, but not for the turn."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < rounds:
        given = arguments(len(times))
        start = time.perf_counter()
        call(*given)
        times.append(time.perf_counter() - start)
    return times


class End:
    def open(
        self,
        initiator: bool,
        address: str,
        options: Record,
        memory: str,
        size: int,
        content: str | None,
    ) -> Record:
        self.initiator = initiator
        self.filled = False
        self.driver = open_driver("initiator" if initiator else "target", address, options)
        shared = self.driver.allocate(size + SPARE) if memory == "shared" else None
        self.pool = Pool(memory, size + SPARE, shared, content)
        return self.driver.register(self.pool)

    def connect(self, peer: Record) -> None:
        self.driver.connect(peer)

    def begin(self, op: str, shape: str) -> None:
        self.op, self.shape = op, Shape.parse(shape)
        self.source = self.initiator == (op == "write")
        if not self.source:
            self.pool.clear(self.shape)
        elif not self.filled:
            self.pool.fill()
        self.filled = self.source

    def serve(self) -> None:
        self.driver.serve(self.shape)

    def warm_up(self) -> None:
        self.driver.prepare(self.op, self.shape)
        self.driver.round()
        self.driver.finish()

    def reposts(self, seconds: float, rounds: int) -> Record:
        times = timed(self.driver.round, lambda turn: (), seconds, rounds)
        self.driver.finish()
        median = statistics.median(times)
        return {
            "gbps": self.shape.total / median / 1e9,
            "round_us": median * 1e6,
            "rounds": len(times),
        }

    def requests(self, seconds: float, rounds: int) -> Record:
        times = timed(self.driver.request, self.driver.arguments, seconds, rounds)
        self.driver.finish()
        return {"request_us": statistics.median(times) * 1e6, "requests": len(times)}

    def transfers(self, rounds: int) -> Record:
        self.driver.prepare(self.op, self.shape)
        times = timed(self.driver.request, self.driver.arguments, 0, rounds)
        self.driver.finish()
        return {"seconds": times}

    def copies(self, seconds: float, rounds: int) -> Record:
        """The limit of a request: as many bytes in one piece, within this end's pool."""
        words = self.shape.total // 8
        to, source = self.pool.words[:words], self.pool.words[words : 2 * words]

        def copy() -> None:
            to[...] = source
            self.pool.synchronize()

        self.filled = False
        return {"copy_us": statistics.median(timed(copy, lambda turn: (), seconds, rounds)) * 1e6}

    def check(self, turns: int) -> Record:
        bad = 0 if self.source else self.pool.bad_bytes(self.shape, self.initiator, turns)
        return {"bad_bytes": bad}


def main() -> None:
    # The libraries log to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    end = End()
    for line in sys.stdin:
        call, arguments = json.loads(line)
        try:
            answer = getattr(end, call)(**arguments) or {}
        except (CannotRun, ImportError) as error:
            answer = {"cannot_run": str(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
