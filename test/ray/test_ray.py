"""Ray's direct transport "nixl" between real actors.

Run it under test/support/offline, with HAULWAY_REPLACE_NIXL=1.
"""

import os
import re
import sys
import tempfile
import unittest

import ray
import torch


def tensors(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.rand(size, generator=generator) for size in (1, 1000, 1 << 20)]


@ray.remote(num_cpus=0, enable_tensor_transport=True)
class Worker:
    @ray.method(tensor_transport="nixl")
    def make(self, seed):
        return tensors(seed)

    def put(self, seed):
        return [ray.put(tensors(seed), _tensor_transport="nixl")]

    def check(self, received, seed):
        return all(map(torch.equal, received, tensors(seed))) and len(received) == 3

    def fetch(self, references, seed):
        return self.check(ray.get(references[0]), seed)

    def bytes_moved(self):
        from ray.experimental.rdt.util import get_tensor_transport_manager

        agent = get_tensor_transport_manager("NIXL").get_nixl_agent().haulway
        counts = re.findall(r"^haulway_engine_bytes_total\S* (\d+)$", agent.metrics_text(), re.M)
        return sum(map(int, counts))


class DirectTransport(unittest.TestCase):
    def test_tensors_pass_between_actors(self):
        if not os.environ.get("HAUL_TEST_OFFLINE"):
            raise RuntimeError("Ray dials a public address: run this under test/support/offline")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        ray.init(
            num_cpus=1, include_dashboard=False, object_store_memory=1 << 27, _temp_dir=folder.name
        )
        self.addCleanup(ray.shutdown)
        sender, receiver, rounds = Worker.remote(), Worker.remote(), 10
        # Between rounds the sender frees its tensors, and new ones take their addresses.
        for seed in range(rounds):
            passed = receiver.check.remote(sender.make.remote(seed), seed)
            fetched = receiver.fetch.remote(sender.put.remote(100 + seed), 100 + seed)
            self.assertEqual(ray.get([passed, fetched], timeout=120), [True, True])
        size = sum(tensor.nbytes for tensor in tensors(0))
        self.assertEqual(ray.get(receiver.bytes_moved.remote(), timeout=120), 2 * rounds * size)
