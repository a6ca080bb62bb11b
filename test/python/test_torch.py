"""PyTorch's tensors in host memory. test/gpu/torch_streams.py has those on a GPU."""

import importlib.util
import pickle
import unittest
from multiprocessing.reduction import ForkingPickler

import haulway
from rig import Case

if not importlib.util.find_spec("torch"):
    raise unittest.SkipTest("PyTorch is not installed")

import torch
import torch.multiprocessing
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

MOVES = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "a queue": ForkingPickler.dumps,
    "resize_": lambda tensor: tensor.resize_(1 << 20),
    "out=": lambda tensor: torch.ones(1 << 20, out=tensor.view(-1)[:0]),
    "FSDP2": lambda tensor: tensor.untyped_storage().resize_(0),
    "FSDP1": lambda tensor: tensor._typed_storage()._resize_(0),
    "a view's": lambda tensor: tensor[2:].untyped_storage().resize_(0),
}


class Tensors(Case):
    def setUp(self):
        self.pair()

    def test_a_registered_storage_cannot_move_until_its_last_view_is_closed(self):
        for name, move in MOVES.items():
            with self.subTest(name):
                tensor = torch.zeros(4096)
                address, far = tensor.data_ptr(), self.share(tensor)
                second = self.a.register_address(address, 8, keep=[tensor])
                self.peer.write(self.a.register(torch.ones(4096)), far).wait()
                self.assertTrue(pickle.loads(pickle.dumps(tensor)).all())
                for view in self.owned, second:
                    self.assertRaises(RuntimeError, move, tensor.detach())
                    self.assertEqual(tensor.data_ptr(), address)
                    view.close()
                move(tensor)
                self.assertNotEqual(tensor.untyped_storage().data_ptr(), address)

    def test_a_refused_resize_leaves_the_tensor_as_it_was(self):
        tensor = torch.arange(64.0).view(8, 8)
        self.a.register(tensor)
        for alias in tensor, tensor[2:, 1:], tensor.T:
            values = alias.clone()
            for resize, size in (alias.resize_, 1 << 20), (alias.resize_as_, torch.empty(999)):
                self.assertRaisesRegex(haulway.StateError, "close its view", resize, size)
                self.assertTrue(torch.equal(alias, values))
        self.assertEqual(tensor.resize_(4, 4).shape, (4, 4))
        self.assertEqual(torch.empty(1).resize_(99).shape, (99,))

    def test_a_forked_worker_sends_its_copy_of_a_registered_tensor(self):
        tensor = torch.arange(8.0).view(2, 4)
        self.a.register(tensor)
        loader = torch.utils.data.DataLoader(tensor, None, num_workers=1, timeout=60)
        self.assertTrue(torch.equal(torch.stack(list(loader)), tensor))
        self.assertRaises(haulway.StateError, tensor.share_memory_)

    def test_an_array_of_a_tensor_keeps_it_in_place_too(self):
        tensor = torch.zeros(64)
        with self.a.register(tensor.numpy()[8:]):
            self.assertRaisesRegex(haulway.StateError, "close its view", tensor.share_memory_)
        self.assertTrue(tensor.share_memory_().is_shared())

    def test_shared_memory_can_be_registered_and_sent(self):
        tensor = torch.ones(64).share_memory_()
        self.a.register(tensor)
        self.assertTrue(pickle.loads(ForkingPickler.dumps(tensor)).all())

    def test_the_agents_end_frees_the_storage(self):
        tensor = torch.zeros(64)
        haulway.Agent().register(tensor)
        self.assertEqual(tensor.untyped_storage().resize_(0).nbytes(), 0)
        self.assertRaisesRegex(haulway.InvalidError, "freed", self.a.register, tensor)

    def test_kinds_of_tensors(self):
        with torch.inference_mode():
            inference = torch.full((3,), 5.0)
        parameter = torch.nn.Parameter(torch.rand(2, 3))
        for tensor in torch.tensor(2.5), torch.zeros(0, 4), parameter, parameter.T, inference:
            mine = torch.zeros(tensor.shape)
            self.peer.read(self.a.register(mine), self.share(tensor)).wait()
            self.assertTrue(torch.equal(mine, tensor))
        for tensor in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
            self.assertRaises(haulway.InvalidError, self.a.register, tensor)

    def test_a_dtensor_stands_for_its_shard(self):
        torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
        self.addCleanup(torch.distributed.destroy_process_group)
        shard, mine = torch.rand(3, 4), torch.zeros(3, 4)
        whole = DTensor.from_local(shard, init_device_mesh("cpu", (2,)), [Shard(0)])
        self.peer.read(self.a.register(mine), self.share(torch.nn.Parameter(whole))).wait()
        self.assertTrue(torch.equal(mine, shard))

    def test_empty_gives_dtypes_that_numpy_lacks(self):
        for dtype in torch.bfloat16, "bfloat16", torch.float8_e4m3fn:
            theirs = haulway.empty((4, 8), dtype)
            mine = torch.rand(4, 8).to(theirs.dtype)
            transfer = self.peer.write(self.a.register(mine), self.share(theirs)).wait()
            self.assertTrue(torch.equal(theirs.float(), mine.float()))
            self.assertEqual(transfer.info.path, "local/map")
