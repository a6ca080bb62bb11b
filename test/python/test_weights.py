"""haulway.weights: shardings, casts, deltas, digests, and what it refuses."""

import numpy as np

import haulway
from haulway import weights
from rig import TIMEOUT, run_python
from weights_rig import Server, Trainer, WeightsCase, bits, nudge, to_bfloat16


class Shardings(WeightsCase):
    def test_rows_become_columns_on_each_engine(self):
        for options in {}, {"engine": "tcp"}, {"disable": "local/map"}:
            with self.subTest(options):
                whole = self.model(
                    w=(301, 520), few=(2, 40), experts=(3, 17, 24), one=(), none=(0, 4)
                )
                whole["bytes"] = self.random.integers(0, 255, (33, 1001), np.uint8)
                whole["wide"] = self.random.integers(0, 1 << 60, (40, 9))
                trainer = Trainer(self, whole, ranks=3, **options)
                servers = [Server(self, trainer, rank, 2, options=options) for rank in range(2)]
                for version in 1, 2, 3:
                    self.assertEqual(trainer.step(self.random), version)
                    for server in servers:
                        update = server.pull()
                        self.assertEqual(update.version, version)
                        self.assertEqual(
                            update.dense_bytes, server.subscriber.nbytes * (version == 1)
                        )

    def test_fused_tied_and_strided_tensors(self):
        qkv, gate, up, table = self.model(a=(96, 64), b=(50, 64), c=(50, 64), d=(70, 64)).values()
        published = {"q": qkv[:32], "k": qkv[32:64], "v": qkv[64:], "table": table, "head": table}
        published["gate_up"] = [(gate, np.s_[:50]), (np.asfortranarray(up), np.s_[50:])]
        publisher = weights.Publisher(self.agent(), published)
        fused, tied, padded = (
            np.zeros(shape, np.float16) for shape in ((48, 64), (64, 70), (20, 80))
        )
        wanted = {name: (fused[16 * n : 16 * n + 16], np.s_[16:]) for n, name in enumerate("qkv")}
        wanted |= {"absent": tied.T, "head": tied.T, "table": tied.T}
        wanted["gate_up"] = [(padded[:10, :64], np.s_[5:15]), (padded[10:, :64], np.s_[55:65])]
        subscriber = weights.Subscriber(self.agent(), publisher.ticket(), wanted)
        for version in 1, 2:
            for array in qkv, gate, table:
                nudge(array, 0.02, self.random)
            publisher.publish()
            self.assertEqual(subscriber.pull(TIMEOUT).dense_bytes > 0, version == 1)
            self.assert_same(bits(fused), bits(qkv.reshape(3, 32, 64)[:, 16:].reshape(48, 64)))
            self.assert_same(bits(tied.T), bits(table))
            self.assert_same(bits(padded[:, :64]), bits(np.vstack([gate[5:15], up[5:15]])))
            self.assertFalse(padded[:, 64:].any())

    def test_a_rank_that_wants_nothing_still_gets_versions(self):
        trainer = Trainer(self, self.model(w=(8, 1)))
        server = Server(self, trainer, 1, 2)
        trainer.publish()
        self.assertEqual((server.pull().version, server.subscriber.nbytes), (1, 0))

    def test_describe_gives_whole_shapes(self):
        trainer = Trainer(self, {"w": np.zeros((5, 3), np.float32)}, ranks=4, dtype="bf16")
        self.assertEqual(weights.describe(trainer.tickets), {"w": ((5, 3), "bfloat16")})

    def test_publish_takes_the_tensors_in_other_memory(self):
        trainer = Trainer(self, self.model(w=(8, 8)))
        server, other = Server(self, trainer), self.model(w=(8, 8))["w"]
        with self.assertRaisesRegex(haulway.InvalidError, "'w' is not as"):
            trainer.publishers[0].publish({"w": other[:4]})
        trainer.publishers[0].publish({"w": (other, np.s_[0:8])})
        server.subscriber.pull(TIMEOUT)
        self.assert_same(server.arrays["w"], other)


class Casts(WeightsCase):
    def published(self, values, dtype, into):
        publisher = weights.Publisher(self.agent(), {"w": values, "n": np.arange(3)}, dtype)
        publisher.publish()
        found, integers = np.zeros(values.shape, into), np.zeros(3, np.int64)
        weights.Subscriber(self.agent(), publisher.ticket(), {"w": found, "n": integers}).pull(
            TIMEOUT
        )
        self.assert_same(integers, range(3))
        return bits(found)

    def test_each_rounding_case_of_both_types(self):
        high = np.arange(1 << 16, dtype=np.uint32) << 16
        low = [0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF]
        values = (high[:, None] | np.array(low, np.uint32)).view(np.float32).ravel()
        finite = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            for source in finite, finite.repeat(2)[::2], finite.astype(np.float64):
                self.assert_same(self.published(source, "bfloat16", np.uint16), to_bfloat16(finite))
                self.assert_same(
                    self.published(source, np.float16, np.float16), bits(finite.astype("f2"))
                )
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
        self.assert_same(self.published(-halves, "bfloat16", np.uint16), to_bfloat16(-halves))

    def test_what_is_not_finite_stays_so(self):
        values = np.array([0x7F800000, 0xFF800000, 0x7F800001, 0xFFFFFFFF] * 9, np.uint32).view(
            "f4"
        )
        as_bfloat16 = (self.published(values, "bfloat16", np.uint16).astype("u4") << 16).view("f4")
        for found in as_bfloat16, self.published(values, "float16", np.float16).view(np.float16):
            self.assert_same(np.isnan(found), np.isnan(values))
            self.assert_same(found[np.isinf(values)], values[np.isinf(values)])


class Deltas(WeightsCase):
    def setUp(self):
        super().setUp()
        self.trainer = Trainer(
            self, self.model(w=(1024, 2048), norm=(2048,)), ranks=2, engine="tcp"
        )
        self.server = Server(self, self.trainer, 1, 2, options={"engine": "tcp"})
        self.trainer.publish()
        self.whole = self.server.pull().received_bytes

    def test_a_small_step_takes_a_sixtieth_of_the_bytes(self):
        before = self.trainer.sent(self.server.agent)
        self.trainer.step(self.random)
        update = self.server.pull()
        self.assertEqual(update.received_bytes, self.trainer.sent(self.server.agent) - before)
        self.assertLess(update.received_bytes * 60, self.whole)

    def test_steps_of_any_size_are_exact(self):
        for most in 4, 5, 30000:
            self.trainer.step(self.random, most=most)
            self.assertEqual(self.server.pull().dense_bytes, 0)

    def test_no_change_takes_no_bytes(self):
        self.trainer.publish()
        self.assertEqual(self.server.pull().received_bytes, 0)

    def test_a_tensor_that_changes_much_comes_whole(self):
        self.trainer.whole["norm"] += 1
        self.trainer.step(self.random)
        self.assertEqual(self.server.pull().dense_bytes, 2048)

    def test_missed_versions_come_as_deltas_while_those_are_kept(self):
        for missed, dense_bytes in (3, 0), (20, self.whole), (1, 0):
            for _ in range(missed):
                self.trainer.step(self.random)
            self.assertEqual(self.server.pull().dense_bytes, dense_bytes)

    def test_versions_with_gaps_in_their_numbers_come_as_deltas(self):
        for versions in [10], [1000, 1001, 1 << 40], [None]:
            for version in versions:
                last = self.trainer.step(self.random, version=version)
            update = self.server.pull()
            self.assertEqual((update.version, update.dense_bytes), (last, 0))
        self.assertEqual(last, (1 << 40) + 1)

    def test_another_sharding_joins_between_two_deltas(self):
        self.trainer.step(self.random)
        late = Server(self, self.trainer, 1, 3)
        self.assertEqual(late.pull().dense_bytes, late.subscriber.nbytes)
        self.trainer.step(self.random)
        self.assertEqual([self.server.pull().dense_bytes, late.pull().dense_bytes], [0, 0])

    def test_tampering_is_mended_where_it_happened(self):
        w = bits(self.server.arrays["w"])
        for harm in "bit", "swap", "sign":
            if harm == "swap":
                w[[3, 4]] = w[[4, 3]]
            else:
                w[5, 6:8] ^= 1 if harm == "bit" else 0x8000
            self.trainer.step(self.random)
            self.assertEqual(self.server.pull().dense_bytes, w.nbytes // 2)

    def test_what_is_right_already_is_not_read(self):
        tensors = {name: array.copy() for name, array in self.trainer.whole.items()}
        subscriber = weights.Subscriber(self.agent(), self.trainer.tickets, tensors)
        self.assertEqual(subscriber.pull(TIMEOUT).received_bytes, 0)

    def test_deltas_can_be_turned_off(self):
        server = Server(self, self.trainer, deltas=False)
        server.pull()
        self.trainer.step(self.random)
        self.assertEqual(server.pull().dense_bytes, server.subscriber.nbytes)

    def test_progress_counts_up_to_the_total(self):
        reports = []
        update = Server(self, self.trainer).pull(progress=lambda *pair: reports.append(pair))
        self.assertGreater(len(reports), 2)
        self.assertEqual(reports, sorted(reports))
        self.assertEqual(
            [reports[0], reports[-1]],
            [(n * update.received_bytes, update.received_bytes) for n in (0, 1)],
        )


class Endings(WeightsCase):
    def test_what_was_left_open_is_freed_before_its_agent_or_python_ends(self):
        # Memory that is still registered at the exit is never freed.
        endings = {"agent.close(); os._exit(0)": 2, "": 1, "agent.on_event(Slow())": 2}
        for ending, count in endings.items():
            run = run_python(f"""
                import os, time, numpy, haulway
                from haulway import weights
                class Slow(numpy.ndarray):
                    def __new__(cls): return super().__new__(cls, 8)
                    def __call__(self, event): pass
                    def __del__(self):
                        time.sleep(0.1)
                        os.write(1, b"freed ")
                agent = haulway.Agent()
                publisher = weights.Publisher(agent, dict(w=Slow()))
                publisher.publish()
                weights.Subscriber(agent, publisher.ticket(), dict(w=Slow())).pull({TIMEOUT})
                del publisher
                {ending}""")
            self.assertEqual((run.returncode, run.stdout), (0, "freed " * count), ending)


class Refusals(WeightsCase):
    def setUp(self):
        super().setUp()
        self.trainer = Trainer(self, self.model(weight=(8, 6)), ranks=2)

    def refused(self, kind, pattern, tensors, tickets=None):
        with self.assertRaisesRegex(kind, pattern):
            weights.Subscriber(self.agent(), tickets or self.trainer.tickets, tensors)

    def test_wrong_tensors_are_named(self):
        right = np.zeros((8, 6), np.float16)
        self.refused(haulway.NotFoundError, "'weigth'.*'weight'", {"weigth": right})
        self.refused(haulway.InvalidError, "'weight'", {"weight": right[:, :5]})
        self.refused(haulway.InvalidError, "'weight'", {"weight": right[:7]})
        self.refused(haulway.InvalidError, "'weight'.*float32", {"weight": right.astype("f4")})
        self.refused(haulway.NotFoundError, "'weight'", {"weight": right}, self.trainer.tickets[:1])
        self.refused(
            haulway.InvalidError,
            "'weight' is read-only",
            {"weight": np.broadcast_to(right, (8, 6))},
        )
        odd = np.zeros(97, np.uint8)[1:].view(np.float16).reshape(8, 6)
        self.refused(haulway.InvalidError, "'weight' are not aligned", {"weight": odd})

    def test_errors_give_the_remedy(self):
        right, absent = np.zeros((8, 6), np.float16), haulway.NotFoundError
        self.refused(absent, "ticket may be missing", {"weight": right}, self.trainer.tickets[:1])
        self.refused(absent, "ticket may be missing", {"bias": right})
        self.refused(haulway.InvalidError, "Publisher's `dtype`", {"weight": right.astype("f4")})
        self.refused(absent, "this rank's names start with 'module.'", {"module.weight": right})
        wrapped = weights.Publisher(self.agent(), {"_orig_mod.module.weight": right}).ticket()
        self.refused(
            absent, "senders' names .* model._orig_mod.module$", {"weight": right}, wrapped
        )

    def test_wrong_tickets(self):
        ticket = self.trainer.tickets[0]
        self.refused(haulway.BlobError, "ticket 1 did not come", {}, [ticket, self.agent().blob()])
        self.refused(haulway.BlobError, "ticket 0 is damaged", {}, ticket[:-9])
        self.refused(haulway.InvalidError, "a ticket", {}, [ticket.hex()])

    def test_wrong_versions(self):
        publisher = self.trainer.publishers[0]
        self.assertEqual(publisher.publish(version=np.int64(5)), 5)
        for version, words in (0, "from 1 on"), (6.0, "integer"), ("7", "integer"), (5, "last, 5"):
            self.assertRaisesRegex(haulway.InvalidError, words, publisher.publish, version=version)
        self.assertEqual(publisher.version, 5)

    def test_wrong_casts(self):
        for dtype, pattern in (
            ("int8", "'w' cannot be cast"),
            ("what", "no dtype"),
            ({"x": "f2"}, "'x'"),
        ):
            with self.assertRaisesRegex(haulway.InvalidError, pattern):
                weights.Publisher(self.agent(), {"w": np.zeros(3, np.float32)}, dtype)

    def test_an_agent_without_a_progress_thread(self):
        with self.assertRaisesRegex(haulway.StateError, "without progress_thread=False"):
            weights.Publisher(self.agent(progress_thread=False), {})

    def test_what_is_closed(self):
        server = Server(self, self.trainer)
        self.trainer.publish()
        server.pull()
        self.trainer.publishers[1].close()
        self.assertRaises(haulway.ClosedError, self.trainer.publishers[1].publish)
        self.assertRaisesRegex(haulway.PeerLostError, "'trainer 1' has been closed", server.pull)
        server.check(1)
        server.subscriber.close()
        self.assertRaises(haulway.ClosedError, server.pull)
