#!/usr/bin/env python3
"""The package's cues, on the driver that is found: NumPy arrays, and CUDA through ctypes."""

import ctypes as c
import unittest
import weakref

import numpy as np

import haulway

cuda = c.CDLL("libcuda.so.1")
LAYERS, TIMEOUT = 4, 20


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


class Cues(unittest.TestCase):
    def setUp(self):
        context, stream, pinned = c.c_void_p(), c.c_void_p(), c.c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        call("cuCtxPushCurrent_v2", context)
        call("cuStreamCreate", c.byref(stream), 1)
        call("cuMemHostAlloc", c.byref(pinned), c.c_size_t(4), 3)
        self.stream = stream.value
        self.status = np.ctypeslib.as_array(c.cast(pinned, c.POINTER(c.c_int32)), (1,))
        self.agent = haulway.Agent()
        self.addCleanup(self.agent.close)
        self.peer = self.agent.load(self.agent.blob())
        self.cue = self.agent.cue(self.status, LAYERS)

    def hold(self, cue, layers=None):
        cue.hold(self.stream, layers)
        call("cuStreamSynchronize", c.c_void_p(self.stream))
        return self.status[0]

    def test_the_first_axis_moves_layer_by_layer(self):
        keys = {
            "contiguous": np.s_[:],
            "pages": np.s_[:, :, [5, 0, 3]],
            "strided": np.s_[:, 1, ::2, :3],
            "layers picked": np.s_[[2, 0, 3, 1]],
        }
        for name, key in keys.items():
            for as_list in (False, True)[: 1 + (name != "layers picked")]:
                with self.subTest(name, as_list=as_list):
                    source = np.arange(1, 1 + LAYERS * 2 * 6 * 8).reshape(LAYERS, 2, 6, 8)
                    target = np.zeros_like(source)
                    ours = self.agent.register(list(source) if as_list else source)
                    with self.agent.register(target, f"{name} {as_list}") as registered:
                        theirs = self.peer.lookup(registered.name)
                        transfer = self.cue.write(self.stream, self.peer, ours[key], theirs[key])
                        for layers in range(1, LAYERS + 1):
                            self.cue.release(self.stream, layers)
                            self.assertEqual(self.hold(self.cue, layers), 0)
                            np.testing.assert_equal(target[key][:layers], source[key][:layers])
                            self.assertFalse(target[key][layers:].any())
                        transfer.wait(TIMEOUT)

    def test_pairs_of_views_keep_their_layers_and_signal_each(self):
        sources = np.arange(1, 1 + 2 * LAYERS * 5).reshape(2, LAYERS, 5)
        targets = np.zeros_like(sources)
        ours = self.agent.register(targets)
        self.agent.register(sources, "sources")
        counter = self.agent.register(np.full(1, 10), "counter")
        theirs, other = self.peer.lookup("sources"), self.agent.cue(self.status, LAYERS)
        other.expect(self.stream, counter, 10, self.peer)
        signal = self.peer.lookup("counter")
        self.cue.read(
            self.stream, self.peer, [ours[0], ours[1]], [theirs[0], theirs[1]], signal=signal
        )
        self.cue.release(self.stream, 3)
        self.assertEqual(self.hold(other, 3), 0)
        np.testing.assert_equal(targets[:, :3], sources[:, :3])
        self.assertFalse(targets[:, 3].any())
        self.assertRaises(haulway.TimeoutError, other.wait, 0.01)
        other.cancel()
        self.assertEqual(self.hold(other), haulway.CancelledError.status)
        self.assertRaises(haulway.CancelledError, other.wait)
        self.cue.release(self.stream)
        self.cue.wait(TIMEOUT)
        np.testing.assert_equal(targets, sources)
        self.assertEqual(self.agent.read_counter(counter), 10 + LAYERS)

    def test_the_status_outlives_a_cue_whose_hold_is_queued(self):
        status = self.status[:]
        alive, cue = weakref.ref(status), self.agent.cue(status)
        cue.expect(self.stream, self.agent.register(np.zeros(1, np.int64)))
        cue.hold(self.stream)
        del status
        cue.close()
        self.assertIsNotNone(alive())
        call("cuStreamSynchronize", c.c_void_p(self.stream))
        self.assertEqual(self.status[0], haulway.CancelledError.status)

    def test_bad_input(self):
        ours = self.agent.register(np.zeros((6, 4)), "six")
        theirs = self.peer.lookup("six")
        plain = self.peer.prepare("write", ours[:4], theirs[2:])
        for part, attempt in {
            "one int32": lambda: self.agent.cue(np.zeros(2, np.int32)),
            "pinned": lambda: self.agent.cue(np.zeros(1, np.int32)),
            "at least one": lambda: self.agent.cue(self.status, 0),
            "the transfer 6": lambda: self.cue.write(self.stream, self.peer, ours, theirs),
            "layered=True": lambda: self.cue.post(self.stream, plain),
            "no axis": lambda: self.peer.prepare("write", ours[0, 0], theirs[1, 1], layered=True),
            "CUDA stream": lambda: self.cue.release("stream"),
            "from 1 to": lambda: self.cue.hold(self.stream, LAYERS + 1),
        }.items():
            with self.subTest(part), self.assertRaisesRegex(haulway.InvalidError, part):
                attempt()
        self.cue.close()
        self.assertRaises(haulway.ClosedError, self.cue.release, self.stream)


if __name__ == "__main__":
    unittest.main()
