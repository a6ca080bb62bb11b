"""Notifications, signals, fences, peers and diagnostics."""

import dataclasses
import logging
import queue
import select
from datetime import timedelta

import numpy as np

import haulway
from haulway import EventType
from rig import Case, noise, until


class Events(Case):
    def test_a_notification_follows_its_data_and_can_be_answered(self):
        self.pair()
        mine, theirs = noise(1 << 20), np.zeros(1 << 20, np.int32)
        self.peer.write(self.a.register(mine), self.share(theirs), notify=b"done\0")
        event = self.b.next_event(5)
        self.assert_same(theirs, mine)
        self.assertEqual((event.type, event.message), (EventType.NOTIFICATION, b"done\0"))
        self.assertEqual((event.peer_name, event.peer_id), ("a", self.a.id))
        self.assertEqual(dataclasses.replace(event), event)  # it has all of the class's fields
        self.assertTrue(event.peer.is_visitor)
        event.peer.notify("é")
        self.assertTrue(select.select([self.a], [], [], 5)[0])
        answer = self.a.next_event(0)
        self.assertEqual((answer.message, answer.peer), ("é".encode(), self.peer))
        self.assertIsNone(self.b.next_event(0.01))

    def test_an_empty_notification_is_one(self):
        self.pair()
        self.peer.prepare_blocks("write", []).post(notify=b"").wait()
        self.assertEqual(self.b.next_event(5).message, b"")

    def test_signals(self):
        self.pair()
        near, far = self.a.register(noise(8)), self.share(noise(8))
        counters, mine = self.share(np.zeros(2, np.uint64)), self.owned
        self.peer.write(near, far, signal=counters[1])
        self.peer.write(near, far, signal=haulway.Add(counters[1], 4))
        self.b.wait_counter(mine[1], 5, timeout=5)
        self.peer.signal(haulway.Set(counters[0], 2**64 - 1)).wait()
        self.assertEqual([self.b.read_counter(counter) for counter in mine], [2**64 - 1, 5])
        with self.assertRaises(TimeoutError):
            self.b.wait_counter(mine[1], 6, timeout=0.01)
        for signal, words in (counters, "one int64"), (haulway.Add(counters[0], -1), "is -1"):
            with self.assertRaisesRegex(haulway.InvalidError, words):
                self.peer.signal(signal)

    def test_a_repost_and_its_tag(self):
        self.pair()
        mine, theirs = noise(64), np.zeros(64, np.int32)
        transfer = self.peer.prepare("write", self.a.register(mine), self.share(theirs))
        with self.assertRaisesRegex(haulway.StateError, "not been posted"):
            transfer.wait()
        for tag in 0, 7:
            mine += 1
            transfer.post(tag=tag)
            event = self.a.next_event(5)
            self.assertEqual(
                (event.type, event.tag, event.error), (EventType.TRANSFER_DONE, tag, None)
            )
            self.assert_same(theirs, mine)

    def test_a_fence_fails_behind_a_dropped_transfer_that_failed(self):
        self.pair(staging="always", progress_thread=True)
        theirs = np.zeros(8, np.int32)
        near, far = self.a.register(noise(8)), self.share(theirs)
        gone = self.b.register(noise(8))
        self.a.load(self.b.blob([gone]))
        doomed = self.peer.prepare("write", near, self.peer.regions()[-1].view("int32"))
        gone.close()
        doomed.post(tag=1)  # with a tag, the post itself never reports the failure
        self.assertTrue(select.select([self.a], [], [], 5)[0])
        del doomed
        for _ in range(3):
            self.peer.read(self.a.register(noise(8)), far).wait()
        with self.assertRaises(haulway.FenceError):
            self.peer.write(near, far, fence=True).wait()
        self.assertFalse(theirs.any())
        self.peer.write(near, far, fence=True).wait()
        self.assert_same(theirs, noise(8))

    def test_no_fence_passes_a_dropped_failure_that_nobody_has_learnt_of(self):
        self.frozen_target()
        doomed, near, far = self.a.register(noise(65536, dtype=np.uint8)), self.near[0], self.far[0]
        self.addCleanup(haulway.log_to, None)
        with self.assertLogs("test", "WARNING") as log:
            haulway.log_to(logging.getLogger("test"))
            self.peer.read(doomed, far)
            dropped_too = self.peer.read(near, far, fence=True)
            closed_unseen = self.peer.read(near, far, fence=True)
            doomed.close()
            until(lambda: any("nobody awaited" in line for line in log.output))
        del dropped_too
        closed_unseen.close()
        self.target.thaw()
        with self.assertRaises(haulway.FenceError):
            self.peer.read(near, far, fence=True).wait()
        self.assertFalse(self.memory.any())
        self.peer.read(near, far, fence=True).wait()

    def test_the_event_of_a_dropped_failure_lets_the_next_fence_pass(self):
        self.pair()
        near, far = self.a.register(noise(8)), self.share(noise(8))
        self.peer.read(near, far, lease="never opened", tag=1)
        self.assertIsInstance(self.a.next_event(5).error, haulway.RevokedError)
        self.peer.read(near, far, fence=True).wait()

    def test_timeouts_take_any_number(self):
        self.pair(timeout=np.float32(20))
        near, far = self.a.register(noise(8)), self.share(noise(8))
        for timeout in np.float32(5), np.int64(5), np.array(5.0), timedelta(seconds=5), 10**400:
            self.assertTrue(self.peer.read(near, far).wait(timeout).done())
            self.b.lease(timeout).revoke(timeout)
        self.assertIsNone(self.a.next_event(np.float16(0.001)))
        for timeout in "5", np.nan, [5], np.ones(2):
            self.assertRaisesRegex(haulway.InvalidError, "seconds", self.a.next_event, timeout)

    def test_back_pressure(self):
        self.pair(notify_window="64K")
        with self.assertRaises(haulway.AgainError):
            for _ in range(100):
                self.peer.notify(bytes(16384))

    def test_a_handler_gets_events_in_order(self):
        self.pair()
        heard = queue.SimpleQueue()
        self.b.on_event(lambda event: heard.put(event.message))
        for number in range(50):
            self.peer.notify(str(number))
        self.assertEqual([int(heard.get(timeout=5)) for _ in range(50)], list(range(50)))
        self.b.on_event(None)
        self.peer.notify("last")
        self.assertEqual(self.b.next_event(5).message, b"last")


class Peers(Case):
    def test_connect_by_address(self):
        server = self.agent("server", listen="127.0.0.1:0", peer_events=True)
        server.register([noise(2, 3), noise(2, 3)], "kv")
        client = self.agent("client")
        peer = client.connect(f"127.0.0.1:{server.listen_port}")
        self.assertEqual((peer.name, peer.id, peer.state), ("server", server.id, "connected"))
        self.assertEqual(peer.lookup("kv").shape, (2, 2, 3))
        self.assertEqual(server.next_event(5).type, EventType.PEER_ARRIVED)
        peer.close()
        left = server.next_event(5)
        self.assertEqual(
            (left.type, left.peer_name, left.error), (EventType.PEER_LOST, "client", None)
        )

    def test_revoke_and_restore(self):
        self.pair()
        near, far = self.a.register(noise(8)), self.share(noise(8))
        # Often, so that a refusal from before a restore sometimes arrives after it.
        for _ in range(100):
            self.b.revoke(self.a.id)
            with self.assertRaises(haulway.RevokedError):
                self.peer.write(near, far).wait()
            self.b.restore(self.a.id)
            self.peer.write(near, far).wait()

    def test_revoked_blobs_reach_nothing(self):
        self.pair()
        old, near, far = self.b.blob(), self.a.register(noise(8)), self.share(noise(8))
        self.b.revoke_blobs()
        self.assertRaises(haulway.Error, lambda: self.peer.write(near, far).wait())
        self.assertRaises(haulway.DeniedError, lambda: self.agent().load(old).lookup(far.name))
        until(lambda: self.peer.state == "lost")
        self.a.load(self.b.blob()).write(near, far).wait()

    def test_info_says_whether_a_path_is_encrypted(self):
        network = {"engine": "tcp", "notify": "tcp"}
        for word, options in {
            "local": {},
            "on": network,
            "off": network | {"encryption": False},
        }.items():
            self.pair(**options)
            transfer = self.peer.prepare("read", self.a.register(noise(8)), self.share(noise(8)))
            self.assertIsNone(transfer.info.encryption)
            self.assertEqual(transfer.post().wait().info.encryption, word)
            self.assertGreater(transfer.info.duration, 0)

    def test_a_killed_peer(self):
        self.frozen_target()
        transfer = self.peer.read(self.near, self.far)
        self.target.kill()
        with self.assertRaises(haulway.PeerLostError):
            transfer.wait()
        self.assertEqual(self.peer.state, "lost")
        self.assertTrue(self.peer.reason)

    def test_bad_blobs(self):
        agent = self.agent()
        with self.assertRaisesRegex(haulway.BlobError, "truncated"):
            agent.load(agent.blob()[:-1])
        with self.assertRaisesRegex(haulway.InvalidError, "bytes, not str"):
            agent.load(agent.blob().hex())
        self.assertIn(agent.name, [fact.value for fact in haulway.describe_blob(agent.blob())])


class Diagnostics(Case):
    def test_metrics(self):
        self.pair()
        near, far = self.a.register(noise(1000)), self.share(noise(1000))

        def moved():
            return sum(m.value for m in self.a.metrics() if (m.name, m.peer) == ("bytes", "b"))

        before = moved()
        self.peer.write(near, far).wait()
        self.assertEqual(moved() - before, 4000)
        line = f'haulway_peer_bytes_total{{agent="a",peer="b"}} {moved()}\n'
        self.assertIn(line, self.a.metrics_text())
        totals = [m for m in self.a.metrics() if m.value and not m.peer and not m.priority]
        self.assertIn(moved(), [m.value for m in totals])
        self.assertEqual(haulway.diagnostics.metrics_of(self.a._handle, only_totals=True), totals)

    def test_metrics_of_compression(self):
        self.pair(engine="tcp", compression=True)
        values = np.random.default_rng(1).standard_normal(1 << 17).astype(np.float16)
        landing = np.zeros_like(values)
        self.peer.write(self.a.register(values), self.share(landing)).wait()
        self.assertEqual(landing.tobytes(), values.tobytes())
        counts = {m.name: m.value for m in self.a.metrics() if m.engine == "tcp"}
        self.assertEqual(counts["compression_input_bytes"], values.nbytes)
        after = counts["compression_output_bytes"]
        self.assertTrue(0.8 < after / values.nbytes < 0.88, after)
        line = f'_decompression_input_bytes_total{{agent="b",engine="tcp"}} {after}\n'
        self.assertIn(line, self.b.metrics_text())

    def test_latencies_by_priority(self):
        self.pair()
        far, near = self.share(np.zeros(4)), self.a.register(np.ones(4))
        for priority in "urgent", "urgent", "background":
            self.peer.write(near, far, priority=priority).wait()
        with self.assertRaisesRegex(haulway.InvalidError, "'high', not one of"):
            self.peer.write(near, far, priority="high")
        counts = {m.priority: m.value for m in self.a.metrics() if m.name == "latency_bucket"}
        self.assertEqual((counts["urgent"], counts["background"]), (2, 1))

    def test_the_log_reaches_a_logger(self):
        logger = logging.getLogger("test")
        self.addCleanup(lambda: haulway.Agent(log_level="warn").close())
        self.addCleanup(haulway.log_to, None)
        with self.assertLogs(logger, "INFO") as log:
            haulway.log_to(logger)
            self.pair(log_level="info")
            self.peer.write(self.a.register(noise(8)), self.share(noise(8))).wait()
            until(lambda: any("local/" in line for line in log.output))
