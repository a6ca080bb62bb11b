"""A plan reads exactly what a rank wants, from the senders that hold it."""

from dataclasses import dataclass

import numpy as np

import haulway
from haulway import reshard
from rig import TIMEOUT, Case, noise


@dataclass
class Shard:
    dim: int


@dataclass
class _StridedShard:
    dim: int
    split_factor: int


class Replicate:
    pass


class Partial:
    pass


class Plans(Case):
    def setUp(self):
        self.rank = self.agent("rank")
        self.shards = []

    def senders(self, tensors, *slices):
        """One sender for each of the slices, which holds that of every tensor."""
        held = {}
        for each in slices:
            sender = self.agent()
            for name, tensor in tensors.items():
                self.shards.append(tensor[each].copy())
                if self.shards[-1].size:
                    sender.register(self.shards[-1], name)
            held[self.rank.load(sender.blob())] = dict.fromkeys(tensors, each)
        return held

    def plan(self, tensors, slices, held):
        self.mine = {name: np.zeros_like(tensor[slices]) for name, tensor in tensors.items()}
        wanted = {name: (self.rank.register(mine), slices) for name, mine in self.mine.items()}
        return reshard.Plan(wanted, held)

    def test_rows_to_columns_every_step(self):
        tensors = {"a": noise(10, 12), "b": noise(10, 12, seed=2), "c": noise(9, 16, 3, seed=3)}
        held = self.senders(tensors, np.s_[:3], np.s_[3:8, :], np.s_[8:], np.s_[8:8])
        with self.plan(tensors, np.s_[:, 4:9], held) as plan:
            self.assertEqual(plan.nbytes, sum(mine.nbytes for mine in self.mine.values()))
            for step in range(3):
                plan.run(timeout=30)
                for name, tensor in tensors.items():
                    self.assert_same(self.mine[name], tensor[:, 4:9] + step)
                for shard in self.shards:
                    shard += 1

    def test_only_those_who_hold_a_part_are_asked(self):
        tensors = {"w": noise(8, 8)}
        held = self.senders(tensors, np.s_[:4, :4], np.s_[:4, 4:], np.s_[4:], np.s_[3:6, 5:7])
        plan = self.plan(tensors, np.s_[2:6, 5:], held)
        plan.run()
        self.assert_same(self.mine["w"], tensors["w"][2:6, 5:])
        self.assertEqual((plan.nbytes, next(iter(plan.bytes_from.values()))), (4 * 3 * 4, 0))

    def test_replicas_share_the_reads(self):
        for tensors in {"large": noise(1024, 512)}, {str(i): noise(4, 4) for i in range(8)}:
            plan = self.plan(tensors, np.s_[:], self.senders(tensors, *[np.s_[:]] * 4))
            plan.run()
            self.assertEqual(list(plan.bytes_from.values()), [plan.nbytes // 4] * 4)
            for name, tensor in tensors.items():
                self.assert_same(self.mine[name], tensor)

    def test_bad_plans_name_the_tensor(self):
        tensors = {"w": noise(8, 8)}
        ((peer, _),) = self.senders(tensors, np.s_[:4]).items()
        for wanted, theirs, error, words in (
            (np.s_[2:6], np.s_[:4], haulway.NotFoundError, r"holds \[4:6, 0:8\] of 'w'"),
            (np.s_[:4], np.s_[:5], haulway.InvalidError, r"'w' of .* does not fit .*\(4, 8\)"),
            (np.s_[:4:2], np.s_[:4], haulway.InvalidError, "'w': .* without a step"),
            (np.s_[:-4], np.s_[:4], haulway.InvalidError, "'w': .* from the end"),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                self.plan(tensors, wanted, {peer: {"w": theirs}})
        with self.assertRaisesRegex(haulway.InvalidError, "of int32, and this rank's .* float32"):
            self.plan({"w": np.zeros((4, 8), np.float32)}, np.s_[:], {peer: {"w": np.s_[:4]}})

    def test_a_slice_to_the_end_must_reach_the_end(self):
        held = self.senders({"w": noise(8, 8)}, np.s_[:4], np.s_[4:])
        with self.assertRaisesRegex(haulway.InvalidError, r"'w' of .*, 8\) .* is \(8, 6\)"):
            self.plan({"w": noise(8, 6)}, np.s_[:], held)

    def test_layers_pages_and_strides(self):
        whole, sender = noise(4, 6, 5), self.agent()
        sender.register(list(whole), "layers")
        sender.register(whole.transpose(2, 1, 0).copy().transpose(2, 1, 0), "turned")
        layers = [np.zeros((2, 5), np.int32) for _ in range(4)]
        pool, single = np.zeros((9, 6, 5), np.int32), np.zeros((), np.int32)
        sender.register(np.array(7, np.int32), "single")
        wanted = {
            "layers": (self.rank.register(layers), np.s_[:, 3:5]),
            "turned": (self.rank.register(pool)[[7, 2]], np.s_[1:3]),
            "single": (self.rank.register(single), ()),
        }
        reshard.Plan(wanted, {self.rank.load(sender.blob()): dict.fromkeys(wanted, ())}).run()
        self.assert_same(layers, whole[:, 3:5])
        self.assert_same(pool[[7, 2]], whole[1:3])
        self.assertEqual(single, 7)

    def test_leases_and_notifications(self):
        tensors = {"w": noise(8, 8)}
        senders, held = [self.agent() for _ in range(3)], {}
        for sender, rows in zip(senders, (np.s_[:2], np.s_[2:4], np.s_[4:]), strict=True):
            sender.register(tensors["w"][rows], "w")
            held[self.rank.load(sender.blob())] = {"w": rows}
        plan = self.plan(tensors, np.s_[:4], held)
        leases = [sender.lease(None, "step 1") for sender in senders]
        plan.run(lease="step 1", notify=b"first")
        self.assert_same(self.mine["w"], tensors["w"][:4])
        leases[1].revoke()
        with self.assertRaises(haulway.RevokedError):
            plan.run(lease="step 1", notify=b"failed")
        own = {peer: each.lease(None).id for peer, each in zip(held, senders, strict=True)}
        plan.run(lease=own, notify=b"second")
        for sender in senders:
            messages = [sender.next_event(TIMEOUT).message for _ in range(2)]
            self.assertEqual(messages, [b"first", b"second"])
        with self.assertRaisesRegex(haulway.InvalidError, "has none for"):
            plan.run(lease={})

    def test_a_sender_that_has_left_fails_the_run(self):
        tensors, sender = {"w": noise(8, 8)}, self.agent("leaves")
        held = self.senders(tensors, np.s_[:4])
        sender.register(tensors["w"][4:], "w")
        held[self.rank.load(sender.blob())] = {"w": np.s_[4:]}
        plan = self.plan(tensors, np.s_[:], held)
        plan.run()
        sender.close()
        with self.assertRaises((haulway.PeerLostError, haulway.RevokedError)):
            plan.run()


class Placements(Case):
    def test_shards_are_chunks(self):
        got = [reshard.slices_for((5, 6), [4], [rank], [Shard(0)])[0] for rank in range(4)]
        self.assertEqual(got, [slice(0, 2), slice(2, 4), slice(4, 5), slice(5, 5)])
        nested = reshard.slices_for(
            (8, 6), (2, 3, 2), (1, 2, 0), [Shard(0), Replicate(), Shard(-2)]
        )
        self.assertEqual(nested, (slice(4, 6), slice(0, 6)))

    def test_fsdp_shards_what_tensor_parallelism_has_sharded(self):
        placements = _StridedShard(0, 2), Shard(0)
        for rows, expected in (8, [0, 2, 4, 6, 8]), (5, [0, 2, 3, 4, 5]), (2, [0, 1, 1, 2, 2]):
            ranks = (0, 0), (1, 0), (0, 1), (1, 1)
            got = [reshard.slices_for((rows, 4), (2, 2), rank, placements)[0] for rank in ranks]
            self.assertEqual(got, list(map(slice, expected, expected[1:])))

    def test_others_are_refused(self):
        for placement in Partial(), Shard(2):
            with self.assertRaisesRegex(haulway.InvalidError, "gives no slice"):
                reshard.slices_for((4, 4), [2], [0], [placement])
        with self.assertRaisesRegex(haulway.InvalidError, "several slices"):
            reshard.slices_for((8, 4), [2], [0], [_StridedShard(0, 2)])
