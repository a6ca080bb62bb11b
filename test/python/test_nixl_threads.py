"""haulway.nixl under threads and interrupts: each notification comes exactly once."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from haulway import nixl
from rig import Case, noise, until


@contextlib.contextmanager
def interrupt_at(step):
    """Raises KeyboardInterrupt at that step of haulway.nixl's code, and catches it. It gives a list
    that is empty if the code had fewer steps."""
    steps, raised = itertools.count(), []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(os.path.dirname(nixl.__file__)):
            return None
        if event in ("call", "line") and next(steps) == step:
            raised.append(step)
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield raised
    finally:
        sys.settrace(None)


class Once(Case):
    def setUp(self):
        self.sender, self.owner = nixl.nixl_agent("sender"), nixl.nixl_agent("owner")
        self.mine, self.theirs = noise(8), np.zeros(8, np.int32)
        sides = [
            agent.register_memory([(memory.ctypes.data, 32, 0, "")], "DRAM").trim()
            for agent, memory in ((self.sender, self.mine), (self.owner, self.theirs))
        ]
        self.sender.add_remote_agent(self.owner.get_agent_metadata())
        self.request = self.sender.initialize_xfer("WRITE", *sides, "owner")
        self.run_request(b"")
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)

    def finish(self):
        until(lambda: self.sender.check_xfer_state(self.request) == "DONE")

    def run_request(self, message):
        self.sender.transfer(self.request, message)
        self.finish()

    def heard(self):
        self.sender.send_notif("owner", b"last")
        until(lambda: self.owner.check_remote_xfer_done("sender", b"last"))
        return self.owner.notifs.pop("sender")

    def test_a_thread_checks_while_another_posts(self):
        messages, done = [b"%d" % number for number in range(1000)], threading.Event()

        def poll():
            while not done.wait(0):
                self.sender.check_xfer_state(self.request)

        with ThreadPoolExecutor() as threads:
            polling = threads.submit(poll)
            try:
                for message in messages:
                    self.run_request(message)
            finally:
                done.set()
            polling.result()
        self.assertEqual(self.heard(), messages)

    def test_threads_post_one_request(self):
        def post(message):
            with contextlib.suppress(nixl.nixlRepostActiveError):
                self.sender.transfer(self.request, message)
                return message

        with ThreadPoolExecutor(3) as threads:
            posted = set(threads.map(post, (b"%d" % number for number in range(1000))))
        self.finish()
        self.assertCountEqual(self.heard(), posted - {None})

    def test_an_interrupted_post_is_not_doubled_and_not_taken_for_done(self):
        for step in itertools.count():
            self.run_request(b"earlier")
            self.theirs[:] = 0
            with interrupt_at(step) as raised:
                self.sender.transfer(self.request, b"later")
            try:
                self.finish()
            except nixl.nixlCancelledError:
                self.assertIn(self.heard(), ([b"earlier"], [b"earlier", b"later"]))
            else:
                moved = bool(self.theirs.all())
                self.assertEqual(self.heard(), [b"earlier"] + [b"later"] * moved)
                self.assertTrue(moved or raised)
            if not raised:
                break
        self.assertGreater(step, 10)

    def test_an_interrupted_poll_loses_nothing(self):
        for step in itertools.count():
            for message in b"1", b"2":
                self.run_request(message)
            self.owner.haulway.progress()
            new = {}
            with interrupt_at(step) as raised:
                new = self.owner.get_new_notifs()
            self.assertEqual(new.get("sender", []) + self.heard(), [b"1", b"2"], step)
            if not raised:
                break
        self.assertGreater(step, 10)

    @unittest.skipIf(sys.version_info < (3, 11), "Python 3.10 handles signals at each return")
    def test_signals_lose_nothing(self):
        """They also fall inside calls of the library, where a trace function sees no step."""
        messages, heard, interrupts = [b"%d" % number for number in range(5000)], [], 0

        def interrupt(number, frame):
            while frame and frame.f_code is not nixl.nixl_agent.get_new_notifs.__code__:
                frame = frame.f_back
            if frame:
                raise KeyboardInterrupt

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
        self.addCleanup(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        for number, message in enumerate(messages):
            self.sender.send_notif("owner", message)
            try:
                heard += self.owner.get_new_notifs().get("sender", []) if number % 5 == 0 else []
            except KeyboardInterrupt:
                interrupts += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.assertEqual(heard + self.heard(), messages)
        self.assertGreater(interrupts, 0)
