#!/usr/bin/env python3
"""Times one request that changes the layout, from Python between two processes, prepare included.

It compares each with what a program would do without Haulway, and checks every byte. GPU memory
needs PyTorch.
"""

import argparse
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

import haulway

LAYERS, TOKENS, HEADS, ROW = 32, 16, 8, 128  # a row is 128 values of two bytes
MATRICES, COLUMNS, SHARDS = 300, 4096, 4


class Work(NamedTuple):
    name: str
    theirs: tuple[int, ...]  # shapes
    mine: tuple[int, ...]
    pages: int  # of a request; 0 for none
    select: Callable[[Any], Any]  # the source's view, for an array, a tensor or a View


def swapped(cache: Any) -> Any:
    order = 0, 1, 2, 4, 3, 5
    return cache.permute(order) if hasattr(cache, "permute") else cache.transpose(order)


def works(size: int) -> Iterator[Work]:
    """Each moves about `size` bytes."""
    pages = size // (LAYERS * 2 * TOKENS * HEADS * ROW * 2)
    pool = LAYERS, 2 * pages, 2
    theirs, mine = (*pool, TOKENS, HEADS, ROW), (*pool, HEADS, TOKENS, ROW)
    yield Work("tokens and heads swapped", theirs, mine, pages, swapped)
    pool = LAYERS, 5 * pages, 2
    theirs, mine = (*pool, TOKENS, HEADS, ROW), (*pool, TOKENS, 2, ROW)
    yield Work("2 of 8 heads", theirs, mine, 4 * pages, lambda cache: cache[..., 2:4, :])
    width = COLUMNS // SHARDS
    stack = MATRICES, size // (MATRICES * width * 2)
    columns = np.s_[..., width : 2 * width]
    yield Work("a column shard", (*stack, COLUMNS), (*stack, width), 0, lambda w: w[columns])


def noise(shape: tuple[int, ...], memory: str) -> Any:
    if memory == "cuda":
        import torch

        torch.manual_seed(0)
        return torch.randint(1, 1 << 15, shape, dtype=torch.int16, device="cuda")
    array = haulway.empty(shape, np.int16) if memory == "shared" else np.empty(shape, np.int16)
    array[:] = np.random.default_rng(0).integers(1, 1 << 15, shape, np.int16)
    return array


def synchronize(memory: str) -> None:
    if memory == "cuda":
        import torch

        torch.cuda.synchronize()


def serve(channel: Connection, size: int, memory: str) -> None:
    with haulway.Agent("source") as agent:
        channel.send(agent.blob())
        for work in works(size):
            source = noise(work.theirs, memory)
            synchronize(memory)
            with agent.register(list(source), work.name):  # a region for each layer or matrix
                channel.recv()


class Race:
    """The contenders for one piece of work. Each takes the two sides' page numbers."""

    def __init__(self, work: Work, peer: haulway.Peer, memory: str) -> None:
        self.work, self.peer, self.memory = work, peer, memory
        self.source, self.cache = work.select(noise(work.theirs, memory)), noise(work.mine, memory)
        self.near = peer.agent.register(list(self.cache))
        self.far = work.select(peer.lookup(work.name, 300))
        shape = (LAYERS, work.pages, *work.mine[2:]) if work.pages else work.mine
        self.nbytes = 2 * math.prod(shape)
        self.packed = noise(shape, memory), noise(shape, memory)

    def request(self, mine: Any, theirs: Any) -> None:
        views = (
            (self.near[:, mine], self.far[:, theirs]) if self.work.pages else (self.near, self.far)
        )
        self.last = self.peer.read(*views).wait()  # which releases the one before

    def repost(self, mine: Any, theirs: Any) -> None:
        self.last.post().wait()

    def contiguous(self, mine: Any, theirs: Any) -> None:
        self.packed[0][...] = self.packed[1]

    def assignment(self, mine: Any, theirs: Any) -> None:
        """NumPy gathers indexed pages into a temporary, so a page at a time may be faster."""
        self.cache[:, mine] = self.source[:, theirs]

    def page_by_page(self, mine: Any, theirs: Any) -> None:
        for here, there in zip(mine, theirs, strict=True) if self.work.pages else [(mine, theirs)]:
            self.cache[:, here] = self.source[:, there]

    def staged(self, mine: Any, theirs: Any) -> None:
        """Gather, one contiguous transfer and scatter, with eight bytes to an element."""
        import torch

        source, cache = self.source.view(torch.int64), self.cache.view(torch.int64)
        arrived, gathered = (buffer.view(torch.int64) for buffer in self.packed)
        if self.work.pages:
            mine, theirs = (torch.from_numpy(pages).cuda().long() for pages in (mine, theirs))
            torch.index_select(source, 1, theirs, out=gathered)
            cache.index_copy_(1, mine, arrived.copy_(gathered))
        else:
            cache.copy_(arrived.copy_(gathered.copy_(source)))

    def pages(self, turn: int) -> list[Any]:
        draw = np.random.default_rng(turn).permutation
        count, pool = self.work.pages, self.work.mine[1]
        return [draw(pool)[:count].astype(np.int32) if count else slice(None) for _ in range(2)]

    def time(self, contender: Callable[[Any, Any], None], turn: int) -> float:
        pages = self.pages(turn)
        start = time.perf_counter()
        contender(*pages)
        if contender not in (self.request, self.repost):
            synchronize(self.memory)
        return time.perf_counter() - start

    def run(self, rounds: int) -> None:
        others = [self.staged] if self.memory == "cuda" else [self.assignment, self.page_by_page]
        contenders = self.request, self.repost, self.contiguous, *others
        times: dict[Any, list[float]] = {contender: [] for contender in contenders}
        for turn in range(rounds + 1):
            for contender, taken in times.items():
                taken.append(self.time(contender, turn))
        ours, repost, copy, *rest = (statistics.median(taken[1:]) for taken in times.values())

        self.cache[...] = 0
        synchronize(self.memory)
        mine, theirs = self.pages(rounds + 1)
        self.request(mine, theirs)
        wrong = int((self.cache[:, mine] != self.source[:, theirs]).sum())
        wrong += int((self.cache != 0).sum()) - self.nbytes // 2
        rival = "PyTorch's three steps" if self.memory == "cuda" else "NumPy's assignment"
        print(
            f"{self.work.name}: {self.nbytes / ours / 1e9:.4g} GB/s by {self.last.info.path}, "
            f"{copy / ours:.0%} of a contiguous copy ({copy / repost:.0%} for a repost), "
            f"{min(rest) / ours:.2f} times {rival}, {wrong} wrong values"
        )
        if wrong:
            raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", choices=["host", "shared", "cuda"], default="host")
    parser.add_argument("--mib", type=int, default=128, help="moved by each request (128)")
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    if flags.mib < 2 or flags.rounds < 1:
        parser.error("--mib is at least 2, and --rounds at least 1")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    size = flags.mib << 20
    context.Process(target=serve, args=(theirs, size, flags.memory), daemon=True).start()
    with haulway.Agent("reader") as agent:
        peer = agent.load(ours.recv())
        for work in works(size):
            race = Race(work, peer, flags.memory)
            with race.near:
                race.run(flags.rounds)
            ours.send(None)


if __name__ == "__main__":
    main()
