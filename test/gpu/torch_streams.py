#!/usr/bin/env python3
"""PyTorch and CuPy code as people write it, with no synchronize(), between two processes."""

import multiprocessing
import sys
import unittest

try:
    import cupy
    import torch

    import haulway
except ImportError as error:
    print(f"skip: {error}")
    sys.exit(77)

LAYERS, PAGES, VALUES, TIMEOUT = 8, 64, 4096, 30
SHAPE = LAYERS, PAGES, VALUES
PUT = """
#include <haulway_device.cuh>
extern "C" __global__ void put(haul_device_team team, unsigned long long length, int *status)
{
    int outcome = haul_put_signal<HAUL_BLOCK>(team, 0, {0, 0}, {0, 0}, length, {1, 0}, 1);

    if (!threadIdx.x)
        *status = outcome;
}
"""


def busy():
    """Keeps the current stream at work for some 50 ms."""
    torch.cuda._sleep(100_000_000)


def filled(value):
    return torch.full(SHAPE, value, dtype=torch.bfloat16, device="cuda")


def serve(channel):
    """The other process. A notification asks it to report on, pull or fill a cache."""
    with haulway.Agent("other") as agent:
        cache = filled(0)
        kv, arrived = agent.register(cache, "kv"), agent.register(torch.zeros(1).long(), "arrived")
        channel.send(agent.blob())
        peer = agent.load(channel.recv())
        while (words := agent.next_event(10 * TIMEOUT).message.decode().split()) != ["stop"]:
            if words[0] == "pull":
                peer.read(kv, peer.lookup(words[1], TIMEOUT).view("bfloat16")).wait(TIMEOUT)
            elif words[0] == "fill":
                cache.fill_(int(words[1]))
            elif words[0] == "await":
                agent.wait_counter(arrived, 1, TIMEOUT)
            elif words[0] == "answer":
                peer.write(kv, peer.lookup("inbox"), signal=peer.lookup("counter")).wait(TIMEOUT)
            channel.send(cache.unique().tolist())


class Streams(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        context = multiprocessing.get_context("spawn")
        cls.channel, theirs = context.Pipe()
        cls.other = context.Process(target=serve, args=(theirs,), daemon=True)
        cls.other.start()
        cls.agent = haulway.Agent("ours")
        cls.peer = cls.agent.load(cls.channel.recv())
        cls.channel.send(cls.agent.blob())
        cls.far = cls.peer.lookup("kv")
        # A kernel's first launch waits for the GPU, which would hide a race and jam a held stream.
        busy()
        filled(0).fill_(1).zero_().add_(filled(1)).copy_(filled(2)).unique()
        cupy.ones(8, cupy.uint16).fill(0)

    @classmethod
    def tearDownClass(cls):
        cls.peer.notify("stop")
        cls.other.join(TIMEOUT)
        cls.agent.close()

    def register(self, memory, name=None):
        view = self.agent.register(memory, name)
        self.addCleanup(view.close)
        return view

    def ask(self, words="look", **keywords):
        """The values in the other's cache, after it has done that."""
        self.peer.notify(words, **keywords)
        self.assertTrue(self.channel.poll(TIMEOUT))
        return self.channel.recv()

    def test_a_kv_cache_moves_both_ways_on_any_stream(self):
        cache = [filled(0)[0].clone() for _ in range(LAYERS)]
        kv = self.register(cache)
        for value, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 2, 1):
            with torch.cuda.stream(stream):
                ours, theirs = torch.randperm(PAGES), torch.randperm(PAGES, device="cuda").cpu()
                busy()
                for layer in cache:
                    layer.fill_(value)
                self.peer.write(kv[:, ours], self.far[:, theirs]).wait()
                self.assertEqual(self.ask(), [value])
                busy()
                for layer in cache:
                    layer.zero_()
                self.peer.read(kv[:, ours], self.far[:, theirs]).wait()
                self.assertEqual(torch.stack(cache).unique().tolist(), [value])

    def test_after_false_starts_at_once(self):
        kv = self.register(cache := filled(1))
        self.peer.write(kv, self.far).wait()
        torch.cuda._sleep(1_000_000_000)
        cache.fill_(2)
        self.peer.write(kv, self.far, after=False).wait()
        self.assertFalse(torch.cuda.current_stream().query())

    def test_a_peer_pulls_what_was_just_made_or_announced(self):
        cache = filled(0)
        self.peer.notify("pull fresh")
        busy()
        self.register(cache.fill_(5), "fresh")
        self.assertEqual(self.channel.recv(), [5])
        busy()
        cache.fill_(6)
        self.assertEqual(self.ask("pull fresh"), [6])

    def test_pinned_memory_follows_its_copy(self):
        host, source = filled(0).cpu().pin_memory(), filled(7)
        near = self.register(host)
        busy()
        host.copy_(source, non_blocking=True)
        self.peer.write(near, self.far).wait()
        self.assertEqual(self.ask(), [7])

    def test_cupy_follows_its_own_current_stream(self):
        array, stream = cupy.zeros(SHAPE, cupy.uint16), cupy.cuda.Stream(non_blocking=True)
        near = self.register(array, "array").view("bfloat16")
        for bits, value in (0x3F80, 1), (0x4000, 2):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                busy()
            with stream:
                array.fill(bits)
                if value == 1:
                    self.peer.write(near, self.far).wait()
                self.assertEqual(self.ask("look" if value == 1 else "pull array"), [value])

    def test_a_capture_survives(self):
        kv, graph = self.register(cache := filled(3)), torch.cuda.CUDAGraph()
        transfer = self.peer.write(kv, self.far).wait()
        with torch.cuda.graph(graph):
            cache.add_(1)
            transfer.post().wait()
            self.assertEqual(self.ask(), [3])
            self.register(cache[0])
        graph.replay()
        transfer.post().wait()
        self.assertEqual(self.ask(), [4])

    def test_a_held_stream_asks_for_its_data_and_passes_the_result_on(self):
        inbox, outbox, total = filled(0), filled(0), filled(10)
        self.register(inbox, "inbox")
        counter = self.register(torch.zeros(1).long(), "counter")
        request, result = self.register(outbox), self.register(total)
        self.peer.write(request, self.far).wait()
        busy()
        outbox.fill_(8)
        self.agent.hold(torch.cuda.current_stream(), counter, 1, TIMEOUT)
        total.add_(inbox)
        onward = self.peer.write(result, self.far)
        self.peer.write(request, self.far).wait(TIMEOUT)
        self.assertFalse(onward.done())
        self.ask("answer")
        onward.wait(TIMEOUT)
        self.assertEqual(self.ask(), [18])

    def test_a_failed_hold_fails_the_next_call(self):
        counter = self.register(torch.zeros(1).long())
        self.agent.hold(torch.cuda.current_stream(), counter, 1, 0.05)
        torch.cuda.current_stream().synchronize()
        self.assertRaisesRegex(haulway.TimeoutError, "held CUDA stream", self.peer.notify, "look")

    def test_a_registered_storage_cannot_move(self):
        for move in lambda t: t.resize_(2 * t.numel()), lambda t: t.untyped_storage().resize_(0):
            with self.agent.register(cache := filled(9), "fixed"):
                self.assertRaises(RuntimeError, move, cache.detach())
                others = [filled(1) for _ in range(4)]
                self.assertEqual(self.ask("pull fixed"), [9], others)
            move(cache)

    def test_a_kernel_puts_through_a_team(self):
        options = f"-I{haulway.get_include()}", "-std=c++17"
        put = cupy.RawKernel(PUT, "put", options, backend="nvcc")
        put.compile()
        near, status = self.register(filled(11)), cupy.full(1, -1, cupy.int32)
        with self.agent.team(near, {self.peer: [self.far, self.peer.lookup("arrived")]}) as team:
            team.arm()
            put((1,), (256,), (team.handle, cupy.uint64(near.nbytes), status))
            self.assertEqual(self.ask("await"), [11])
            team.disarm()
            self.assertEqual((status.item(), team.info(self.peer).direct), (0, True))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("skip: PyTorch finds no GPU")
        sys.exit(77)
    unittest.main(verbosity=2)
