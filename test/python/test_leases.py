"""Leases stop one request's transfers, and leave the others alone."""

import numpy as np

import haulway
from rig import TIMEOUT, Case, noise


class Leases(Case):
    def setUp(self):
        self.pair()
        self.theirs, self.mine = np.zeros((4, 8), np.int32), noise(4, 8)
        self.far, self.near = self.share(self.theirs), self.a.register(self.mine)

    def write(self, page, lease):
        self.peer.write(self.near[page], self.far[page], lease=lease).wait()

    def test_revoking_stops_only_its_own(self):
        first, second = self.b.lease(seconds=TIMEOUT), self.b.lease(None)
        self.write(0, first.id)
        first.revoke()
        first.revoke()
        with self.assertRaisesRegex(haulway.RevokedError, f"lease {first.id} "):
            self.write(1, first.id)
        self.write(2, second.id)
        self.write(3, None)
        self.assert_same(self.theirs, self.mine * [[1], [0], [1], [1]])

    def test_a_request_gives_the_id(self):
        for chosen in 2**64 - 1, "cmpl-é", b"\0", "":
            with self.b.lease(TIMEOUT, chosen) as lease:
                self.write(0, chosen)
                self.write(0, lease.id)
                self.assertRaises(haulway.StateError, self.b.lease, 1, chosen)
            self.assertRaises(haulway.RevokedError, self.write, 0, chosen)

    def test_an_expiry_is_an_event(self):
        kept, lease = self.b.lease(0.5), self.b.lease(0.5)
        kept.extend(TIMEOUT)
        event = self.b.next_event(TIMEOUT)
        self.assertEqual((event.type, event.lease), (haulway.EventType.LEASE_ENDED, lease.id))
        self.assertIsInstance(event.error, haulway.TimeoutError)
        self.assertRaises(haulway.RevokedError, lease.extend, 1)
        self.assertRaises(haulway.RevokedError, self.write, 0, lease.id)
        self.write(0, kept.id)

    def test_bad_values(self):
        for seconds in 0, -1, float("nan"), "30s":
            self.assertRaisesRegex(haulway.InvalidError, "seconds", self.b.lease, seconds)
        for lease in 0, -1, 2**64, 1.5, self.b.lease(1):
            self.assertRaisesRegex(haulway.InvalidError, "lease", self.write, 0, lease)
