"""A trainer of NumPy arrays, and subscribers in this process or in others."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from haulway import weights
from rig import TIMEOUT, Case

# It takes the float16 tensor "w" whole, and stops at a share of a pull until it gets a line.
SERVER = """
import sys, numpy, haulway
from haulway import weights
tickets, stop_at = [bytes.fromhex(each) for each in input().split()], float(sys.argv[1])
def progress(done, total):
    global stop_at
    if done >= stop_at * total:
        stop_at = 2
        print("halted", flush=True)
        input()
with haulway.Agent("apart", engine="tcp") as agent:
    tensor = numpy.zeros(weights.describe(tickets)["w"].shape, numpy.float16)
    subscriber = weights.Subscriber(agent, tickets, {"w": tensor})
    print(subscriber.pull(progress=progress).version, flush=True)
    sys.stdin.read()
"""


def bits(array):
    return np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}")


def to_bfloat16(values):
    """The bits of the nearest, for finite values; worked out by distance and not by bit tricks."""
    low = bits(values.astype(np.float32)) & 0xFFFF0000
    below, above = (each.view(np.float32).astype(np.float64) for each in (low, low + 0x10000))
    above = np.where(np.isinf(above), np.sign(above) * 2.0**128, above)
    down, up = abs(values.astype(np.float32) - below), abs(above - values.astype(np.float32))
    return ((low >> 16) + ((up < down) | ((up == down) & (low >> 16 & 1 == 1)))).astype(np.uint16)


def nudge(array, share, random, most=2):
    """Moves that share of the elements' bits by up to `most` steps."""
    flat = array.reshape(-1).view(f"u{array.itemsize}")
    chosen = np.flatnonzero(random.random(flat.size) < share)
    steps = random.integers(1, most + 1, len(chosen)) * random.choice([-1, 1], len(chosen))
    flat[chosen] += steps.astype(flat.dtype)


def shard(array, axis, rank, ranks):
    """As PyTorch cuts it: the last ranks may get less, or nothing."""
    if not array.ndim:
        return array
    axis = min(axis, array.ndim - 1)
    size = array.shape[axis]
    start, stop = (min(-(-size // ranks) * n, size) for n in (rank, rank + 1))
    where = (*[slice(None)] * axis, slice(start, stop))
    return array[where], where


class Trainer:
    """Ranks that share the whole arrays, and each publish a shard."""

    def __init__(self, case, whole, ranks=1, axis=0, dtype=None, **options):
        self.whole = whole
        self.agents = [case.agent(f"trainer {rank}", **options) for rank in range(ranks)]
        self.publishers = [
            weights.Publisher(
                agent, {k: shard(v, axis, rank, ranks) for k, v in whole.items()}, dtype
            )
            for rank, agent in enumerate(self.agents)
        ]
        self.tickets = [publisher.ticket() for publisher in self.publishers]
        self.history = {}

    def publish(self, version=None):
        number = version or self.publishers[0].version + 1
        self.history[number] = {k: v.copy() for k, v in self.whole.items()}
        (version,) = {publisher.publish(version=version) for publisher in self.publishers}
        return version

    def step(self, random, share=0.01, most=2, version=None):
        for array in self.whole.values():
            nudge(array, share, random, most)
        return self.publish(version)

    def sent(self, agent):
        """What that agent has read from the trainer, by the library's own count."""
        names = {each.name for each in self.agents}
        return sum(m.value for m in agent.metrics() if m.name == "bytes" and m.peer in names)


class Server:
    """One rank, with arrays of its own."""

    numbers = itertools.count()

    def __init__(self, case, trainer, rank=0, ranks=1, axis=1, options=None, **keywords):
        self.case, self.trainer, self.cut = case, trainer, (axis, rank, ranks)
        self.agent = case.agent(f"server {next(self.numbers)}", **(options or {}))
        self.arrays, tensors = {}, {}
        for name, whole in trainer.whole.items():
            view, where = shard(whole, *self.cut) if whole.ndim else (whole, ())
            self.arrays[name] = np.full(view.shape, 77, whole.dtype)
            tensors[name] = self.arrays[name], where
        self.subscriber = weights.Subscriber(self.agent, trainer.tickets, tensors, **keywords)

    def pull(self, timeout=TIMEOUT, **keywords):
        update = self.subscriber.pull(timeout, **keywords)
        self.check(update.version)
        return update

    def check(self, version):
        self.case.assertEqual(self.subscriber.version, version)
        for name, whole in self.trainer.history[version].items():
            expected = shard(whole, *self.cut)[0] if whole.ndim else whole
            self.case.assertTrue(np.array_equal(bits(self.arrays[name]), bits(expected)), name)


class Apart:
    """SERVER, halted once it has that share of its first pull."""

    def __init__(self, case, trainer, share):
        command, pipe = [sys.executable, "-c", SERVER, str(share)], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        case.addCleanup(self.kill)
        print(*(ticket.hex() for ticket in trainer.tickets), file=self.process.stdin, flush=True)
        case.assertEqual(self.process.stdout.readline(), "halted\n")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()


class WeightsCase(Case):
    def setUp(self):
        self.random = np.random.default_rng(int(os.environ.get("HAUL_TEST_SEED", "1")))
        self.threads = ThreadPoolExecutor(8)
        self.addCleanup(self.threads.shutdown)

    def model(self, **shapes):
        return {k: self.random.normal(size=v).astype(np.float16) for k, v in shapes.items()}
