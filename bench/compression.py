#!/usr/bin/env python3
"""What compression costs where the network is not the limit: off, auto and on in turn, on loopback.

Both agents are in this process, and read scattered pages. Every byte is checked. It needs the
package haulway, and for --gpu PyTorch. race/links.py measures what it gains on slower links.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import haulway

MODES = "off", "auto", "on"


def content_of(name: str, size: int) -> Any:
    rng = np.random.default_rng(1)
    if name == "random":
        return np.frombuffer(rng.bytes(size), np.uint8).copy()
    if name == "normal":
        bf16 = rng.standard_normal(1 << 22, np.float32).view(np.uint16)[1::2].copy()
        return np.resize(bf16.view(np.uint8), size)
    return np.resize(np.fromfile(name, np.uint8, size), size)


class Pair:
    """Two agents in one mode, and a prepared read between them."""

    def __init__(self, stack: ExitStack, source: Any, landing: Any, pages: Any, **options: Any):
        options |= {"engine": "tcp", "notify": "tcp", "bind": "127.0.0.1"}
        self.owner, reader = (stack.enter_context(haulway.Agent(**options)) for _ in range(2))
        self.owner.register(source, "pool")
        peer = reader.load(self.owner.blob())
        self.transfer = peer.prepare("read", reader.register(landing), peer.lookup("pool")[pages])
        self.seconds: list[float] = []

    def move(self) -> None:
        start = time.perf_counter()
        self.transfer.post(after=False).wait()
        self.seconds.append(time.perf_counter() - start)

    def compressed_bytes(self) -> int:
        return sum(m.value for m in self.owner.metrics() if m.name == "compression_input_bytes")


def measure(name: str, flags: argparse.Namespace, models: dict[str, Any]) -> None:
    size = (flags.mib << 20) // flags.page * flags.page
    source = content_of(name, size).reshape(-1, flags.page)
    pages = np.random.default_rng(2).permutation(len(source))
    if flags.gpu:
        import torch

        source = torch.from_numpy(source).cuda()
    want, landing = source[pages], source * 0
    with ExitStack() as stack:
        pairs = {
            mode: Pair(stack, source, landing, pages, compression=mode, encryption=flags.encryption)
            for mode in MODES
        }
        # In a fixed order all connections rest equally long, and TCP slows down after a rest.
        for _ in range(1 + flags.rounds):
            for mode in MODES:
                landing[:] = 0
                if landing.any():  # on a GPU, this waits for the zeros
                    sys.exit("cannot clear the memory")
                pairs[mode].move()
                if not (landing == want).all():
                    sys.exit(f"wrong bytes with compression={mode}")
        off = pairs["off"].seconds[1:]
        for mode, pair in pairs.items():
            times = pair.seconds[1:]
            ratio = statistics.median(a / b for a, b in zip(off, times, strict=True))
            share = pair.compressed_bytes() / size / len(pair.seconds)
            line = (
                f"{Path(name).name:12} {mode:4} {size / statistics.median(times) / 1e9:6.2f} GB/s"
            )
            line += f", {ratio:4.0%} of off, {share:4.0%} compressed"
            for title, model in models.items():
                alone, slowed = model.run(lambda: None)[0], model.run(pair.move)[0]
                line += f"; {title} at {alone / slowed:.0%}"
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("content", nargs="+", help="a file, 'random' bytes, or 'normal' values in bf16")
    add("--gpu", action="store_true", help="use GPU memory, and time a model beside the reads")
    add("--encryption", choices=["on", "off"], default="on")
    add("--mib", type=int, default=128, help="of each read (128)")
    add("--page", type=int, default=65536, help="bytes (65536)")
    add("--rounds", type=int, default=21, help="for the medians, after one to warm up (21)")
    flags = parser.parse_args()
    models = {}
    if flags.gpu:
        from sm_budget import Model

        models = {"matrix products": Model(4096), "decoding": Model(8)}
    for name in flags.content:
        measure(name, flags, models)


if __name__ == "__main__":
    main()
