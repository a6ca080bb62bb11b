#!/usr/bin/env python3
"""Measures what each SM budget gives a transfer, and what it costs a model on the same GPU.

The transfer runs between two agents of this process, alone and beside a stream of matrix products
(bound by arithmetic) or of matrix-vector products (bound by memory, as decoding is). It needs the
package haulway.
"""

import sys
import time
from collections.abc import Callable, Iterable

import torch

import haulway

BUDGETS = {"0": 0, "4": 4, "16": 16, "32": 32, "64": 64, "unlimited": haulway.SM_UNLIMITED}
LAYERS, PAGES, PAGE = 32, 512, 65536
BYTES = LAYERS * PAGES * PAGE
SECONDS = 0.25


class Model:
    """Products for about SECONDS, as a graph, so that the CPU is free to post while they run.

    They have a stream of their own, since a transfer waits for the current one.
    """

    def __init__(self, rows: int) -> None:
        self.weights = torch.randn((16384, 8192), dtype=torch.bfloat16, device="cuda")
        self.tokens = torch.randn((rows, 8192), dtype=torch.bfloat16, device="cuda")
        torch.nn.functional.linear(self.tokens, self.weights)
        self.stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        self.capture(20)
        self.capture(round(20 * SECONDS / self.run(lambda: None)[0]))

    def capture(self, count: int) -> None:
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for _ in range(count):
                torch.nn.functional.linear(self.tokens, self.weights)
        self.run(lambda: None)

    def run(self, move: Callable[[], None]) -> tuple[float, float, int]:
        """Repeats `move` until the model is done. Gives the seconds of each, and the moves."""
        begun, done = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(self.stream):
            begun.record()
            self.graph.replay()
            done.record()
        seconds, count = repeat(move, done.query)
        return begun.elapsed_time(done) / 1e3, seconds, count


def repeat(move: Callable[[], None], until: Callable[[], bool]) -> tuple[float, int]:
    start = time.perf_counter()
    count = 0
    while not count or not until():
        move()
        count += 1
    return time.perf_counter() - start, count


def report(name: str, move: Callable[[], None], models: Iterable[Model]) -> None:
    end = time.perf_counter() + SECONDS
    seconds, count = repeat(move, lambda: time.perf_counter() > end)
    line = f"{name:10} {count * BYTES / seconds / 1e9:10.0f}"
    for model in models:
        alone = model.run(lambda: None)[0]
        slowed, seconds, count = model.run(move)
        line += f" | {count * BYTES / seconds / 1e9:8.0f} {slowed / alone:6.2f}x"
        line += f" {(slowed - alone) * 1e3 / count:8.2f}"
    print(line, flush=True)


def main() -> None:
    sender, receiver = haulway.Agent(), haulway.Agent()
    source = torch.randint(0, 256, (LAYERS, 2 * PAGES, PAGE), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    receiver.register(target, "kv")
    peer = sender.load(receiver.blob())
    near, far = sender.register(source), peer.lookup("kv")
    local, remote = (torch.randperm(2 * PAGES)[:PAGES].tolist() for _ in range(2))
    models = {"matrix product": Model(4096), "decode": Model(8)}

    print(f"{torch.cuda.get_device_name()}, {LAYERS * PAGES}x{PAGE}")
    columns = "".join(f" | {name}: GB/s, slowdown, ms lost per GiB" for name in models)
    print(f"budget     alone GB/s{columns}")
    for name, budget in BUDGETS.items():
        transfer = peer.prepare("write", near[:, local], far[:, remote], sm_budget=budget)

        def move(transfer: haulway.Transfer = transfer) -> None:
            transfer.post().wait()

        target.zero_()
        torch.cuda.synchronize()
        move()
        if not torch.equal(target[:, remote], source[:, local]):
            sys.exit(f"wrong bytes with a budget of {name}")
        report(name, move, models.values())
    for agent in sender, receiver:
        agent.close()


if __name__ == "__main__":
    main()
