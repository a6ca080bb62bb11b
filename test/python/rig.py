"""Pairs of agents, in this process or with the target in another."""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import textwrap
import time
import unittest

import numpy as np

import haulway

TIMEOUT = 30

# It serves 64 pages of 64 KiB, filled with sevens, under the name "kv".
TARGET = """
import sys, numpy, haulway
with haulway.Agent("apart", staging="always") as agent:
    agent.register(numpy.full((64, 65536), 7, numpy.uint8), "kv")
    print(agent.blob().hex(), flush=True)
    sys.stdin.read()
"""


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {TIMEOUT} s in vain")
        time.sleep(0.001)
    return result


def noise(*shape, dtype=np.int32, seed=1):
    """No element is zero, so none can pass for untouched memory."""
    return np.random.default_rng(seed).integers(1, 127, shape).astype(dtype)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_int) for i in range(10)]


def heap_size():
    """The bytes that C and Python have allocated."""
    gc.collect()
    info = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo", ctypes.CDLL(None)))()
    return info.field4 + info.field7 + 16 * sys.getallocatedblocks()  # mapped, and in use


def run_python(program, **keywords):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **keywords)


class Interrupt(BaseException):
    """Stands for KeyboardInterrupt, which would end the test run."""


class Interrupts:
    """Raises an Interrupt in the main thread, at a random moment after each arm()."""

    def __init__(self, case, random):
        gc.collect()  # the destructors of earlier tests' threads would swallow one
        self.random, self.armed, self.raised = random, False, 0
        case.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self._fire))
        case.addCleanup(self.disarm)

    def _fire(self, number, frame):
        if self.armed:
            self.armed = False
            self.raised += 1
            raise Interrupt

    def arm(self, longest):
        self.armed = True
        signal.setitimer(signal.ITIMER_REAL, self.random.uniform(1e-6, longest))

    def disarm(self):
        self.armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)


class Apart:
    """TARGET in a process of its own, which can be frozen."""

    def __init__(self):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([sys.executable, "-c", TARGET], stdin=pipe, stdout=pipe)
        self.blob = bytes.fromhex(self.process.stdout.readline().decode())

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.communicate()


class Case(unittest.TestCase):
    def agent(self, *arguments, **keywords):
        agent = haulway.Agent(*arguments, **keywords)
        self.addCleanup(agent.close)
        return agent

    def pair(self, **options):
        """Sets `a`, which has loaded `b` as `peer`."""
        self.a, self.b = self.agent("a", **options), self.agent("b", **options)
        self.peer = self.a.load(self.b.blob())
        self.names = 0

    def share(self, memory, **keywords):
        """Registers it with `b`, and gives `a`'s view of it."""
        self.names += 1
        self.owned = self.b.register(memory, f"tensor {self.names}", **keywords)
        return self.peer.lookup(self.owned.name)

    def frozen_target(self, **options):
        """Sets `a`, `peer`, `memory` and its view `near`, and `far`, whose owner is frozen."""
        self.a = self.agent("a", staging="always", **options)
        self.target = Apart()
        self.addCleanup(self.target.kill)
        self.peer = self.a.load(self.target.blob)
        self.far = self.peer.lookup("kv")
        self.memory = np.zeros(self.far.shape, np.uint8)
        self.near = self.a.register(self.memory)
        with self.a.register(np.zeros(8, np.uint8)) as scratch:  # which sets the path up
            self.peer.read(scratch, self.far[0, :8]).wait()
        self.target.freeze()

    def assert_same(self, actual, expected):
        np.testing.assert_array_equal(actual, expected)

    def assert_keeps_less(self, work, limit):
        """A second round of `work` leaves fewer bytes than that, once its peers are gone."""
        work()
        before = heap_size()
        work()
        with contextlib.suppress(TimeoutError):
            until(lambda: heap_size() - before < limit)
        self.assertLess(heap_size() - before, limit)
