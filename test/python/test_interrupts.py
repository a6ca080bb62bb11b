"""An exception from a signal handler loses nothing, leaves nothing and is never swallowed."""

import contextlib
import queue
import random
import signal
import sys
import threading

import numpy as np

import haulway
from rig import TIMEOUT, Case, Interrupt, Interrupts, noise, run_python


class Interrupted(Case):
    def setUp(self):
        self.pair()
        self.interrupts = Interrupts(self, random.Random(1))

    def test_no_notification_is_lost_or_doubled(self):
        heard, count, event = [], 30_000, None

        # A function of its own, since in Python 3.13 a loop's jump back lies outside its `try`.
        def listen_until(goal):
            nonlocal heard, event
            self.interrupts.arm(2e-5)
            while len(heard) < goal:
                event = self.b.next_event(TIMEOUT)
                heard += [event]  # no handler runs within these two lines
                event = None
            self.interrupts.disarm()

        for first in range(0, count, 1000):
            for number in range(first, first + 1000):
                self.peer.notify(str(number))
            while len(heard) < first + 1000:
                event = None
                try:
                    listen_until(first + 1000)
                except Interrupt:
                    if event and heard[-1:] != [event]:
                        heard += [event]
        self.assertEqual([int(event.message) for event in heard], list(range(count)))
        self.assertGreater(self.interrupts.raised, 100)

    def test_a_result_that_never_reaches_its_caller_is_undone(self):
        """A signal that is raised last within the call comes between its return and the store."""
        self.peer.notify(b"once")
        memory = noise(8)
        for call, arguments in (
            (self.b.next_event, [TIMEOUT]),
            (self.b.register, [memory, "kv"]),
            (self.b.lease, [None, "request"]),
        ):
            calls = map(call, *([argument] for argument in arguments))
            with self.assertRaises(Interrupt):
                self.interrupts.armed = True
                list(zip(calls, map(signal.raise_signal, [signal.SIGALRM]), strict=True))
        self.assertEqual(self.b.next_event(0).message, b"once")
        self.assertEqual(self.b.register(memory, "kv").name, "kv")
        self.assertTrue(self.b.lease(None, "request").id)

    def test_a_failed_registration_leaves_nothing(self):
        kept = {}
        for number in range(1500):
            layers, name = [np.zeros(64, np.uint8) for _ in range(number % 3 + 1)], str(number)
            try:
                self.interrupts.arm(2e-4)
                kept[name] = self.b.register(layers, name)
                self.interrupts.disarm()
            except Interrupt:
                pass
        self.assertGreater(self.interrupts.raised, 100)
        regions = self.a.load(self.b.blob()).regions()
        self.assertEqual({view.name for view in regions} - {None}, set(kept))
        self.assertEqual(len(regions), sum(map(len, kept.values())))
        self.assertEqual(len(self.b._regions), len(kept))

    def test_no_destructor_or_failing_call_swallows_one(self):
        near, far, swallowed = self.a.register(noise(8)), self.share(noise(8)), []
        self.addCleanup(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = swallowed.append

        # A function of its own, since in Python 3.13 a loop's jump back lies outside its `try`.
        def work_until_interrupted():
            self.interrupts.arm(2e-4)
            while self.interrupts.armed:
                self.peer.read(near[[1]], far[[2]], notify=b"").wait()
                self.b.next_event(TIMEOUT).peer.notify(b"")
                self.a.next_event(TIMEOUT)
                haulway.empty(8)
                with contextlib.suppress(haulway.BlobError):
                    self.a.load(b"bad")

        for _ in range(1000):
            try:
                work_until_interrupted()
                self.fail(f"swallowed: {swallowed}")
            except Interrupt:
                pass
        self.assertEqual(swallowed, [])


class BlockedHandler(Case):
    def test_close_gives_up_after_its_timeout(self):
        self.pair()
        entered, go_on = queue.SimpleQueue(), threading.Event()
        self.addCleanup(go_on.set)
        self.b.on_event(lambda event: (entered.put(event), go_on.wait()))
        self.peer.notify(b"x")
        entered.get(timeout=TIMEOUT)
        self.assertRaisesRegex(haulway.BusyError, "handler", self.b.close, 0.05)
        self.assertRaises(haulway.ClosedError, self.b.blob)
        go_on.set()
        self.b.close()

    def test_the_process_ends(self):
        run = run_python("""
            import haulway, threading
            for agent in haulway.Agent(), haulway.Agent():
                entered = threading.Event()
                agent.on_event(lambda event: (entered.set(), threading.Event().wait()))
                agent.load(agent.blob()).notify(b"x")
                entered.wait()
            with agent:
                pass""")
        self.assertEqual(run.returncode, 0, run.stderr)

    def test_a_handler_that_raises_gets_the_next_event(self):
        self.pair()
        heard, errors = queue.SimpleQueue(), []
        self.addCleanup(setattr, threading, "excepthook", threading.excepthook)
        threading.excepthook = errors.append
        self.b.on_event(lambda event: heard.put(int(event.message)))
        self.peer.notify("x")
        self.peer.notify("1")
        self.assertEqual(heard.get(timeout=TIMEOUT), 1)
        self.assertEqual([error.exc_type for error in errors], [ValueError])
        self.assertRaises(haulway.StateError, self.b.next_event, 0)
