"""FSDP2's own shards, on four ranks, through haulway.weights and haulway.reshard.

The Python must have PyTorch and Haulway. Each rank is a trainer and a server.
"""

import copy
import os
import tempfile
import unittest

import numpy as np
import torch
import torch._dynamo  # which FSDP2 would import in each rank
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, init_device_mesh, parallel
from torch.distributed.tensor.placement_types import _StridedShard

import haulway
from haulway import reshard, weights

RANKS, TIMEOUT = 4, 120
os.environ.update(HAULWAY_BIND="127.0.0.1", UCX_NET_DEVICES="lo", GLOO_SOCKET_IFNAME="lo")


def new_model(seed=0):
    """The ranks get unequal rows of `q`, and some get none of `k` and `gate`."""
    torch.manual_seed(seed)
    sizes = {"q": (8, 6), "k": (8, 2), "out": (6, 8), "gate": (8, 1), "head": (8, 11)}
    model = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    model["embedding"] = nn.Embedding(11, 8)
    model["head"].weight = model["embedding"].weight
    return nn.Sequential(model)


def sharded(model, over_tensor_parallelism):
    model = copy.deepcopy(model)
    if not over_tensor_parallelism:
        return fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    styles = {name: parallel.ColwiseParallel() for name in ("q", "k")}
    parallel.parallelize_module(model[0], mesh["tp"], styles | {"out": parallel.RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])
    assert isinstance(model[0].q.weight.placements[0], _StridedShard)
    return model


def gathered(value):
    values = [None] * RANKS
    distributed.all_gather_object(values, value)
    return values


def assert_pulls(agent, tensors, wanted, step, check):
    """`step` changes the trainer's weights, and `check` looks at what was pulled."""
    with (
        weights.Publisher(agent, tensors, "bfloat16") as publisher,
        haulway.Agent() as server,
        weights.Subscriber(server, gathered(publisher.ticket()), wanted) as subscriber,
    ):
        for version in 1, 2:
            step()
            assert publisher.publish() == subscriber.pull(TIMEOUT).version == version
            check()
            distributed.barrier()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0)


def changing(*models):
    def step():
        for model in models:
            for parameter in model.parameters():
                parameter.data.mul_(1.01)

    return step


def from_one_sharding_to_the_other(agent, rank):
    for over_tensor_parallelism in False, True:
        whole = new_model()
        trainer = sharded(whole, over_tensor_parallelism)
        server = sharded(new_model(1).bfloat16(), not over_tensor_parallelism)

        def check(whole=whole, server=server, kind=not over_tensor_parallelism):
            expected = sharded(whole, kind).state_dict()
            for name, tensor in server.state_dict().items():
                assert_same(tensor.to_local(), expected[name].to_local())

        tensors, step = trainer.state_dict(), changing(whole, trainer)
        assert_pulls(agent, tensors, server.state_dict(), step, check)


def fused_at_the_server(agent, rank):
    whole, half = new_model(), rank % 2
    trainer, fused = sharded(whole, True), torch.zeros(4, 8, dtype=torch.bfloat16)
    q, k = np.s_[3 * half : 3 * half + 3], np.s_[half : half + 1]
    wanted = {"0.q.weight": (fused[:3], q), "0.k.weight": (fused[3:], k)}

    def check():
        assert_same(fused, torch.cat([whole[0].q.weight[q], whole[0].k.weight[k]]).detach())

    assert_pulls(agent, trainer.state_dict(), wanted, changing(whole, trainer), check)


def fused_at_the_trainer(agent, rank):
    """Each rank has a quarter of the gate, and after it the same quarter of the up projection."""
    whole, mesh = torch.arange(16.0 * 4).reshape(2, 8, 4), init_device_mesh("cpu", (RANKS,))
    local = whole[:, 2 * rank : 2 * rank + 2].reshape(4, 4)
    fused = DTensor.from_local(local, mesh, [_StridedShard(0, split_factor=2)])
    gate, up = (torch.zeros(8, 1, dtype=torch.bfloat16) for _ in range(2))
    column = np.s_[rank : rank + 1]
    wanted = {"gate_up": [(gate, np.s_[:8, column]), (up, np.s_[8:, column])]}

    def step():
        whole.add_(1)
        fused.to_local().add_(1)

    def check():
        assert_same(torch.stack([gate, up]), whole[:, :, column])

    assert_pulls(agent, {"gate_up": fused}, wanted, step, check)


def fused_while_publishing(agent, rank):
    whole = new_model()
    trainer, fused = sharded(whole, True), torch.zeros(8, 8, dtype=torch.bfloat16)
    tensors = {"qk": [(trainer[0].q.weight, np.s_[:6]), (trainer[0].k.weight, np.s_[6:])]}

    def check():
        assert_same(fused, torch.cat([whole[0].q.weight, whole[0].k.weight]).detach())

    assert_pulls(agent, tensors, {"qk": fused}, changing(whole, trainer), check)


def resharded_by_a_plan(agent, rank):
    whole = new_model()
    tensors = sharded(whole, True).state_dict()
    for name, tensor in tensors.items():
        agent.register(tensor, name)
    slices = {name: reshard.slices_of(tensor) for name, tensor in tensors.items()}
    with haulway.Agent() as server:
        held = {server.load(blob): its for blob, its in gathered((agent.blob(), slices))}
        parts = {
            name: reshard.slices_for(tensor.shape, [RANKS], [rank], [Shard(-1)])
            for name, tensor in tensors.items()
        }
        mine = {name: torch.zeros(tensors[name].shape)[parts[name]].clone() for name in parts}
        wanted = {name: (server.register(mine[name]), parts[name]) for name in parts}
        reshard.Plan(wanted, held, TIMEOUT).run(TIMEOUT)
    for name, tensor in whole.state_dict().items():
        assert_same(mine[name], tensor[parts[name]])
    distributed.barrier()


def run_rank(rank, folder, case):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=RANKS)
    with haulway.Agent(f"trainer {rank}") as agent:
        case(agent, rank)
    distributed.destroy_process_group()


class Ranks(unittest.TestCase):
    def run_ranks(self, case):
        """Forked, since an import of PyTorch takes longer than a case."""
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(
                run_rank, (folder, case), RANKS, start_method="fork"
            )

    def test_from_one_sharding_to_the_other(self):
        self.run_ranks(from_one_sharding_to_the_other)

    def test_fused_at_the_server(self):
        self.run_ranks(fused_at_the_server)

    def test_fused_at_the_trainer(self):
        self.run_ranks(fused_at_the_trainer)

    def test_fused_while_publishing(self):
        self.run_ranks(fused_while_publishing)

    def test_resharded_by_a_plan(self):
        self.run_ranks(resharded_by_a_plan)
