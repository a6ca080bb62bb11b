#!/usr/bin/env python3
"""Stream order and failed holds in the package, on the driver that is found, through ctypes.

Without PyTorch or CuPy, the current stream is CUDA's default one.
"""

import ctypes as c
import logging
import threading
import time
import types
import unittest

import numpy as np

import haulway

cuda = c.CDLL("libcuda.so.1")
SIZE, TIMEOUT, QUIET = 1 << 16, 20, 0.05
U64 = c.c_uint64


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


def made(name, *arguments):
    call(name, c.byref(out := U64()), *arguments)
    return out.value


def pinned(value):
    address = made("cuMemHostAlloc", U64(SIZE), 3)
    array = np.ctypeslib.as_array(c.cast(address, c.POINTER(c.c_uint8)), (SIZE,))
    array[:] = value
    return array


def synchronize(stream=0):
    call("cuStreamSynchronize", U64(stream))


class Streams(unittest.TestCase):
    def setUp(self):
        call("cuInit", 0)
        call("cuCtxSetCurrent", U64(made("cuDevicePrimaryCtxRetain", 0)))
        self.gpu, self.gate = made("cuMemAlloc_v2", U64(SIZE)), pinned(0)
        self.values = [pinned(value) for value in range(4)]
        self.fill(1)
        synchronize()
        self.agent, self.other = haulway.Agent("ours"), haulway.Agent("theirs")
        self.addCleanup(self.other.close)
        self.addCleanup(self.agent.close)
        self.addCleanup(self.gate.fill, 1)
        self.theirs = np.zeros(SIZE, np.uint8)
        self.other.register(self.theirs, "kv")
        self.their_counter = self.other.register(np.zeros(1, np.int64), "counter")
        self.counter = self.agent.register(np.zeros(1, np.int64), "counter")
        self.peer, self.back = (
            self.agent.load(self.other.blob()),
            self.other.load(self.agent.blob()),
        )
        self.near = self.agent.register_address(self.gpu, SIZE, "kv")
        self.far = self.peer.lookup("kv")
        self.peer.write(self.near, self.far).wait(TIMEOUT)
        self.peer.read(self.near, self.far).wait(TIMEOUT)

    def fill(self, value, stream=0):
        source = self.values[value].ctypes.data
        call("cuMemcpyAsync", U64(self.gpu), U64(source), U64(SIZE), U64(stream))

    def slow_fill(self, value, stream=0):
        """It stands for a long kernel, which ends at go_on()."""
        call("cuStreamWaitValue32_v2", U64(stream), U64(self.gate.ctypes.data), 1, 0)
        self.fill(value, stream)

    def go_on(self):
        self.gate[0] = 1

    def test_a_write_follows_the_stream_unless_told_not_to(self):
        self.slow_fill(2)
        transfer = self.peer.write(self.near, self.far)
        self.theirs[:] = 0
        self.peer.write(self.near, self.far, after=False).wait(TIMEOUT)
        self.assertEqual((set(self.theirs), transfer.done()), ({1}, False))
        self.go_on()
        transfer.wait(TIMEOUT)
        self.assertEqual(set(self.theirs), {2})

    def test_a_read_follows_the_kernel_that_clears_its_destination(self):
        self.theirs[:] = 3
        self.slow_fill(0)
        transfer = self.peer.prepare_blocks("read", [(self.gpu, self.far.address, SIZE)]).post()
        self.assertRaises(haulway.TimeoutError, transfer.wait, QUIET)
        self.go_on()
        transfer.wait(TIMEOUT)
        self.theirs[:] = 0
        self.peer.write(self.near, self.far).wait(TIMEOUT)
        self.assertEqual(set(self.theirs), {3})

    def test_another_stream_can_be_named(self):
        stream = made("cuStreamCreate", 1)
        self.slow_fill(2, stream)
        named = types.SimpleNamespace(cuda_stream=stream, device_index=0)
        transfer = self.peer.write(self.near, self.far, after=named)
        self.assertRaises(haulway.TimeoutError, transfer.wait, QUIET)
        self.go_on()
        transfer.wait(TIMEOUT)
        self.assertEqual(set(self.theirs), {2})

    def test_what_tells_a_peer_to_pull_follows_the_stream(self):
        host = self.agent.register(np.ones(8, np.uint8))
        self.slow_fill(2)
        self.peer.write(host, self.far[:8]).wait(TIMEOUT)
        self.peer.notify("first")
        self.peer.notify("second", after=False)
        self.peer.signal(self.peer.lookup("counter"))
        self.peer.write(host, self.far[:8], notify="third")
        self.assertIsNone(self.other.next_event(QUIET))
        self.assertEqual(self.other.read_counter(self.their_counter), 0)
        self.go_on()
        self.other.wait_counter(self.their_counter, 1, TIMEOUT)
        heard = [self.other.next_event(TIMEOUT).message for _ in range(3)]
        heard.remove(b"third")
        self.assertEqual(heard, [b"first", b"second"])

    def test_closing_sends_a_notification_that_still_waits(self):
        self.slow_fill(2)
        self.peer.notify("late")
        threading.Timer(QUIET, self.go_on).start()
        self.agent.close()
        self.assertEqual(self.other.next_event(TIMEOUT).message, b"late")

    def test_a_name_and_a_blob_appear_only_after_the_stream(self):
        seen = []

        def look():
            try:
                seen.append(self.back.lookup("new", QUIET))
            except haulway.NotFoundError:
                self.go_on()

        self.slow_fill(2)
        self.assertTrue(self.agent.blob(after=False))
        threading.Thread(target=look).start()
        self.agent.register_address(self.gpu, SIZE, "new")
        self.assertEqual((seen, self.gate[0]), ([], 1))
        self.gate[0] = 0
        self.slow_fill(3)
        threading.Timer(QUIET, self.go_on).start()
        self.agent.blob()
        self.assertEqual(self.gate[0], 1)

    def test_a_stream_that_is_held_for_the_answer_does_not_deadlock(self):
        self.slow_fill(2)
        self.agent.hold(0, self.counter, 1)
        self.fill(3)
        transfer = self.peer.write(self.near, self.far)
        self.peer.notify("go")
        self.assertIsNone(self.other.next_event(QUIET))
        self.go_on()
        self.agent.register_address(self.gpu, 8, "more")
        transfer.wait(TIMEOUT)
        self.assertEqual(self.other.next_event(TIMEOUT).message, b"go")
        self.assertEqual(set(self.theirs), {2})
        self.back.signal(self.back.lookup("counter"))
        self.agent.wait_counter(self.counter, 1, TIMEOUT)
        self.peer.write(self.near, self.far).wait(TIMEOUT)
        self.assertEqual(set(self.theirs), {3})

    def test_a_cue_that_expects_the_answer_does_not_deadlock(self):
        cue = self.agent.cue(pinned(0)[:4].view(np.int32))
        cue.expect(0, self.counter)
        cue.hold(0)
        self.peer.notify("go")
        self.assertEqual(self.other.next_event(TIMEOUT).message, b"go")
        self.back.signal(self.back.lookup("counter"))
        cue.wait(TIMEOUT)

    def fail_a_hold(self):
        self.agent.hold(0, self.counter, 1, timeout=0.01)
        synchronize()

    def test_a_failed_hold_fails_the_next_call_once(self):
        transfer = self.peer.prepare("write", self.near, self.far).post().wait(TIMEOUT)
        lease = self.agent.lease(None)
        for attempt in (
            self.agent.blob,
            lambda: self.agent.read_counter(self.counter),
            lambda: self.peer.write(self.near, self.far),
            lambda: self.peer.notify("x"),
            transfer.post,
            transfer.wait,
            lease.revoke,
            self.near.close,
            self.agent.close,
        ):
            self.fail_a_hold()
            self.assertRaisesRegex(haulway.TimeoutError, "held CUDA stream.*short of 1", attempt)
            if attempt != self.agent.close:
                self.agent.blob()
        self.assertIsNone(self.other.next_event(0))
        self.assertRaises(haulway.ClosedError, self.agent.blob)

    def test_a_failure_is_logged_and_its_event_or_error_is_enough(self):
        self.addCleanup(haulway.log_to, None)
        with self.assertLogs("test", "ERROR") as log:
            haulway.log_to(logging.getLogger("test"))
            self.fail_a_hold()
            self.assertEqual(self.agent.next_event(0).type, haulway.EventType.STREAM_FAILED)
            transfer = self.peer.read(self.near, self.far, lease="never opened", tag=1).hold(0)
            synchronize()
            self.assertRaisesRegex(haulway.RevokedError, "never opened", transfer.wait)
            self.agent.close()
            deadline = time.monotonic() + TIMEOUT
            while len(log.output) < 2 and time.monotonic() < deadline:
                time.sleep(0.001)
        self.assertEqual(["held CUDA stream" in line for line in log.output], [True, True])

    def test_closing_under_a_hold_fails_but_hides_no_exception(self):
        self.agent.hold(0, self.counter, 1)
        self.assertRaisesRegex(haulway.CancelledError, "held CUDA stream", self.agent.close)
        with self.assertRaises(KeyError), self.other:
            self.other.hold(0, self.their_counter, 1)
            raise KeyError
        self.assertRaises(haulway.CancelledError, self.other.close)

    def test_what_was_computed_behind_a_failed_hold_is_not_sent(self):
        self.slow_fill(1)
        doomed = self.peer.read(self.near, self.far).hold(0)
        self.fill(3)
        onward = self.peer.write(self.near, self.far, notify="stale")
        self.peer.notify("stale too")
        doomed.cancel()
        self.assertRaises(haulway.CancelledError, doomed.wait)
        self.go_on()
        self.assertRaisesRegex(haulway.FenceError, "stale data", onward.wait, TIMEOUT)
        self.assertIsNone(self.other.next_event(QUIET))
        self.assertEqual(set(self.theirs), {1})

    def test_a_hold_goes_by_its_streams_gpu(self):
        elsewhere = types.SimpleNamespace(cuda_stream=0, device_index=63)
        transfer = self.peer.read(self.near, self.far).wait(TIMEOUT)
        self.assertRaisesRegex(haulway.Error, "GPU 63", transfer.hold, elsewhere)
        self.assertRaisesRegex(haulway.Error, "GPU 63", self.agent.hold, elsewhere, self.counter, 1)
        synchronize()


if __name__ == "__main__":
    unittest.main()
