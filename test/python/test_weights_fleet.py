"""haulway.weights among several processes and threads: whole versions, relay and access."""

import threading
import time

import numpy as np

import haulway
from haulway import weights
from haulway.weights import _mailbox, _ticket
from rig import TIMEOUT, until
from weights_rig import Apart, Server, Trainer, WeightsCase, nudge

TCP = {"engine": "tcp"}


class Halt:
    """A pull's `progress`. It stops the pull at a share of its bytes, until go_on()."""

    def __init__(self, case, share):
        self.share, self.reached, self.released = share, threading.Event(), threading.Event()
        case.addCleanup(self.go_on)

    def __call__(self, done, total):
        if done >= self.share * total:
            self.reached.set()
            self.released.wait(TIMEOUT)

    def go_on(self):
        self.released.set()


class Fleet(WeightsCase):
    def setUp(self):
        super().setUp()
        self.trainer = Trainer(self, self.model(w=(2048, 1024)), ranks=2, **TCP)
        self.trainer.publish()

    def server(self, **keywords):
        return Server(self, self.trainer, options=TCP, **keywords)

    def halted(self, server, share=0):
        halt = Halt(self, share)
        pull = self.threads.submit(server.pull, progress=halt)
        self.assertTrue(halt.reached.wait(TIMEOUT))
        return halt, pull


class Versions(Fleet):
    def test_a_pull_waits_for_all_ranks(self):
        server = self.server()
        server.pull()
        nudge(self.trainer.whole["w"], 0.01, self.random)
        self.trainer.history[2] = self.trainer.whole
        self.trainer.publishers[0].publish()
        with self.assertRaisesRegex(haulway.TimeoutError, "version 1 at publisher 'trainer 1'"):
            server.pull(0.3)
        server.check(1)
        pull = self.threads.submit(server.pull)
        self.trainer.publishers[1].publish()
        self.assertEqual(pull.result().version, 2)

    def test_a_timeout_of_0_polls(self):
        server = self.server()
        for version in 1, 2, 3:
            self.assertEqual(server.pull(0).version, version)
            with self.assertRaisesRegex(haulway.TimeoutError, f"trainer is at version {version}"):
                server.pull(0)
            server.check(version)
            self.trainer.step(self.random)

    def test_an_exact_version(self):
        server = self.server()
        pull = self.threads.submit(server.pull, version=3)
        self.trainer.step(self.random)
        self.trainer.step(self.random)
        self.assertEqual(pull.result().version, 3)
        server.arrays["w"][0] = 0
        self.assertGreater(server.pull(version=3).dense_bytes, 0)
        self.assertRaisesRegex(
            weights.VersionGoneError, "version 2 is gone", server.pull, version=2
        )
        server.check(3)

    def test_a_slow_subscriber_gets_its_version_while_training_goes_on(self):
        slow, quick = self.server(relay=False), self.server(relay=False)
        halt, pull = self.halted(slow)
        for _ in range(3):
            version = self.trainer.step(self.random, share=0.5)
            self.assertEqual(quick.pull().version, version)
        halt.go_on()
        self.assertEqual(pull.result().version, 1)
        self.assertEqual(slow.pull().version, 4)

    def test_a_second_slow_subscriber_starts_again(self):
        first_halt, first = self.halted(self.server(relay=False))
        self.trainer.step(self.random)
        second_halt, second = self.halted(self.server(relay=False))
        self.trainer.step(self.random)
        first_halt.go_on()
        second_halt.go_on()
        self.assertEqual([first.result().version, second.result().version], [1, 3])

    def test_a_trainer_that_never_pauses(self):
        whole = {"w": np.zeros((64, 64), np.int32)}
        trainer, stop = Trainer(self, whole, ranks=3, **TCP), threading.Event()
        server = Server(self, trainer, options=TCP)

        def train():
            while not stop.is_set():
                whole["w"] += 1
                for publisher in trainer.publishers:
                    publisher.publish()

        self.addCleanup(self.threads.submit(train).result)
        self.addCleanup(stop.set)
        for _ in range(5):
            update = server.subscriber.pull(TIMEOUT)
            self.assertEqual(np.unique(server.arrays["w"]).tolist(), [update.version])

    def test_a_pull_that_fails_midway_says_so_and_the_next_mends(self):
        server = self.server()
        with self.assertRaisesRegex(weights.IncompleteError, "do not use") as caught:
            server.pull(progress=lambda done, total: 1 / (done == 0))
        self.assertIsInstance(caught.exception.__cause__, ZeroDivisionError)
        self.assertEqual(server.subscriber.version, 0)
        self.assertRaises(weights.IncompleteError, server.pull, 0.01, version=9)
        self.assertEqual(server.pull().version, 1)

    def test_a_trainer_rank_that_leaves_fails_the_pull(self):
        halt, pull = self.halted(self.server())
        self.trainer.agents[1].close()
        halt.go_on()
        with self.assertRaisesRegex(weights.IncompleteError, "trainer 1"):
            pull.result()

    def test_closing_ends_a_pull_that_waits(self):
        server = self.server()
        pull = self.threads.submit(server.pull, None, version=2)
        until(server.subscriber._lock.locked)
        self.assertRaisesRegex(haulway.StateError, "another pull", server.pull)
        server.subscriber.close()
        self.assertRaises(haulway.ClosedError, pull.result)

    def test_tensors_that_something_keeps_writing(self):
        server = self.server()
        with self.assertRaisesRegex(weights.IncompleteError, "'w' does not match its digest"):
            server.pull(progress=lambda *_: server.arrays["w"].fill(0))

    def test_frozen_and_killed_subscribers_hold_nobody_up(self):
        server, frozen = self.server(relay=False), Apart(self, self.trainer, 0.1)
        frozen.freeze()
        for version in 2, 3, 4:
            self.assertEqual(self.trainer.step(self.random), version)
            self.assertEqual(server.pull().version, version)
            if version == 3:
                frozen.kill()


class Restarts(Fleet):
    def replace_rank_1(self):
        time.sleep(0.05)  # longer than a round trip, as any restart is
        half = {"w": (self.trainer.whole["w"][1024:], np.s_[1024:])}
        self.trainer.publishers[1] = new = weights.Publisher(self.agent("new", **TCP), half)
        self.trainer.tickets[1] = new.ticket()
        return self.trainer.publishers[0], new

    def assert_refused(self, server, pull):
        words = "'new' began to count .* 'trainer 0'.*on every rank.*version=step"
        self.assertRaisesRegex(haulway.StateError, words, pull)
        self.assertEqual(self.trainer.sent(server.agent), 0)
        self.assertTrue((server.arrays["w"] == 77).all())

    def test_a_rank_that_counts_anew_is_refused_whatever_its_number(self):
        self.trainer.step(self.random)
        _, new = self.replace_rank_1()
        server = self.server()
        for _ in range(3):
            new.publish()
            self.assert_refused(server, server.pull)

    def test_after_one_version_the_order_shows_it_to_a_pull_that_waits(self):
        old, new = self.replace_rank_1()
        server = self.server()
        pull = self.threads.submit(server.pull)
        until(lambda: server.subscriber._sources.links[0].heard_at)
        old.publish()
        time.sleep(0.05)
        new.publish()
        self.assert_refused(server, pull.result)

    def test_after_one_version_tickets_that_are_gathered_again_show_it(self):
        old, new = self.replace_rank_1()
        self.trainer.tickets[0] = old.ticket()
        new.publish()
        server = self.server()
        self.assert_refused(server, server.pull)

    def test_a_rank_that_only_starts_late_is_accepted(self):
        _, late = self.replace_rank_1()
        late.publish()
        self.assertEqual(self.server().pull().version, 1)
        self.trainer.step(self.random)
        self.trainer.step(self.random)
        self.trainer.tickets[0] = self.trainer.publishers[0].ticket()
        self.assertEqual(self.server().pull().version, 3)

    def test_ranks_that_give_the_step_go_on(self):
        self.trainer.step(self.random, version=10)
        self.replace_rank_1()
        server = self.server()
        self.assertRaisesRegex(haulway.TimeoutError, "version 0 at publisher 'new'", server.pull, 0)
        for step in 20, 30:
            self.trainer.step(self.random, version=step)
            update = server.pull()
            self.assertEqual((update.version, update.dense_bytes > 0), (step, step == 20))


class Relay(Fleet):
    def test_chunks_are_passed_on_while_they_are_still_received(self):
        halt, first = self.halted(self.server(), 0.25)
        second_halt, second = self.halted(self.server(), 0.2)
        self.assertFalse(first.done())
        halt.go_on()
        second_halt.go_on()
        self.assertEqual(first.result().relayed_bytes, 0)
        self.assertEqual(second.result().relayed_bytes, second.result().received_bytes)

    def test_the_trainer_sends_each_byte_once(self):
        servers = [self.server() for _ in range(4)]
        for _ in range(2):
            before = sum(self.trainer.sent(server.agent) for server in servers)
            updates = list(self.threads.map(Server.pull, servers))
            sent = sum(self.trainer.sent(server.agent) for server in servers) - before
            self.assertEqual(sent, updates[0].received_bytes)
            self.trainer.step(self.random)
        self.assertEqual([update.dense_bytes for update in updates], [0] * 4)

    def test_a_relay_that_is_killed_or_frozen_is_passed_over(self):
        for harm in Apart.kill, Apart.freeze:
            with self.subTest(harm.__name__):
                self.trainer.step(self.random)
                relay = Apart(self, self.trainer, 0.25)
                halt, pull = self.halted(self.server(), 0.2)
                harm(relay)
                halt.go_on()
                update = pull.result()
                self.assertTrue(0 < update.relayed_bytes < update.received_bytes, update)

    def test_a_relay_that_falls_behind_is_passed_over(self):
        ahead = self.server()
        halt, _ = self.halted(ahead)
        slow_halt, slow = self.halted(self.server())
        pull = self.threads.submit(self.server().pull)
        until(ahead.subscriber._relay.has_followers)
        halt.go_on()
        self.assertEqual(pull.result().relayed_bytes, ahead.subscriber.nbytes)
        self.assertFalse(slow.done())
        slow_halt.go_on()
        slow.result()

    def test_a_relay_that_has_closed_is_passed_over(self):
        first, second = self.server(), self.server()
        first.pull()
        second.pull()
        second.subscriber.close()
        update = self.server().pull()
        self.assertEqual(update.relayed_bytes, update.received_bytes)

    def test_what_a_tampered_relay_sends_is_mended(self):
        first = self.server()
        first.pull()
        first.arrays["w"][0, 0] += 1
        update = self.server().pull()
        self.assertEqual(update.relayed_bytes, first.subscriber.nbytes)
        self.assertEqual(update.received_bytes, first.subscriber.nbytes * 3 // 2)


class Access(Fleet):
    def test_a_ticket_reaches_the_published_weights_for_reading_and_nothing_else(self):
        secret, padded = np.full(64, 5, np.uint8), np.full((2048, 1025), 9, np.float16)
        relay, other = self.agent("relay"), self.agent("other")
        for agent in relay, self.trainer.agents[0]:
            agent.register(secret, "secret")
        ours = np.full((2048, 1025), 9, np.float16)
        for agent, memory in (relay, padded), (other, ours):
            wanted = {
                "w": [
                    (memory[:1024, :1024], np.s_[:1024]),
                    (np.ones((1024, 1024), "f2"), np.s_[1024:]),
                ]
            }
            update = weights.Subscriber(agent, self.trainer.tickets, wanted).pull(TIMEOUT)
        self.assertEqual(update.relayed_bytes * 2, update.received_bytes)

        mine = other.register(np.zeros(64, np.uint8))
        for owner in relay, self.trainer.agents[0]:
            peer = other.load(owner.blob([]))
            regions = peer.regions()
            self.assertEqual([(each.nbytes, each.read_only) for each in regions], [(2 << 20, True)])
            with self.assertRaises(haulway.DeniedError):
                peer.write(mine, regions[0][:64]).wait(TIMEOUT)
            self.assertRaises(haulway.NotFoundError, peer.lookup, "secret", 0)
            for address in secret.ctypes.data, padded.ctypes.data:
                with self.assertRaises(haulway.RangeError):
                    peer.prepare_blocks("read", [(mine.address, address, 64)]).post().wait(TIMEOUT)

    def test_a_relay_shows_nothing_that_its_tensors_held_before(self):
        relay, other = self.server(), self.server()
        halt, first = self.halted(relay)
        self.assertFalse(relay.arrays["w"].any())
        halt.go_on()
        self.assertEqual([first.result().version, other.pull().version], [1, 1])

    def test_the_programs_events_are_its_own(self):
        server = self.server()
        trainer = self.trainer.agents[0]
        server.agent.load(trainer.blob([])).notify(b"for the program")
        server.pull()
        self.assertEqual(trainer.next_event(TIMEOUT).message, b"for the program")
        self.assertEqual([trainer.next_event(0), server.agent.next_event(0)], [None, None])

    def test_malformed_messages_harm_nobody(self):
        source, agent = _ticket.read(self.trainer.tickets)[0], self.agent()
        mailbox, answers = _mailbox.Mailbox(agent), []
        mailbox.listen(lambda message, sender: answers.append(message))
        peer = agent.load(source.blob)
        outside = {
            "piece": np.array([0]),
            "start": np.array([[0, 9]]),
            "shape": np.array([[1, 1024]]),
        }
        with self.assertLogs("haulway", "WARNING"):
            peer.notify(source.mailbox.to_bytes(8, "little") + b"noise")
            to = _mailbox.Address(peer._handle, source.mailbox)
            mailbox.send(to, "hold", plan="x", version=1, **outside)
            self.assertIn("does not have", until(lambda: answers)[0]["reason"])
        self.assertEqual(self.server().pull().version, 1)


class Model(WeightsCase):
    """Random histories. Each pull must leave exactly the version that it names."""

    def test_publishes_pulls_tampering_late_joiners_and_kills(self):
        random = self.random
        whole = self.model(w=(700, 601), small=(5, 3), cube=(6, 10, 50))
        whole["bytes"] = random.integers(0, 255, (90, 300), np.uint8)
        trainer = Trainer(self, whole, ranks=3, axis=int(random.integers(2)))
        servers, pulls, kills, ended = [], {}, 2, 0

        def slowly(done, total):
            time.sleep(0.001)

        def fail(done, total):
            if done:
                raise ConnectionAbortedError

        def pull(server, progress):
            try:
                return server.pull(progress=progress)
            except (weights.IncompleteError, ConnectionAbortedError) as error:
                self.assertIsInstance(error.__cause__ or error, ConnectionAbortedError)
                self.assertEqual(
                    isinstance(error, weights.IncompleteError), not server.subscriber.version
                )

        version = trainer.publish()
        for _ in range(250):
            for server in [server for server, running in pulls.items() if running.done()]:
                ended += bool(pulls.pop(server).result())
            idle = [server for server in servers if server not in pulls]
            server = idle[random.integers(len(idle))] if idle else None
            action = random.choice(
                ["publish", "pull", "tamper", "join", "leave", "kill", "wait"],
                p=[0.2, 0.45, 0.07, 0.08, 0.03, 0.02, 0.15],
            )
            if action == "publish":
                version = trainer.step(
                    random, random.choice([0, 0.002, 0.02, 0.5]), random.choice([2, 100])
                )
            elif action == "join" and len(servers) < 6:
                ranks, options = int(random.choice([1, 1, 3])), TCP if random.integers(2) else {}
                servers.append(
                    Server(self, trainer, ranks // 2, ranks, int(random.integers(2)), options)
                )
            elif action == "kill" and kills:
                kills -= 1
                Apart(self, trainer, 0.3).kill()
            elif action == "wait":
                time.sleep(0.01)
            elif server and action == "pull" and server.subscriber.version < version:
                pulls[server] = self.threads.submit(
                    pull, server, random.choice([None, slowly, slowly, fail])
                )
            elif server and action == "tamper":
                nudge(server.arrays[random.choice(list(whole))], 0.001, random)
            elif server and action == "leave":
                servers.remove(server)
                (server.agent if random.integers(2) else server.subscriber).close()
        for running in pulls.values():
            running.result()
        version = trainer.step(random)
        self.assertEqual({server.pull().version for server in servers}, {version})
        self.assertGreater(ended, 10)
