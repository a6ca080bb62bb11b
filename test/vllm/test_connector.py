"""The connector between vLLM's own engines, without servers. It runs on each supported release."""

import itertools
import os
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

from engines import ANSWER, BYTES_PER_TOKEN, PAGE, Engine, configure, finish, new_name, run

# isort: split
import vllm
from vllm.config import set_current_vllm_config
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import NixlPushConnectorWorker, base_worker

from haulway import nixl
from haulway.vllm import connector, releases
from haulway.vllm.agent import LeasingAgent

LENGTH = 3 * PAGE + 5
PUSH = {"transfer_mode": "push"}
_starts = itertools.count()


def new_prompt():
    return [next(_starts) % 1000, *range(1, LENGTH)]


class Case(unittest.TestCase):
    extra = None

    @classmethod
    def engine(cls, role, extra=None, **settings):
        engine = Engine(role, (cls.extra or {}) | (extra or {}), **settings)
        cls.addClassCleanup(engine.close)
        return engine

    @classmethod
    def setUpClass(cls):
        cls.prefill = cls.engine("kv_producer")
        cls.decode = cls.engine("kv_consumer")
        cls.uncached = cls.engine("kv_consumer", enable_prefix_caching=False)
        cls.all = cls.prefill, cls.decode, cls.uncached

    def setUp(self):
        for engine in self.all:
            engine.stats.reset()

    def offer(self, prompt, name=None, engine=None, n=1):
        """Computes a prompt, and returns what a proxy gives the decoder."""
        engine, transfer = engine or self.prefill, {"do_remote_decode": True, "transfer_id": name}
        first, *_ = finish([engine], engine.ask(prompt, transfer, n, name, tokens=1))
        return first.transfer | {"transfer_id": name}

    def assert_served(self, outcomes, computed):
        """A request that receives its prompt computes the last token again, and one more."""
        finish(self.all, outcomes)
        self.assertEqual([o.reason for o in outcomes], ["length"] * len(outcomes))
        self.assertEqual([o.computed for o in outcomes], computed)

    def assert_clean(self, *more):
        """All blocks are free, and no clock had to free them."""
        engines = *self.all, *more
        run(engines, lambda: all(engine.holds_no_blocks() for engine in engines), seconds=15)
        for engine in engines:
            self.assertEqual(engine.count("num_failed_transfers"), 0)
            self.assertEqual(engine.count("num_kv_expired_reqs"), 0)
            self.assertEqual(engine.worker.agent._leases, {})

    def expire(self):
        """Lets the prefill server's clock run out, and other prompts take every block."""
        self.prefill.step()
        self.prefill.worker._reqs_to_send.update(
            dict.fromkeys(self.prefill.worker._reqs_to_send, 0)
        )
        run([self.prefill], self.prefill.holds_no_blocks)
        self.fill(self.prefill)

    def fill(self, engine, others=()):
        finish([engine, *others], [engine.ask(new_prompt(), None)[0] for _ in range(9)])


class Pull(Case):
    def test_one_request(self):
        prompt = new_prompt()
        self.assert_served(self.decode.ask(prompt, self.offer(prompt)), [2])
        moved = sum(row[3] for row in self.decode.stats.data["haulway"] if row[0] == "bytes")
        self.assertEqual(moved, 4 * PAGE * BYTES_PER_TOKEN)
        self.assert_clean()

    def test_samples_share_the_first_ones_pages(self):
        prompt = new_prompt()
        self.assert_served(self.decode.ask(prompt, self.offer(prompt), n=4), [2] * 4)
        pages = [
            size // PAGE // BYTES_PER_TOKEN for size in self.decode.stats.data["bytes_transferred"]
        ]
        self.assertEqual(pages, [4, 1, 1, 1])
        self.assert_clean()

    def test_samples_that_come_one_by_one_to_several_engines(self):
        prompt = new_prompt()
        requests = self.decode.samples(prompt, self.offer(prompt), n=4)
        for request, engine in zip(requests, [self.uncached, self.decode] * 2, strict=True):
            self.fill(self.prefill)
            self.assert_served([engine.add(request)], [2])
        self.assert_clean()

    def test_a_waiting_sample_keeps_the_blocks_after_its_sibling_is_done(self):
        prompt = new_prompt()
        first, second = self.uncached.ask(prompt, self.offer(prompt), n=2)
        waits = mock.patch.object(
            self.uncached.scheduler.connector._claims,
            "should_wait",
            lambda request: request.request_id == second.name,
        )
        with waits:
            self.assert_served([first], [2])
            deadlines = self.prefill.worker._reqs_to_send
            (held,) = deadlines
            deadlines[held] = soon = time.perf_counter() + 10
            self.uncached.scheduler.connector.connector_scheduler._last_heartbeat_time = -1e9
            run(self.all, lambda: deadlines[held] > soon)
        self.assert_served([second], [2])
        self.assert_clean()

    def test_an_aborted_sample_counts(self):
        prompt = new_prompt()
        first, second, third = self.uncached.ask(prompt, self.offer(prompt), n=3)
        self.uncached.abort(second)
        self.assert_served([first, third], [2, 2])
        self.assert_clean()

    def test_samples_that_are_preempted(self):
        prompt = new_prompt()
        outcomes = self.uncached.ask(prompt, self.offer(prompt), n=12, tokens=PAGE)
        finish(self.all, outcomes)
        self.assertEqual({outcome.reason for outcome in outcomes}, {"length"})
        self.assertGreater(max(outcome.computed for outcome in outcomes), LENGTH)
        self.assert_clean()

    def test_two_ranks_read_one_for_each_of_two_samples(self):
        transfer = self.offer(new_prompt())
        rank = nixl.nixl_agent("a rank")
        prefill = rank.add_remote_agent(self.prefill.worker.agent.get_agent_metadata())
        counts = self.prefill.worker.consumer_notification_counts_by_req
        held = transfer["remote_request_id"]
        for count, sample in enumerate([0, 0, 1], 1):
            rank.send_notif(prefill, f"{held}#{sample}of2:2".encode())
            run([self.prefill], lambda count=count: counts.get(held) == count)
            self.assertFalse(self.prefill.holds_no_blocks())
        rank.send_notif(prefill, f"{held}#1of2:2".encode())
        self.assert_clean()

    def test_a_retry_computes_its_prompt(self):
        prompt = new_prompt()
        transfer = self.offer(prompt)
        self.assert_served(self.uncached.ask(prompt, transfer, n=2), [2, 2])
        self.fill(self.prefill)
        self.assert_served(self.uncached.ask(prompt, transfer, n=2), [LENGTH + 1] * 2)
        self.assert_served(self.uncached.ask(prompt, transfer), [LENGTH + 1])
        self.assert_clean()

    def assert_refused(self, prompt, transfer):
        (late,) = finish(self.all, self.decode.ask(prompt, transfer))
        self.assertEqual((late.reason, late.computed), ("error", 0))
        self.assertEqual(self.decode.count("num_failed_transfers"), 1)

    def test_a_late_read_fails(self):
        prompt = new_prompt()
        transfer = self.offer(prompt)
        self.expire()
        self.assert_refused(prompt, transfer)

    def test_blocks_stay_while_their_lease_is_busy(self):
        prompt = new_prompt()
        with mock.patch.object(self.prefill.worker.agent, "end_lease", return_value=False) as end:
            self.assert_served(self.decode.ask(prompt, self.offer(prompt)), [2])
            run([self.prefill], lambda: end.call_count > 3)
            self.assertFalse(self.prefill.holds_no_blocks())
        self.assert_clean()

    def test_sleep_ends_what_was_held(self):
        prompt = new_prompt()
        transfer = self.offer(prompt)
        if releases.SINCE_33:
            self.prefill.connector.unregister_kv_caches()
            self.prefill.connector.restore_kv_caches()
        else:
            self.prefill.worker.suspend_gpu_memory()
            self.prefill.worker.resume_gpu_memory()
        self.assert_refused(prompt, transfer)
        self.expire()
        self.assert_served(self.decode.ask(prompt, self.offer(prompt)), [2])

    def test_longer_pages_are_filled_in_flight(self):
        prompt = new_prompt()
        decode = self.engine("kv_consumer", block_size=2 * PAGE)
        copies = [name for name in vars(base_worker) if name.startswith("kv_postprocess_")]
        with mock.patch.multiple(base_worker, **dict.fromkeys(copies, self.fail)):
            (outcome,) = finish([self.prefill, decode], decode.ask(prompt, self.offer(prompt)))
        self.assertEqual((outcome.reason, outcome.computed), ("length", 2))
        self.assert_clean(decode)

    def test_turns_go_both_ways(self):
        both = {"bidirectional_kv_xfer": True}
        prefill = self.engine("kv_producer", both, enable_prefix_caching=False)
        decode = self.engine("kv_consumer", both)
        prompt = new_prompt()
        transfer = self.offer(prompt, engine=prefill)
        (turn,) = finish([prefill, decode], decode.ask(prompt, transfer))
        finish([decode], decode.ask(prompt, transfer))  # a retry, whose blocks must not stay
        prompt += [ANSWER, ANSWER, 1, 2, 3]
        for computed in 4, len(prompt):  # the second time, the decoder has freed its blocks
            outcomes = finish([prefill, decode], prefill.ask(prompt, turn.transfer, 2, tokens=1))
            self.assertEqual([(o.reason, o.computed) for o in outcomes], [("length", computed)] * 2)
            self.assertTrue(all(o.transfer["do_remote_prefill"] for o in outcomes))
            run([decode], decode.holds_no_blocks)
            self.fill(decode)
        self.assertEqual(prefill.count("num_failed_transfers"), 0)

    @unittest.skipUnless(releases.SINCE_36, "checkpoints came with vLLM 0.36")
    def test_a_restored_checkpoint_has_leases(self):
        prefill = self.engine("kv_producer")
        scheduler, before = prefill.scheduler.connector, prefill.worker.agent
        prefill.connector.unregister_kv_caches()
        for half in prefill.connector, scheduler:
            half.checkpoint_prepare()
            half.checkpoint_restore()
        prefill.connector.restore_kv_caches()
        metadata = {(0, 0): prefill.connector.get_handshake_metadata()}
        scheduler.set_xfer_handshake_metadata_pp_aware(metadata)
        self.assertIsNot(prefill.worker.agent, before)
        prompt = new_prompt()
        transfer = self.offer(prompt, engine=prefill)
        self.assert_served(self.uncached.ask(prompt, transfer), [2])
        run([prefill], prefill.holds_no_blocks)
        self.assert_refused(prompt, transfer)


class Push(Case):
    extra = PUSH

    @staticmethod
    def address_of(prefill):
        scheduler = prefill.scheduler.connector.connector_scheduler
        return {
            "do_remote_prefill": True,
            "remote_engine_id": scheduler.engine_id,
            "remote_host": scheduler.side_channel_host,
            "remote_port": scheduler.side_channel_port,
            "tp_size": 1,
        }

    def wait_for(self, prompt, name, n=1, decode=None, prefill=None):
        """The decoder offers its blocks before the prompt has been computed."""
        decode, prefill = decode or self.decode, prefill or self.prefill
        transfer = self.address_of(prefill) | {"remote_request_id": name, "transfer_id": name}
        known = len(prefill.worker._pending_d_registrations)
        outcomes = decode.ask(prompt, transfer, n, name)
        run([prefill, decode], lambda: len(prefill.worker._pending_d_registrations) > known)
        return outcomes

    def test_one_request_in_either_order(self):
        self.assertIsInstance(self.prefill.worker, NixlPushConnectorWorker)
        prompt, name = new_prompt(), new_name()
        self.assert_served(self.decode.ask(prompt, self.offer(prompt, name), name=name), [2])
        prompt, name = new_prompt(), new_name()
        outcomes = self.wait_for(prompt, name)
        self.offer(prompt, name)
        self.assert_served(outcomes, [2])
        self.assert_clean()
        self.assertEqual(self.prefill.count("bytes_transferred"), 2)

    def test_samples_share_one_push(self):
        for prefilled in 1, 3:
            prompt, name = new_prompt(), new_name()
            outcomes = self.wait_for(prompt, name, n=3)
            self.offer(prompt, name, n=prefilled)
            self.assert_served(outcomes, [2, 6, 6])
            prompt, name = new_prompt(), new_name()
            outcomes = self.uncached.ask(prompt, self.offer(prompt, name, n=prefilled), 3, name)
            self.assert_served(outcomes, [2, LENGTH + 1, LENGTH + 1])
        self.assert_clean()

    def test_a_retry_computes_its_prompt(self):
        prompt, name = new_prompt(), new_name()
        transfer = self.offer(prompt, name)
        for computed in 2, LENGTH + 1:
            self.assert_served(self.uncached.ask(prompt, transfer, name=name), [computed])
        self.assert_clean()

    def assert_push_lands_nowhere(self, prompt, name, decode):
        run([decode], decode.holds_no_blocks)
        self.fill(decode)
        caches = decode.worker.device_kv_caches.values()
        before = [cache.clone() for cache in caches]
        self.offer(prompt, name)
        run([self.prefill], lambda: self.prefill.count("num_failed_transfers"))
        for cache, copy in zip(caches, before, strict=True):
            self.assertEqual(cache.numpy().tobytes(), copy.numpy().tobytes())
        self.expire()

    def test_an_aborted_request_gives_its_blocks_back(self):
        prompt, name = new_prompt(), new_name()
        self.decode.abort(*self.wait_for(prompt, name))
        self.assert_push_lands_nowhere(prompt, name, self.decode)

    def test_a_push_that_does_not_come_in_time(self):
        prompt, name = new_prompt(), new_name()
        decode = self.engine("kv_consumer", {"push_registration_timeout": 1})
        (outcome,) = finish([decode], self.wait_for(prompt, name, decode=decode))
        self.assertEqual(outcome.reason, "error")
        self.assert_push_lands_nowhere(prompt, name, decode)

    def test_a_lost_prefill_server_fails_the_request(self):
        prefill = self.engine("kv_producer")
        outcomes = self.wait_for(new_prompt(), new_name(), prefill=prefill)
        prefill.worker.agent.haulway.close()
        self.assertEqual(finish([self.decode], outcomes)[0].reason, "error")
        run([self.decode], self.decode.holds_no_blocks)

    def test_expired_blocks_are_not_pushed(self):
        """They expire while the prefill server is still greeting a new decoder."""
        prompt, name = new_prompt(), new_name()
        decode, worker, greeted = self.engine("kv_consumer"), self.prefill.worker, threading.Event()
        self.addCleanup(greeted.set)
        worker._handshake_initiation_executor.submit(greeted.wait)
        (outcome,) = self.wait_for(prompt, name, decode=decode)
        self.offer(prompt, name)
        run([self.prefill], lambda: worker._handshake_futures)
        self.expire()
        greeted.set()
        run([self.prefill], lambda: not worker._handshake_futures)
        later, name = new_prompt(), new_name()  # its push follows the one that must not happen
        finish([self.prefill, decode], decode.ask(later, self.offer(later, name), name=name))
        run([self.prefill, decode], self.prefill.holds_no_blocks)
        self.assertEqual((outcome.reason, self.prefill.count("bytes_transferred")), (None, 1))

    def test_expired_blocks_stay_while_they_are_being_written(self):
        prompt, name, worker = new_prompt(), new_name(), self.prefill.worker
        outcomes = self.wait_for(prompt, name)
        with mock.patch.object(worker.agent, "check_xfer_state", return_value="PROC") as check:
            self.offer(prompt, name)
            run(self.all, lambda: check.called)
            worker._reqs_to_send.update(dict.fromkeys(worker._reqs_to_send, 0))
            run(self.all, lambda: check.call_count > 5)
            self.assertFalse(self.prefill.holds_no_blocks())
        self.assert_served(outcomes, [2])
        run(self.all, self.prefill.holds_no_blocks)

    def test_blocks_stay_while_their_lease_is_busy(self):
        (outcome,) = self.wait_for(new_prompt(), new_name())
        with mock.patch.object(self.decode.worker.agent, "end_lease", return_value=False) as end:
            self.decode.abort(outcome)
            run([self.decode], lambda: end.call_count > 3)
            self.assertFalse(self.decode.holds_no_blocks())
        self.assert_clean()


def choose(name, **more):
    transfer = {"kv_connector": name, "kv_role": "kv_producer"} | more
    return configure(transfer).kv_transfer_config


class Configuration(unittest.TestCase):
    def test_each_spelling_is_nixlconnector_to_vllm(self):
        by_path = choose("NixlConnector", kv_connector_module_path="haulway.vllm")
        for config in choose("HaulwayConnector"), by_path:
            self.assertEqual(config.kv_connector, "NixlConnector")
            self.assertIs(
                KVConnectorFactory.get_connector_class(config), connector.HaulwayConnector
            )
        children = {"connectors": [{"kv_connector": "HaulwayConnector", "kv_role": "kv_producer"}]}
        several = choose("MultiConnector", kv_connector_extra_config=children)
        self.assertTrue(several.has_connector("NixlConnector"))

    def test_nixls_own_connector_stays_unless_nixl_is_replaced(self):
        self.assertIsNone(choose("NixlConnector").kv_connector_module_path)
        self.assertIsNot(base_worker.NixlWrapper, LeasingAgent)
        replaced = mock.patch("vllm.distributed.nixl_utils.NixlWrapper", nixl.nixl_agent)
        with replaced, mock.patch.dict(os.environ, HAULWAY_REPLACE_NIXL="1"):
            self.assertEqual(choose("NixlConnector").kv_connector_module_path, "haulway.vllm")

    def test_the_release_is_recognised(self):
        minor = int(vllm.__version__.split(".")[1])
        found = releases.SINCE_33, releases.SINCE_34, releases.SINCE_36
        self.assertEqual(found, (minor >= 33, minor >= 34, minor >= 36))

    def test_a_mistyped_mode_is_refused(self):
        with self.assertRaisesRegex(ValueError, '"pull" or "push", and is \'psuh\''):
            Engine("kv_producer", {"transfer_mode": "psuh"})

    def test_a_vllm_without_what_leases_need_is_refused(self):
        source = compile(Path(releases.__file__).read_text(), releases.__file__, "exec")
        for change, cause in (
            (mock.patch("vllm.__version__", "0.31.0"), "0.31.0, which is too old"),
            (
                mock.patch.object(NixlPushConnectorWorker, "_xfer_blocks_for_req", None),
                r"lacks NixlPushConnectorWorker._xfer_blocks_for_req\(req_id, meta\)",
            ),
        ):
            with change, self.assertRaisesRegex(ImportError, cause):
                exec(source, {"__package__": "haulway.vllm"})

    def test_a_transfer_without_a_lease_is_refused(self):
        with self.assertRaisesRegex(nixl.nixlNotAllowedError, "no lease"):
            LeasingAgent("alone").make_prepped_xfer("READ", None, [0], None, [0])

    @unittest.skipUnless(releases.SINCE_34, "the extensible cache came with vLLM 0.34")
    def test_only_an_extensible_cache_is_asked_for_descriptors(self):
        from vllm.config.kv_transfer import KVCacheAccess

        config = configure({"kv_connector": "HaulwayConnector", "kv_role": "kv_producer"})
        access = config.kv_transfer_config.kv_cache_access
        config.kv_transfer_config.kv_buffer_device = "cuda"
        has_driver = mock.patch.object(connector, "vmm_unavailable_reason", return_value=None)
        with set_current_vllm_config(config):
            with has_driver:
                self.assertEqual(access(), KVCacheAccess.REGISTERS)
            config.cache_config.enable_extensible_kv_cache = True
            self.assertEqual(access(), KVCacheAccess.REGISTERS)
            with has_driver:
                self.assertEqual(access(), KVCacheAccess.REGISTERS | KVCacheAccess.EXPORTS_FD)
