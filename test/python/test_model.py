"""Random programs on the Python API, checked against NumPy. HAUL_TEST_SEED chooses other ones.

Threads share two agents. Each has a pool on both sides, registers slices of it that overlap, and
moves data between them. The main thread is also interrupted at random moments.
"""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import haulway
from rig import TIMEOUT, Case, Interrupt, Interrupts

SEED, STEPS = int(os.environ.get("HAUL_TEST_SEED", 1)), 1200
PAGES, VALUES = 12, 16


@dataclass(eq=False)
class Registration:
    side: int
    parts: list  # each layer's index into the pool
    own: haulway.View
    view: haulway.View  # the initiator's
    state: str = "open"  # or "suspended" or "closed"


class Program:
    """One thread's share. Side 0 is the initiator's, and side 1 the target's."""

    def __init__(self, case, name, interrupts=None):
        self.case, self.name, self.interrupts = case, name, interrupts
        self.random = random.Random(f"{SEED} {name}")
        self.pools = np.arange(2 * 4 * PAGES * 2 * VALUES).reshape(2, 4, PAGES, 2, VALUES)
        self.model = self.pools.copy()
        self.registrations, self.prepared, self.sent, self.unsure = [], [], [], set()
        self.outcomes = set()

    def attempt(self, call, *arguments, **keywords):
        """The call's result, or None if it was interrupted."""
        result = None
        with contextlib.suppress(Interrupt):
            try:
                if self.interrupts and self.random.random() < 0.5:
                    self.interrupts.arm(1.5e-4)
                result = call(*arguments, **keywords)
            finally:
                if self.interrupts:
                    self.interrupts.armed = False
        return result

    def insist(self, call, *arguments):
        """A call that was interrupted can be repeated."""
        while not self.attempt(lambda: [call(*arguments)]):
            pass

    def register(self):
        side, half = self.random.randrange(2), self.random.randrange(2)
        layers = self.random.sample(range(4), 2)
        parts = [np.s_[layer, :, half] for layer in layers]
        memory = [self.pools[side][part] for part in parts]
        name, own = f"{self.name} {len(self.registrations)}", None
        while own is None:  # an interrupted call has not kept the name
            own = self.attempt((self.case.a, self.case.b)[side].register, memory, name)
        view = None if side else own
        while view is None:
            view = self.attempt(self.case.peer.lookup, name)
        self.registrations.append(Registration(side, parts, own, view))

    def choose(self, side=None):
        recent = [r for r in self.registrations if side in (None, r.side)][-5:]
        return self.random.choice(recent) if recent else None

    def change(self):
        if (chosen := self.choose()) and chosen.state != "closed":
            call, state = self.random.choice(
                [("close", "closed"), ("suspend", "suspended")] + [("resume", "open")] * 3
            )
            self.insist(getattr(chosen.own, call))
            chosen.state = state

    def prepare(self):
        sides = self.choose(0), self.choose(1)
        if all(sides):
            count, op = self.random.randint(1, PAGES), self.random.choice(["read", "write"])
            pages = [self.random.sample(range(PAGES), count) for _ in sides]
            views = [side.view[:, numbers] for side, numbers in zip(sides, pages, strict=True)]
            try:
                if transfer := self.attempt(self.case.peer.prepare, op, *views):
                    self.prepared.append((transfer, op, sides, pages))
            except (haulway.ClosedError, haulway.RevokedError):
                self.case.assertIn("closed", [side.state for side in sides])

    def post(self):
        if not self.prepared:
            return
        transfer, op, sides, pages = self.random.choice(self.prepared[-4:])
        message = f"{self.name} {len(self.sent)} {self.random.random()}".encode()
        is_open = all(side.state == "open" for side in sides)
        try:
            if not self.attempt(transfer.post, notify=message):
                self.unsure.add(message)
                with contextlib.suppress(haulway.Error):
                    transfer.wait(TIMEOUT)
                transfer.post()
            self.insist(transfer.wait, TIMEOUT)
        except haulway.RevokedError:
            self.case.assertFalse(is_open)
            self.outcomes.add("revoked")
            self.unsure.discard(message)
            return
        self.case.assertTrue(is_open)
        self.outcomes.add("placed")
        self.sent.append(message)
        source, target = (0, 1) if op == "write" else (1, 0)
        for theirs, ours in zip(sides[target].parts, sides[source].parts, strict=True):
            self.model[target][theirs][pages[target]] = self.model[source][ours][pages[source]]

    def refill(self):
        side = self.random.randrange(2)
        self.pools[side] += 1000
        self.model[side] += 1000

    def run(self, beside=lambda: None):
        steps = [self.register, self.change, self.refill, self.prepare, self.prepare]
        for number in range(STEPS):
            self.random.choice(steps + [self.post] * 3)()
            if not np.array_equal(self.pools, self.model):
                self.case.fail(f"seed {SEED}, {self.name}, step {number}: wrong bytes")
            beside()
        self.case.assertEqual(self.outcomes, {"placed", "revoked"})


class Model(Case):
    def check(self, **options):
        self.pair(**options)
        interrupts, heard = Interrupts(self, random.Random(SEED)), []
        main = Program(self, "main", interrupts)
        others = [Program(self, f"thread {number}") for number in range(2)]

        def listen():
            while event := main.attempt(self.b.next_event, 0):
                heard.append(event.message)

        with ThreadPoolExecutor() as threads:
            runs = [threads.submit(program.run) for program in others]
            main.run(listen)
            for run in runs:
                run.result()
        self.assertGreater(interrupts.raised, 20)
        self.peer.notify(b"end")
        while (message := self.b.next_event(TIMEOUT).message) != b"end":
            heard.append(message)
        sent = {message for program in (main, *others) for message in program.sent}
        self.assertEqual(len(heard), len(set(heard)))
        self.assertEqual(set(heard) | main.unsure, sent)
        live = [r for p in (main, *others) for r in p.registrations if r.state != "closed"]
        self.assertEqual(len(self.a._regions) + len(self.b._regions), len(live))

    def test_on_one_host(self):
        self.check()

    def test_over_tcp(self):
        self.check(engine="tcp")
