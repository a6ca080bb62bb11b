#!/usr/bin/env python3
"""Measures copies between a GPU and another process's memory, and what a model feels of them.

usage: gpu_guest.py [pcie | model | launches | odd | suspend]... [shared | pinned | malloc]...

The last three choose the peer's memory for pcie and model: mem_alloc(), pinned or pageable.
It needs PyTorch and the package haulway. Every byte that a timed transfer moves is checked first.
"""

import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sm_budget import Model

import haulway

MIB = 1 << 20
BYTES = 1024 * MIB  # of a transfer; each pool has twice as many
# For each kind of host memory, as shares of their limits: a transfer's speed beside a model, that
# of both directions together, and the model's speed.
TARGETS = {"shared": (0.8, None, 0.85), "pinned": (0.8, 0.85, 0.85), "malloc": (None, None, 0.85)}


class Owner:
    """The other process's side."""

    def __init__(self) -> None:
        self.agent = haulway.Agent()

    def offer(self, kind: str, block: int, size: int) -> bytes:
        if kind == "shared":
            memory = torch.from_numpy(haulway.empty((size,), np.uint8))
        elif kind in TARGETS:
            memory = torch.zeros(size, dtype=torch.uint8, pin_memory=kind == "pinned")
        else:
            memory = torch.zeros(size + 8 * (kind == "odd"), dtype=torch.uint8, device="cuda")
            torch.cuda.synchronize()
        self.pool = memory[:size].view(-1, block)
        if kind == "unguarded":  # register() would keep PyTorch from unmapping it
            self.view = self.agent.register_address(memory.data_ptr(), size, "pool")
        else:
            self.view = self.agent.register(self.pool, "pool")
        return self.agent.blob()

    def sums(self) -> Any:
        return sums(self.pool)

    def withdraw(self) -> None:
        self.view.close()
        del self.pool

    def restart(self) -> None:
        self.agent.close()
        self.agent = haulway.Agent()

    def sleep(self, suspend: bool) -> float:
        """Unmaps the pool, which must be virtual memory. Gives the seconds until that is free."""
        size, before = self.pool.numel(), torch.cuda.mem_get_info()[0]
        start = time.perf_counter()
        if suspend:
            self.view.suspend()
        self.pool.untyped_storage().resize_(0)
        torch.cuda.empty_cache()
        while (
            torch.cuda.mem_get_info()[0] - before < size * 0.9 and time.perf_counter() < start + 3
        ):
            time.sleep(0.001)
        return time.perf_counter() - start


def sums(pool: torch.Tensor) -> Any:
    return pool.view(torch.int64).sum(1).cpu().numpy()


def serve(pipe: Any, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    owner = Owner()
    while request := pipe.recv():
        pipe.send(getattr(owner, request[0])(*request[1:]))


class Rig:
    """This process's agent, and an owner in another."""

    def __init__(self, **environment: str) -> None:
        method = "spawn" if torch.cuda.is_initialized() else "fork"  # which saves an import
        context: Any = multiprocessing.get_context(method)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, environment), daemon=True)
        self.process.start()
        theirs.close()
        self.agent = haulway.Agent()
        self.pool = torch.randint(0, 256, (2 * BYTES,), dtype=torch.uint8, device="cuda")
        self.near = self.agent.register(self.pool)
        torch.cuda.synchronize()

    def ask(self, *request: object) -> Any:
        self.pipe.send(request)
        return self.pipe.recv()

    def close(self) -> None:
        self.pipe.send(None)
        self.process.join()

    def open(self, kind: str, block: int, size: int = 2 * BYTES) -> None:
        self.peer = self.agent.load(self.ask("offer", kind, block, size))
        self.far = self.peer.lookup("pool")

    def transfers(self, block: int) -> tuple[haulway.Transfer, haulway.Transfer]:
        """A write of half the pool's pages, shuffled, and a read of them into the other half."""
        count = BYTES // block
        pool, near = self.pool.view(-1, block), self.near.reshape((2 * count, block))
        far = self.far.reshape((2 * count, block))
        source, landing = np.random.permutation(2 * count).reshape(2, -1)
        self.pages = source, np.random.permutation(2 * count)[:count]
        write = self.peer.prepare("write", near[source], far[self.pages[1]])
        read = self.peer.prepare("read", near[landing], far[self.pages[1]])
        pool[landing] = 0
        torch.cuda.synchronize()
        write.post().wait()
        read.post().wait()
        arrived = self.ask("sums").reshape(2 * count, -1).sum(1)[self.pages[1]]
        if (arrived != sums(pool)[source]).any() or not torch.equal(pool[source], pool[landing]):
            sys.exit("wrong bytes")
        return write, read


def together(*transfers: haulway.Transfer) -> Callable[[], None]:
    def move() -> None:
        for transfer in transfers:
            transfer.post()
        for transfer in transfers:
            transfer.wait()

    return move


def speed(move: Callable[[], object], size: int = BYTES) -> float:
    """GB/s, the median of five."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        move()
        times.append(time.perf_counter() - start)
    return size / statistics.median(times) / 1e9


def copy_speed(*pairs: tuple[torch.Tensor, torch.Tensor]) -> float:
    """Of contiguous copies, each in a stream of its own."""
    streams = [torch.cuda.Stream() for _ in pairs]

    def move() -> None:
        for stream, (to, source) in zip(streams, pairs, strict=True):
            with torch.cuda.stream(stream):
                to.copy_(source, non_blocking=True)
        torch.cuda.synchronize()

    return speed(move, len(pairs) * BYTES)


def figure(name: str, share: float, target: float | None) -> str:
    if target is None:
        return f"{name} {share:.0%}"
    return f"{name} {share:.0%} ({'meets' if share >= target else 'MISSES'} {target:.0%})"


def rate(name: str, value: float, limit: float, target: float | None = None) -> str:
    return figure(f"{name} {value:.1f} of {limit:.1f} GB/s,", value / limit, target)


def pcie(rig: Rig, kinds: list[str], beside: dict[str, Model]) -> None:
    """Each limit is a contiguous copy to or from pinned memory, with no model beside it."""
    gpu = torch.empty((2, BYTES), dtype=torch.uint8, device="cuda")
    host = torch.empty((2, BYTES), dtype=torch.uint8, pin_memory=True)
    out, back = (host[0], gpu[0]), (gpu[1], host[1])
    limits = {"write": copy_speed(out), "read": copy_speed(back)}
    both_limit = copy_speed(out, back)
    for kind in kinds:
        speed_target, both_target, model_target = TARGETS[kind]
        rig.open(kind, 8192)
        for block in 65536, 8192:
            transfers = dict(zip(limits, rig.transfers(block), strict=True))
            print(f"{kind}, blocks of {block} bytes, {transfers['write'].info.path}")
            for op, transfer in transfers.items():
                print("  alone:", rate(op, speed(together(transfer)), limits[op]))
            both = speed(together(*transfers.values()), 2 * BYTES)
            print("  alone:", rate("both ways", both, both_limit, both_target))
            for name, model in beside.items():
                alone = model.run(lambda: None)[0]
                for op, transfer in transfers.items():
                    slowed, seconds, count = model.run(together(transfer))
                    moved = rate(op, count * BYTES / seconds / 1e9, limits[op], speed_target)
                    kept = figure("the model keeps", alone / slowed, model_target)
                    print(f"  beside {name}: {moved}; {kept}", flush=True)
        rig.ask("withdraw")


def launches(rig: Rig) -> None:
    """The longest launch of a small kernel, while a long one runs and an owner comes and goes."""
    tiny, long, short = torch.zeros(1, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
    sys.setswitchinterval(1e-4)
    torch.cuda._sleep(1)
    tiny.add_(1)

    def launch(times: list[float], stop: threading.Event) -> None:
        with torch.cuda.stream(short):
            while not stop.wait(2e-4):
                start = time.perf_counter()
                tiny.add_(1)
                times.append(time.perf_counter() - start)

    for kind in "cuda", "shared", "pinned", "malloc":
        times: list[float] = []
        stop = threading.Event()
        thread = threading.Thread(target=launch, args=(times, stop))
        blob = rig.ask("offer", kind, MIB, 256 * MIB)
        with torch.cuda.stream(long):
            torch.cuda._sleep(4_000_000_000)  # cycles: two seconds or so
        thread.start()
        peer = rig.agent.load(blob)
        far = peer.lookup("pool")
        peer.write(rig.near[: 256 * MIB].reshape(far.shape), far).wait()
        rig.ask("withdraw")
        time.sleep(1.4)  # long enough for a staging buffer to be freed
        rig.ask("restart")
        time.sleep(0.1)
        stop.set()
        thread.join()
        torch.cuda.synchronize()
        # The GPU is now idle, so that memory is unmapped here, and not in the next kind's turn.
        time.sleep(0.7)
        print(f"{kind}: the longest of {len(times)} launches took {max(times[1:]) * 1e3:.2f} ms")


def odd_size(rig: Rig, kind: str) -> None:
    limit = copy_speed(tuple(torch.empty((2, BYTES), dtype=torch.uint8, device="cuda")))
    rig.open(kind, 2048)
    write, read = rig.transfers(2048)
    blocks = np.full((BYTES // 2048, 3), 2048, np.uint64)
    blocks[:, 0] = rig.near.address + rig.pages[0] * 2048
    blocks[:, 1] = rig.far.address + rig.pages[1] * 2048
    near = rig.near.reshape(rig.far.shape)
    near64, far64 = (view.reshape((64, len(near) // 64, 2048)) for view in (near, rig.far))
    mine, theirs = (np.random.permutation(len(far64[0]))[: len(far64[0]) // 2] for _ in range(2))
    cases: dict[str, Callable[[], object]] = {
        "paged write": together(write),
        "paged read": together(read),
        "list write": together(rig.peer.prepare_blocks("write", blocks)),
        "a request of 64 layers": lambda: rig.peer.write(near64[:, mine], far64[:, theirs]).wait(),
        "a request of one layer": lambda: rig.peer.write(
            near[rig.pages[0]], rig.far[rig.pages[1]]
        ).wait(),
    }
    for name, move in cases.items():
        print(f"{kind} size, 2 KiB blocks, {name}: {speed(move) / limit:.0%} of {limit:.0f} GB/s")
    rig.ask("withdraw")


def suspension() -> None:
    rig = Rig(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    for suspend in True, False:
        rig.open("unguarded", MIB, BYTES)
        rig.peer.read(rig.near[:MIB], rig.far[:MIB]).wait()
        seconds = rig.ask("sleep", suspend)
        print(f"unmapped, {'' if suspend else 'not '}suspended: free after {seconds * 1e3:.0f} ms")
        rig.ask("restart")
    rig.close()


def main() -> None:
    kinds = [word for word in sys.argv[1:] if word in TARGETS] or list(TARGETS)
    steps = [word for word in sys.argv[1:] if word not in TARGETS]
    steps = steps or ["model", "launches", "odd", "suspend"]
    if not set(steps) <= {"pcie", "model", "launches", "odd", "suspend"}:
        sys.exit(__doc__)
    # Without its cache, PyTorch gives cudaMalloc() the very size that it is asked for.
    rig = Rig(PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    print(torch.cuda.get_device_name())
    if "launches" in steps:
        launches(rig)
    if "model" in steps:
        pcie(rig, kinds, {"matrix products": Model(4096), "decoding": Model(8)})
    elif "pcie" in steps:
        pcie(rig, kinds, {})
    if "odd" in steps:
        odd_size(rig, "odd")
        odd_size(rig, "even")
    rig.close()
    if "suspend" in steps:
        suspension()


if __name__ == "__main__":
    main()
