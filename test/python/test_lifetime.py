"""Memory lives while it can be touched, and no longer. Waits can be ended."""

import gc
import os
import pickle
import signal
import threading
import time
import weakref
from unittest import mock

import numpy as np

import haulway
from haulway.vllm import sleep
from rig import Case, noise, run_python, until


class Lifetime(Case):
    def test_suspended_memory_is_out_of_reach_until_resumed(self):
        self.pair()
        layers, mine = [noise(1 << 16, seed=i) for i in range(3)], np.zeros((3, 1 << 16), np.int32)
        far, near = self.share(layers), self.a.register(mine)
        self.peer.read(near, far).wait()
        self.owned[0].suspend()
        self.assertEqual(self.peer.lookup(far.name).shape, far.shape)
        with self.assertRaisesRegex(haulway.RevokedError, "suspended"):
            self.peer.read(near[2], far[2]).wait()
        with self.assertRaises(haulway.Error):
            far.suspend()
        layers[2][:] = 7
        self.owned.resume()
        self.peer.read(near, far).wait()
        self.assert_same(mine, np.stack(layers))

    def test_vllm_suspends_before_it_unmaps_and_resumes_after_it_maps(self):
        calls = mock.Mock()

        class Worker:
            def sleep(self, level=1):
                calls.sleep(level)

            def wake_up(self, tags=None):
                calls.wake_up(tags)

            def discard(self, tags):
                calls.discard(tags)

        for _ in range(2):
            sleep.follow(Worker, calls)
        worker = Worker()
        worker.sleep(level=2)
        worker.wake_up(tags=["weights"])
        worker.wake_up(["kv_cache"])
        worker.discard(("weights",))
        worker.discard(("kv_cache",))
        worker.wake_up()
        self.assertEqual(
            " ".join(name.removesuffix("_gpu_memory") for name, _, _ in calls.method_calls),
            "suspend sleep wake_up wake_up resume discard suspend discard wake_up resume",
        )

    def test_memory_lives_until_its_view_is_closed(self):
        self.pair()
        theirs, mine = noise(1 << 18), np.zeros(1 << 18, np.int32)
        far, alive = self.share(theirs), weakref.ref(theirs)
        del theirs
        gc.collect()
        near = self.a.register(mine)
        self.peer.read(near, far).wait()
        self.assert_same(mine, noise(1 << 18))
        self.owned[:5].close()
        self.owned.close()
        self.assertIsNone(alive())
        with self.assertRaises(haulway.RevokedError):
            self.peer.read(near, far).wait()

    def test_memory_goes_with_its_agent(self):
        for end in haulway.Agent.close, lambda agent: None:
            agent, memory = haulway.Agent(), noise(8)
            agent.register(memory, "kv")
            agent.load(agent.blob())
            alive = weakref.ref(memory)
            del memory
            self.assertIsNotNone(alive())
            end(agent)
            del agent
            self.assertIsNone(alive())

    def test_a_registered_buffer_cannot_move(self):
        buffer = bytearray(8)
        with self.agent().register(buffer), self.assertRaises(BufferError):
            buffer += bytes(1 << 20)
        buffer += bytes(8)

    def test_closed_views_do_not_reach_what_lies_there_now(self):
        self.pair()
        mine, theirs = noise(8), np.zeros(8, np.int32)
        old_near, old_far = self.a.register(mine), self.share(theirs)
        old_blob, name = self.b.blob(), self.owned.name
        old_near.close()
        self.owned.close()
        self.b.register(theirs.reshape(2, 4), name)
        near, far = self.a.register(mine), self.peer.lookup(name)
        self.assertEqual(far.shape, (2, 4))
        with self.assertRaises(haulway.ClosedError):
            self.peer.write(old_near, far.reshape(8))
        with self.assertRaisesRegex(haulway.RevokedError, "look it up again"):
            self.peer.write(near, old_far)
        self.assertFalse(theirs.any())
        self.assertEqual(self.agent().load(old_blob).lookup(name).shape, (2, 4))

    def test_a_dropped_transfer_goes_on_and_is_freed(self):
        self.frozen_target()
        self.peer.read(self.near, self.far)
        gc.collect()
        self.target.thaw()
        until(lambda: (self.memory == 7).all())
        near, far = self.near[0, :8], self.far[0, :8]

        def drop():
            for _ in range(20):
                for _ in range(250):
                    self.peer.read(near, far)
                self.peer.read(near, far, fence=True).wait()

        self.assert_keeps_less(drop, 5000 * 64)

    def test_rounds_of_peers_leak_nothing(self):
        agent, other = self.agent(), self.agent()
        other.register(noise(8), "kv")
        near, blob = agent.register(noise(8)), other.blob()

        def rounds():
            for _ in range(100):
                peer = agent.load(blob)
                peer.read(near, peer.lookup("kv")).wait()
                peer.close()

        self.assert_keeps_less(rounds, 100 * 500)
        self.assertFalse(agent._peers)

    def test_overlapping_views_stop_their_own_transfers(self):
        for engine in "local", "tcp":
            for stop in haulway.View.close, haulway.View.suspend:
                self.pair(engine=engine)
                cache, ours = np.zeros((8, 2, 64), np.int64), np.ones((8, 2, 64), np.int64)
                far, keys = self.share(cache[:, 0]), self.owned
                values = self.share(cache[:, 1])
                near, other = self.a.register(ours[:, 0]), self.a.register(ours[:, 1])
                write = self.peer.prepare("write", near[[3, 5]], far[[3, 5]])
                stop(self.owned)
                stop(other)
                write.post(signal=far[1, 1]).wait()
                self.assertEqual(cache.sum(axis=(0, 2)).tolist(), [129, 0])
                cache[:] = 0
                again = self.share(cache[:, 1])
                both = self.peer.prepare("write", [near, near], [again, far])
                stop(keys)
                for attempt in (
                    write.post,
                    both.post,
                    lambda: self.peer.signal(far[1, 1]),  # noqa: B023
                    lambda: self.peer.write(near, values),  # noqa: B023
                ):
                    with self.assertRaises(haulway.RevokedError):
                        attempt().wait()
                self.assertFalse(cache[:, 0].any())

    def test_a_second_registration_expands_no_rows(self):
        self.pair()
        weights = np.zeros((2048, 4096), np.float16)
        far, near = self.share(weights), self.a.register(weights.T.copy())
        self.share(weights[0, :4])
        kept = []
        self.assert_keeps_less(lambda: kept.append(self.peer.prepare("read", near, far.T)), 1 << 20)

    def test_a_name_takes_no_region_of_its_own(self):
        """A NIC would keep that one's page of Python's heap from forked children."""
        agent, layers = self.agent(), [noise(8), noise(8)]
        agent.register(layers, "kv")
        facts = haulway.describe_blob(agent.blob())
        addresses = {int(f.value, 0) for f in facts if (f.section, f.key) == ("region", "address")}
        self.assertEqual(addresses, {layer.ctypes.data for layer in layers})

    def test_a_post_does_not_wait_for_a_peer_that_reconnects(self):
        self.frozen_target(engine="tcp", timeout=1)
        with self.assertRaises(haulway.PeerLostError):
            self.peer.read(self.near, self.far).wait()
        self.a.load(self.target.blob)
        transfer = self.peer.read(self.near, self.far)
        self.assertEqual(self.peer.state, "connecting")
        self.target.thaw()
        transfer.wait()
        self.assertTrue((self.memory == 7).all())

    def test_a_lookup_that_timed_out_fails_no_fence(self):
        self.frozen_target()
        self.assertRaises(haulway.TimeoutError, self.peer.lookup, "kv", 0)
        self.target.thaw()
        self.peer.read(self.near, self.far, fence=True).wait()
        self.assertTrue((self.memory == 7).all())

    def test_pickling_says_what_to_do(self):
        self.pair()
        near, far = self.a.register(noise(8)), self.share(noise(8))
        for thing, remedy in (
            (near, "lookup"),
            (far[[1]], "lookup"),
            (self.a, "blob"),
            (self.peer, "load"),
            (self.peer.prepare("read", near, far), "notify"),
            (self.a.lease(1), "id"),
        ):
            self.assertRaisesRegex(TypeError, f"cannot be pickled.*{remedy}", pickle.dumps, thing)

    def test_a_forked_child_is_told_to_make_its_own_agent(self):
        run = run_python("""
            import haulway, os
            agent = haulway.Agent()
            near, peer = agent.register(bytearray(8), "x"), agent.load(agent.blob())
            transfer = peer.read(near, far := peer.lookup("x"))
            if not os.fork():
                read = lambda: peer.read(near, far)
                for call in agent.blob, agent.next_event, transfer.wait, read:
                    try:
                        call()
                    except haulway.ClosedError as error:
                        print("create a new Agent" in str(error))
                agent.close()
                with haulway.Agent() as own:
                    own.register(bytearray(8))
                raise SystemExit
            print(os.wait()[1], transfer.wait().done())""")
        self.assertEqual(run.stdout.split(), ["True"] * 4 + ["0", "True"], run.stderr)

    def test_a_cancelled_read_stops_without_its_frozen_target(self):
        self.frozen_target()
        with self.peer.read(self.near, self.far) as transfer:
            with self.assertRaises(TimeoutError):
                transfer.wait(0.05)
            transfer.cancel(timeout=0)
            with self.assertRaises(haulway.CancelledError):
                transfer.wait()
        self.target.thaw()
        self.peer.read(self.near[0], self.far[0]).wait()
        self.assertEqual(np.count_nonzero(self.memory), self.near[0].size)

    def test_a_write_to_a_frozen_target_is_busy(self):
        self.frozen_target(busy_timeout=0.01)
        transfer = self.peer.write(self.near, self.far)
        with self.assertRaises(TimeoutError):
            transfer.wait(0.05)
        with self.assertRaises(haulway.BusyError):
            transfer.close(timeout=0.05)
        self.target.thaw()
        transfer.close()

    def test_exit_sends_what_is_queued(self):
        agent = self.agent()
        run = run_python(f"""
            import haulway, os
            agent = haulway.Agent()
            view = agent.register(bytearray(8))
            peer = agent.load({agent.blob()!r})
            transfer = peer.prepare_blocks("write", []).post()
            if not os.fork():
                raise SystemExit
            os.wait()
            peer.notify("bye")""")
        self.assertEqual(run.returncode, 0)
        self.assertNotIn("Traceback", run.stderr)
        self.assertEqual(agent.next_event(5).message, b"bye")


class Waits(Case):
    def test_ctrl_c_ends_each_wait(self):
        """The timer's thread needs the GIL, so this also shows that no wait holds it."""
        self.frozen_target(timeout="10min", busy_timeout=0.05)
        counter = self.a.register(np.zeros(1, np.int64))
        transfer = self.peer.write(self.near, self.far)
        silent = self.agent(listen="127.0.0.1:0", progress_thread=False)
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for wait in (
            transfer.wait,
            transfer.cancel,
            self.a.next_event,
            lambda: self.a.wait_counter(counter, 1),
            lambda: self.peer.lookup("missing", timeout=None),
            lambda: self.a.connect(f"127.0.0.1:{silent.listen_port}", timeout=None),
        ):
            began = time.monotonic()
            with self.assertRaises(KeyboardInterrupt):
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
            self.assertLess(time.monotonic() - began, 20)

    def test_threads_share_a_peer(self):
        self.pair()
        mine, theirs = np.zeros((4, 64, 256), np.int32), noise(4, 64, 256)
        near, far = self.a.register(mine), self.share(theirs)

        def pull(layer):
            for page in range(64):
                self.peer.read(near[layer, [page]], far[layer, [page]]).wait()

        threads = [threading.Thread(target=pull, args=(layer,)) for layer in range(4)]
        for step in "start", "join":
            for thread in threads:
                getattr(thread, step)()
        self.assert_same(mine, theirs)
