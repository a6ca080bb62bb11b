"""The cases that run in one process: publish(), set-up, and a GPU."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

import haulway
from haulway import weights
from work import CannotRun

Result = TypeVar("Result")
SHARE = 0.01  # of the values that a step changes


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def step(values: Any, random: np.random.Generator) -> None:
    """Moves some values by one or two steps of bf16. They are its bits, or those of float32."""
    flat = values.reshape(-1).view(f"u{values.itemsize}")
    chosen = np.cumsum(random.geometric(SHARE, int(flat.size * SHARE * 1.1))) - 1
    chosen = chosen[chosen < flat.size]
    steps = random.choice([-2, -1, 1, 2], len(chosen)) << (8 * values.itemsize - 16)
    flat[chosen] += steps.astype(flat.dtype)


def publish(args: argparse.Namespace) -> None:
    random = np.random.default_rng(1)
    master = random.standard_normal((32, 2048, 2048), np.float32)
    master[master == 0] = 1  # a step down would make it NaN
    master.view(np.uint32)[...] &= 0xFFFF0000
    halves = (master.view(np.uint32) >> 16).astype(np.uint16)
    for name, values in ("fp32 as bf16", master), ("bf16", halves):
        other, found = values.copy(), np.empty_like(halves)
        with haulway.Agent() as ours, haulway.Agent() as theirs:
            publisher = weights.Publisher(
                ours, {str(n): v for n, v in enumerate(values)}, "bfloat16"
            )
            wanted = {str(n): v for n, v in enumerate(found)}
            subscriber = weights.Subscriber(theirs, publisher.ticket(), wanted)
            rounds = []
            for _ in range(args.runs + 4):
                step(values, random)
                copying = timed(functools.partial(np.copyto, other, values))[0]
                rounds.append((timed(publisher.publish)[0], copying, subscriber.pull(60).seconds))
                assert np.array_equal(
                    found, values.view(np.uint16)[..., 1::2] if values is master else values
                )
        ours_s, copy_s, pull_s = map(statistics.median, zip(*rounds[2:], strict=True))
        print(
            f"publish {name}: {values.nbytes / ours_s / 1e9:.1f} GB/s of the source, memcpy "
            f"{values.nbytes / copy_s / 1e9:.1f}: {copy_s / ours_s:.2f} of it (target 0.5). "
            f"The pull of {found.nbytes / 1e6:.0f} MB: {pull_s * 1e3:.0f} ms"
        )


def setup(args: argparse.Namespace) -> None:
    """Each rank has a row of each tensor, and the subscriber wants half of the columns."""
    ranks, random = 64, np.random.default_rng(1)
    whole = random.integers(0, 1 << 16, (args.tensors, ranks, 64), np.uint16)
    names = [f"model.layers.{n // 300}.experts.{n % 300}.weight" for n in range(args.tensors)]
    found = np.zeros((args.tensors, ranks, 32), np.uint16)

    def start(agent: haulway.Agent, tensors: dict[str, Any]) -> tuple[weights.Publisher, bytes]:
        publisher = weights.Publisher(agent, tensors)
        publisher.publish()
        return publisher, publisher.ticket()

    with ExitStack() as stack:
        agents = [stack.enter_context(haulway.Agent()) for _ in range(ranks + 1)]
        starts = []
        for rank in range(ranks):
            rows = np.s_[rank : rank + 1]
            shards = {name: (v, rows) for name, v in zip(names, whole[:, rows], strict=True)}
            starts.append(timed(functools.partial(start, agents[rank], shards)))
        tickets = [ticket for _, (_, ticket) in starts]
        wanted = {name: (v, np.s_[:, :32]) for name, v in zip(names, found, strict=True)}
        made_s, subscriber = timed(lambda: weights.Subscriber(agents[-1], tickets, wanted))
        first_s = timed(lambda: subscriber.pull(300))[0]
        assert np.array_equal(found, whole[..., :32])
        step(whole, random)
        for _, (publisher, _) in starts:
            publisher.publish()
        next_s = timed(lambda: subscriber.pull(300))[0]
        assert np.array_equal(found, whole[..., :32])
    slowest, all_ranks = max(s for s, _ in starts), sum(s for s, _ in starts)
    print(
        f"set-up of {args.tensors} tensors from {ranks} ranks: {slowest + made_s + first_s:.1f} s "
        f"(target 30): the slowest rank {slowest:.2f}, Subscriber() {made_s:.1f}, the first pull "
        f"{first_s:.1f}. All ranks in turn: {all_ranks:.1f} s. The next pull: {next_s:.1f} s"
    )


def gpu_shapes(parameters: float) -> list[tuple[int, ...]]:
    """Layers of Llama 3 8B, up to that many parameters."""
    layer: list[tuple[int, ...]] = [(4096, 4096), (1024, 4096), (1024, 4096), (4096, 4096)]
    layer += [(14336, 4096), (14336, 4096), (4096, 14336), (4096,), (4096,)]
    shapes = layer * 1000
    return shapes[: int(np.searchsorted(np.cumsum([np.prod(s) for s in shapes]), parameters)) + 1]


def gpu(args: argparse.Namespace) -> None:
    """The subscriber's tensors are also where PyTorch's cast goes, so that all fits into 80 GB."""
    try:
        import torch
    except ImportError:
        raise CannotRun("it needs PyTorch") from None
    if not torch.cuda.is_available():
        raise CannotRun("there is no GPU")
    shapes = gpu_shapes(args.billions * 1e9)
    master = {str(n): torch.randn(shape, device="cuda") * 0.02 for n, shape in enumerate(shapes)}
    found = {name: torch.zeros_like(v, dtype=torch.bfloat16) for name, v in master.items()}

    def train() -> None:
        for values in master.values():
            draw = torch.randint(
                0, round(4 / SHARE), values.shape, dtype=torch.int32, device="cuda"
            )
            values.view(torch.int32).add_((draw < 4) * (draw - 2 + (draw > 1)) * 65536)
        torch.cuda.synchronize()

    def cast() -> None:
        for name, values in master.items():
            found[name].copy_(values)
        torch.cuda.synchronize()

    def check() -> None:
        for name, values in master.items():
            assert torch.equal(found[name].view(torch.int16), values.bfloat16().view(torch.int16))

    cast_s = statistics.median(timed(cast)[0] for _ in range(5))
    count = sum(values.numel() for values in master.values())
    print(f"{torch.cuda.get_device_name()}, {count / 1e9:.2f}B values: cast {cast_s * 1e3:.1f} ms")
    tcp: dict[str, Any] = {"engine": "tcp", "notify": "tcp"}
    for path, options in ("loopback TCP", tcp), ("one GPU", {}):
        with ExitStack() as stack:
            ours, theirs = (stack.enter_context(haulway.Agent(**options)) for _ in range(2))
            publisher = stack.enter_context(weights.Publisher(ours, master, "bfloat16"))
            subscriber = stack.enter_context(weights.Subscriber(theirs, publisher.ticket(), found))
            for values in found.values():
                values.zero_()
            rounds = []
            for _ in range(args.runs + 2):
                train()
                publish_s = timed(publisher.publish)[0]
                pull_s, update = timed(functools.partial(subscriber.pull, 60))
                check()
                rounds.append((publish_s, pull_s))
            passes = timed(functools.partial(subscriber.pull, 60, version=update.version))[0]
        publish_s, pull_s = map(statistics.median, zip(*rounds[2:], strict=True))
        print(
            f"{path}: publish() {publish_s * 1e3:.1f} ms, {publish_s / cast_s:.2f} times the "
            f"cast (target 1.5). The pull {pull_s * 1e3:.0f} ms (target 150 over TCP) for "
            f"{update.received_bytes / 1e6:.0f} MB; the first {rounds[0][1] * 1e3:.0f} ms; one "
            f"that only checks the digest {passes * 1e3:.1f} ms",
            flush=True,
        )
