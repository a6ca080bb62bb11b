"""Agents with memory, in this process or in another, for tests through NIXL's Python API.

They are NIXL's with the backend, or with HAUL_TEST_API=haulway.nixl those of that module.
"""

import functools
import multiprocessing
import os
import signal
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np

import haulway

IS_NIXL = os.environ.get("HAUL_TEST_API") != "haulway.nixl"
if IS_NIXL:
    from nixl import _api as api
    from nixl import _bindings as codes
else:
    from haulway import nixl as api

    codes = api
only_in_nixl = unittest.skipUnless(IS_NIXL, "this is about NIXL's own metadata")

TIMEOUT = 30
PAGE = 4096

# The parameters of each path. A peer that is not reached through shared memory is a remote one.
SAME_HOST = {}
NETWORK = {"engine": "ucx", "notify": "tcp"}


@functools.cache
def has_ucx():
    try:
        haulway.Agent(engine="ucx").close()
    except haulway.NoPathError:
        return False
    return True


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {TIMEOUT} s in vain")
        time.sleep(0.0005)
    return result


def pattern(seed, pages):
    """No byte is zero, so none can pass for untouched memory."""
    return np.random.default_rng(seed).integers(1, 256, (pages, PAGE), np.uint8)


class Node:
    """An agent with one registered array of pages. It runs with NIXL's locking off."""

    def __init__(self, name, parameters, pages=64, seed=None, backends=()):
        self.agent = api.nixl_agent(name, api.nixl_agent_config(backends=list(backends)))
        self.agent.create_backend("HAULWAY", parameters)
        self.memory = np.zeros((pages, PAGE), np.uint8) if seed is None else pattern(seed, pages)
        self.registration = self.register(0, pages)
        self.heard = []

    def close(self):
        """The agent goes first, so that nothing reaches the memory once that is freed."""
        self.agent = None

    def address(self):
        return self.memory.ctypes.data

    def metadata(self):
        return self.agent.get_agent_metadata()

    def register(self, first, count):
        extent = self.address() + first * PAGE, count * PAGE, 0, ""
        return self.agent.register_memory([extent], "DRAM")

    def deregister(self):
        self.agent.deregister_memory(self.registration)

    def register_again(self):
        self.deregister()
        self.registration = self.register(0, len(self.memory))
        return self.metadata()

    def content(self, pages=slice(None)):
        return self.memory[pages]

    def paint(self):
        self.memory[:] = 0xFF

    def erase(self):
        self.memory[:] = 0

    def is_erased(self):
        return not self.memory.any()

    def load(self, metadata):
        return self.agent.add_remote_agent(metadata).decode()

    def poll(self):
        for sender, messages in self.agent.get_new_notifs().items():
            self.heard += [(sender, message) for message in messages]
        return len(self.heard)

    def hear(self, count):
        """Waits for that many notifications, and returns all that came."""
        until(lambda: self.poll() >= count)
        heard, self.heard = self.heard, []
        return heard

    def pages(self, address, numbers):
        table = np.zeros((len(numbers), 3), np.uint64)
        table[:, 0] = address + np.asarray(numbers, np.uint64) * PAGE
        table[:, 1] = PAGE
        return self.agent.get_xfer_descs(table, "DRAM")

    def prepare(self, op, mine, peer, address, theirs, message=b"", backend="HAULWAY"):
        sides = self.pages(self.address(), mine), self.pages(address, theirs)
        return self.agent.initialize_xfer(op, *sides, peer, message, [backend])

    def wait(self, handle):
        until(lambda: self.agent.check_xfer_state(handle) == "DONE")

    def run(self, handle, message=b""):
        self.agent.transfer(handle, message)
        self.wait(handle)

    def move(self, *arguments, **keywords):
        handle = self.prepare(*arguments, **keywords)
        try:
            self.run(handle)
        finally:
            handle.release()


def serve(pipe, arguments, keywords):
    node = Node(*arguments, **keywords)
    while True:
        try:
            method, parameters = pipe.recv()
        except EOFError:
            return node.close()
        pipe.send(getattr(node, method)(*parameters))


class Remote:
    """A Node in another process, which makes no NIXL call unless it is asked to."""

    def __init__(self, *arguments, **keywords):
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=serve, args=(far, arguments, keywords), daemon=True)
        self.process.start()
        far.close()

    def __getattr__(self, method):
        def call(*parameters):
            self.pipe.send((method, parameters))
            if not self.pipe.poll(2 * TIMEOUT):
                raise TimeoutError(f"the other process did not answer {method}")
            return self.pipe.recv()

        return call

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.join()

    def close(self):
        """Unless the test killed it, it must shut down in order."""
        if self.process.exitcode is None:
            self.thaw()
            self.pipe.close()
            self.process.join(TIMEOUT)
            self.kill()
            assert self.process.exitcode == 0, f"exit code {self.process.exitcode}"


class Case(unittest.TestCase):
    parameters = SAME_HOST

    def setUp(self):
        if self.parameters is NETWORK and not has_ucx():
            self.skipTest("there is no UCX engine")

    def start(self, kind, name, options=None, **keywords):
        node = kind(name, self.parameters | (options or {}), **keywords)
        self.addCleanup(node.close)
        return node

    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def assert_same(self, actual, expected):
        self.assertEqual(np.count_nonzero(actual != expected), 0, "bytes differ")
