"""Layouts against PyTorch and vLLM themselves. The Python must have them, and Haulway."""

import itertools
import os
import subprocess
import sys
import time
import unittest
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import NixlConnectorWorker

from haulway import nixl, reshard
from haulway.vllm import layout as vllm_layout
from servers import services

os.environ.update(services.LOOPBACK)
LAYERS, PAGES, HEADS, TOKENS, VALUES = 3, 6, 4, 16, 8
ROW = VALUES * 4


def descriptors(caches, length):
    """As vLLM lists a cache: one block after the other, in the order of its memory."""
    starts = (np.arange(c.data_ptr(), c.data_ptr() + c.nbytes, length) for c in caches)
    return np.array([(start, length, 0) for start in np.concatenate(list(starts))], np.uint64)


class Decoder(NixlConnectorWorker):
    """vLLM's worker, with only what it needs to convert pages."""

    def __init__(self, layout, permute):
        self.nixl_wrapper = nixl.nixl_agent("decode")
        self.kv_cache_layout, self.enable_permute_local_kv = layout, permute
        self.transfer_topo = object()

    def register_kv_caches(self, caches):
        self.device_kv_caches = caches
        group = SimpleNamespace(layer_names=list(caches))
        self.kv_cache_config = SimpleNamespace(transfer_groups=[group])
        ranges = [(cache.data_ptr(), cache.nbytes, 0, "") for cache in caches.values()]
        self.nixl_wrapper.register_memory(ranges, "DRAM")

    def shutdown(self):
        pass


class Conversions(unittest.TestCase):
    def receive(self, layout, permute, ratio, splits, in_flight):
        """Reads one request from `splits` prefill ranks, and returns the decoder's caches."""
        torch.manual_seed(0)
        theirs = list(torch.randn(LAYERS, PAGES * ratio, HEADS, TOKENS // ratio, VALUES))
        memory = torch.full((LAYERS, PAGES, HEADS * TOKENS * VALUES), 7.0)
        if layout == "LBHNC":
            mine = memory.view(LAYERS, PAGES, HEADS, TOKENS, VALUES)
        else:
            mine = memory.view(LAYERS, PAGES, TOKENS, HEADS, VALUES).transpose(2, 3)
        worker, prefill = Decoder(layout, permute), nixl.nixl_agent("prefill")
        if in_flight:
            geometry = vllm_layout.geometry_of(list(mine), [HEADS * TOKENS * ROW])
            rearrangement = vllm_layout.rearrangement(geometry, ratio, permute)
            worker.nixl_wrapper.rearranger = lambda _: rearrangement
        worker.register_kv_caches({str(layer): cache for layer, cache in enumerate(mine)})
        prefill.register_memory([(c.data_ptr(), c.nbytes, 0, "") for c in theirs], "DRAM")
        agent = worker.nixl_wrapper
        name = agent.add_remote_agent(prefill.get_agent_metadata())

        blocks, covered = [4, 1, 2], 2 * ratio + 1
        local = [block * ratio + part for block in blocks for part in range(ratio)][:covered]
        remote = np.random.default_rng(0).permutation(PAGES * ratio)[:covered]
        rows = np.arange(LAYERS)[:, None] * PAGES * ratio
        length = HEADS // splits * TOKENS // ratio * ROW
        for split in range(splits):
            near, far = (
                agent.prep_xfer_dlist(
                    who, descriptors(caches, length)[split::splits].copy(), "DRAM"
                )
                for who, caches in (("NIXL_INIT_AGENT", mine), (name, theirs))
            )
            indices = (rows + local).ravel(), (rows + remote).ravel()
            request = agent.make_prepped_xfer("READ", near, indices[0], far, indices[1])
            state, deadline = agent.transfer(request), time.monotonic() + 30
            while state == "PROC" and time.monotonic() < deadline:
                state = agent.check_xfer_state(request)
            self.assertEqual(state, "DONE")
        if in_flight:
            self.assertTrue(mine[1, 4, :, : TOKENS // ratio].equal(theirs[1][remote[0]]))
        worker.post_process_device_kv_on_receive(ratio, [(0, blocks, covered)], not in_flight)
        return mine

    def test_reads_in_flight_equal_vllms_copy(self):
        for layout, permute, ratio, splits in (
            ("LBHNC", False, 4, 1),
            ("LBNHC", True, 1, 1),
            ("LBNHC", True, 2, 1),
            ("LBNHC", True, 1, 2),
        ):
            with self.subTest(layout=layout, ratio=ratio, splits=splits):
                stock, ours = (self.receive(layout, permute, ratio, splits, f) for f in (0, 1))
                self.assertTrue(ours.equal(stock))


class DTensors(unittest.TestCase):
    def test_slices_are_the_local_tensors(self):
        whole = torch.arange(7 * 10).reshape(7, 10)
        for rank in range(6):
            torch.distributed.init_process_group("fake", rank=rank, world_size=6, store=FakeStore())
            try:
                mesh = init_device_mesh("cpu", (2, 3))
                for placements in itertools.product([Shard(0), Shard(1), Replicate()], repeat=2):
                    tensor = distribute_tensor(whole, mesh, placements, src_data_rank=None)
                    self.assertTrue(whole[reshard.slices_of(tensor)].equal(tensor.to_local()))
            finally:
                torch.distributed.destroy_process_group()


class Examples(unittest.TestCase):
    def test_they_check_their_results(self):
        for name in "reshape_kv.py", "reshard_weights.py":
            program = Path(__file__).parents[2] / "examples" / name
            subprocess.run([sys.executable, program], check=True, timeout=400)
