"""One end of a library that is raced from Python. It obeys lines of JSON on its input."""

import json
import os
import statistics
import sys
import time

from driver import Driver
from pool import Pool
from work import CannotRun, Record, Shape

SPARE = 1 << 16  # bytes behind the slots, for a driver's own use


def open_driver(library: str, name: str, address: str, options: Record) -> Driver:
    """Each library is optional, so only the one that is asked for is imported."""
    if library == "nixl":
        from nixl_driver import Nixl

        return Nixl(name, options)
    from mooncake_driver import Mooncake

    return Mooncake(address, options)


class End:
    def open(
        self, library: str, initiator: bool, address: str, options: Record, memory: str, size: int
    ) -> Record:
        self.initiator = initiator
        self.filled = False
        self.driver = open_driver(library, "initiator" if initiator else "target", address, options)
        shared = self.driver.allocate(size + SPARE) if memory == "shared" else None
        self.pool = Pool(memory, size + SPARE, shared)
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
        self.prepare_time = self.driver.prepare(self.op, self.shape)
        self.driver.round()
        self.driver.finish()

    def measure(self, seconds: float, rounds: int) -> Record:
        times: list[float] = []
        now = time.perf_counter()
        deadline = now + seconds
        while now < deadline or len(times) < rounds:
            start = time.perf_counter()
            self.driver.round()
            now = time.perf_counter()
            times.append(now - start)
        self.driver.finish()
        median = statistics.median(times)
        return {
            "gbps": self.shape.total / median / 1e9,
            "oneshot_gbps": self.shape.total / (self.prepare_time + median) / 1e9,
            "round_us": median * 1e6,
            "prepare_us": self.prepare_time * 1e6,
            "rounds": len(times),
        }

    def check(self) -> Record:
        return {"bad_bytes": 0 if self.source else self.pool.bad_bytes(self.shape, self.initiator)}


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
