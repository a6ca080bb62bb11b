#!/usr/bin/env python3
"""haulway.weights in GPU memory, on the driver that is found, through ctypes.

The CPU's passes are the reference: a digest or a delta from one kind of device must fit the other.
"""

import ctypes as c
import unittest

import numpy as np
from python_streams import TIMEOUT, U64, call, made

import haulway
from haulway import weights
from haulway._library import binding
from haulway.weights._passes import Boxes, Device

GPU, HOST = Device(0, "cuda"), Device(-1)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class DLTensor(c.Structure):
    _fields_ = [
        *[("data", U64), ("device_type", c.c_int32), ("device", c.c_int32), ("ndim", c.c_int32)],
        *[("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", U64), ("strides", U64), ("rest", U64 * 3)],
    ]


class Mirrored:
    """A NumPy array, with GPU memory of the same layout. Indexing it gives a tensor for DLPack."""

    def __init__(self, array):
        self.array, self._memory = array, binding.GpuAllocation(0, array.nbytes)
        self.address = self._memory.address
        self.upload()

    def upload(self):
        call(
            "cuMemcpyHtoD_v2",
            U64(self.address),
            U64(self.array.ctypes.data),
            U64(self.array.nbytes),
        )
        call("cuStreamSynchronize", U64(0))

    def download(self):
        found = np.empty_like(self.array)
        call("cuMemcpyDtoH_v2", U64(found.ctypes.data), U64(self.address), U64(found.nbytes))
        return found

    def __getitem__(self, key):
        return Tensor(self, self.array[key])


class Tensor:
    def __init__(self, owner, view):
        self._owner = owner
        self._sizes = np.array([view.shape, np.array(view.strides) // view.itemsize], np.int64)
        address = owner.address + view.ctypes.data - owner.array.ctypes.data
        kind = "iuf".index(view.dtype.kind), 8 * view.itemsize, 1
        self._tensor = DLTensor(
            address, 2, 0, view.ndim, *kind, *(row.ctypes.data for row in self._sizes)
        )

    def __dlpack__(self):
        return new_capsule(c.addressof(self._tensor), NAME, None)


NAME = b"dltensor"


def bits(array):
    return np.ascontiguousarray(array).view(np.uint8)


class Case(unittest.TestCase):
    def setUp(self):
        call("cuInit", 0)
        call("cuCtxSetCurrent", U64(made("cuDevicePrimaryCtxRetain", 0)))
        self.random = np.random.default_rng(1)
        self.agent()  # which keeps the GPU open

    def agent(self, **options):
        agent = haulway.Agent(**options)
        self.addCleanup(agent.close)
        return agent

    def step(self, array, share):
        chosen = self.random.random(array.shape) < share
        array[chosen] += (
            self.random.choice([0.01, 0.02, 3], chosen.sum()) * array[chosen] + 1
        ).astype(array.dtype)


class Passes(Case):
    def check(self, dtype, cast, key):
        """Updates a copy twice on each device, and applies each one's delta on the other."""
        source = Mirrored((self.random.normal(size=(5, 40, 520)) * 30).astype("i2").astype(dtype))
        view = source.array[key]
        size = 2 if cast else view.itemsize
        shape = np.array([view.shape])
        packed = np.array([np.empty(view.shape, f"V{size}").strides])
        copy, delta = (
            Mirrored(np.zeros(n, np.uint8)) for n in (view.size * size + 512, view.size * size)
        )

        def boxes(device, owner, offset, strides):
            def address(each):
                return each.address if device is GPU else each.array.ctypes.data

            found = Boxes.of(address(owner) + offset, 512, size, shape, np.array(strides), packed)
            found.rows["delta"], found.rows["delta_length"] = address(delta), delta.array.nbytes
            return found, address(copy)

        def update(device):
            found, base = boxes(
                device, source, view.ctypes.data - source.array.ctypes.data, [view.strides]
            )
            if cast:
                found.rows["from"], found.rows["to"] = (
                    binding.FLOATS[view.dtype.name],
                    binding.FLOATS[cast],
                )
            return [each.item() for each in found.update(device, base)]

        self.assertEqual(update(GPU)[0], update(HOST)[0])
        old = Mirrored(copy.array.copy())
        self.step(source.array, 0.03)
        source.upload()
        digest, length = update(GPU)
        self.assertEqual([digest, length], update(HOST))
        self.assertTrue(0 < length < delta.array.nbytes)
        np.testing.assert_array_equal(copy.download(), copy.array)

        from_gpu = delta.download()
        delta.upload()
        delta.array[:] = from_gpu
        for device in GPU, HOST:
            found, _ = boxes(device, old, 512, packed)
            found.apply(device)
            self.assertEqual(found.digests(device).item(), digest)
        np.testing.assert_array_equal(old.download(), copy.array)
        np.testing.assert_array_equal(old.array, copy.array)

        if not cast:
            boxes(GPU, source, view.ctypes.data - source.array.ctypes.data, [view.strides])[
                0
            ].clear(GPU)
            view[...] = 0
            np.testing.assert_array_equal(source.download(), source.array)

    def test_every_kind_of_load_and_layout_equals_the_cpus(self):
        kinds = [("f4", "bfloat16"), ("f4", "float16"), ("f2", "bfloat16"), ("f8", "float16")]
        for dtype, cast in [*kinds, ("f2", None), ("u1", None), ("i8", None)]:
            for key in np.s_[:], np.s_[:, 3:, 8:512], np.s_[1:, :, 1:500], np.s_[:, :, ::3]:
                with self.subTest(dtype=dtype, cast=cast, key=key):
                    self.check(dtype, cast, key)

    def test_a_delta_that_does_not_fit_stays_in_its_room(self):
        source, copy = (Mirrored(np.full(200_000, value, np.uint16)) for value in (9, 0))
        delta = Mirrored(np.zeros(100_000, np.uint8))
        boxes = Boxes.of_bytes(source.address, 0, source.array.nbytes)
        boxes.rows["delta"], boxes.rows["delta_length"] = delta.address, 50_000
        self.assertGreater(boxes.update(GPU, copy.address)[1].item(), 50_000)
        np.testing.assert_array_equal(copy.download(), source.array)
        self.assertFalse(delta.download()[50_000:].any())

    def test_noise_as_a_delta_changes_only_its_box(self):
        tensor = Mirrored(np.zeros((30, 1000), np.uint16))
        noise = self.random.integers(0, 1 << 16, 1 << 18, np.uint16)
        noise[:8] = [9, 0, 0xFFFF, 0xFFFF, 0xFFFF, 3, 20, 0]
        delta, layout = Mirrored(noise), np.array([[[29, 900]], [[2000, 2]], [[1800, 2]]])
        for device, address, at in (
            (GPU, tensor.address, delta.address),
            (HOST, tensor.array.ctypes.data, noise.ctypes.data),
        ):
            boxes = Boxes.of(address, 0, 2, *layout)
            boxes.rows["delta"], boxes.rows["delta_length"] = at, noise.nbytes
            boxes.apply(device)
        for found in tensor.download(), tensor.array:
            self.assertTrue(found.any())
            self.assertFalse(found[29:].any() or found[:, 900:].any())


class Pulls(Case):
    def run_steps(self, **options):
        """Two trainer ranks have rows, and two equal servers want columns. Gives their updates."""
        master = Mirrored(self.random.normal(size=(256, 2048)).astype(np.float32))
        on_host = self.random.normal(size=100).astype(np.float32)
        publishers = [
            weights.Publisher(
                self.agent(**options), {"w": (master[rows], rows), "b": on_host}, "float16"
            )
            for rows in (np.s_[:100], np.s_[100:])
        ]
        tickets = [publisher.ticket() for publisher in publishers]
        servers = []
        for _ in range(2):
            w, b = Mirrored(np.ones((256, 1024), np.float16)), Mirrored(np.ones(100, np.float16))
            wanted = {"w": (w[:], np.s_[:, 1024:]), "b": b[:]}
            servers.append((w, b, weights.Subscriber(self.agent(**options), tickets, wanted)))
        for version in 1, 2, 3:
            for array in master.array, on_host:
                self.step(array, 0.01)
            master.upload()
            self.assertEqual([publisher.publish() for publisher in publishers], [version] * 2)
            updates = [subscriber.pull(TIMEOUT) for _, _, subscriber in servers]
            for w, b, _ in servers:
                np.testing.assert_array_equal(
                    bits(w.download()), bits(master.array[:, 1024:].astype("f2"))
                )
                np.testing.assert_array_equal(bits(b.download()), bits(on_host.astype("f2")))
        return updates

    def test_over_tcp_only_changes_move_and_are_relayed(self):
        first, second = self.run_steps(engine="tcp")
        self.assertEqual([first.dense_bytes, second.dense_bytes], [0, 0])
        self.assertEqual(second.relayed_bytes, first.received_bytes)

    def test_within_a_gpu_whole_tensors_move(self):
        self.assertEqual(self.run_steps()[0].dense_bytes, 256 * 1024 * 2)


if __name__ == "__main__":
    unittest.main()
