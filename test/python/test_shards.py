"""Pieces know their place in the whole, and a match covers each wanted element exactly once."""

import unittest

import numpy as np

import haulway
from haulway import _shards
from rig import noise


def table(tensors):
    return _shards.Table.from_bytes(_shards.Table.of(_shards.pieces(tensors)).to_bytes())


def move(wanted, *held, seed=0):
    """Adds each part to its place, so that one that comes twice shows. Gives the parts."""
    overlaps = _shards.match(table(wanted), [table(each) for each in held], seed)
    mine, theirs = _shards.pieces(wanted), [_shards.pieces(each) for each in held]
    for row, sender, piece, shape, *starts in zip(*overlaps, strict=True):
        to, source = mine[row].tensor, theirs[sender][piece].tensor
        here, there = ((*map(slice, start, start + shape),)[: to.ndim] for start in starts)
        to[here] += source[there]
    return overlaps


class Matches(unittest.TestCase):
    def test_random_boxes_that_overlap(self):
        random = np.random.default_rng(0)
        for seed in range(150):
            whole = noise(*random.integers(1, 7, random.integers(0, 4)), seed=seed)
            wanted, *boxes = (
                tuple(slice(*sorted(random.integers(0, size + 1, 2))) for size in whole.shape)
                for _ in range(6)
            )
            mine = np.zeros_like(whole[(*wanted, ...)])
            held = [{"w": (whole[(*box, ...)], box)} for box in boxes]
            move({"w": (mine, wanted)}, *held, {"other": noise(2, 2, 2, 2), "w": whole}, seed=seed)
            np.testing.assert_array_equal(mine, whole[wanted])

    def test_fused_on_either_side(self):
        fused, mine = noise(12, 4), np.zeros((6, 4), np.int32)
        halves = [(mine[:4], np.s_[4:8]), (mine[4:], np.s_[10:])]
        apart = [(fused[:8].copy(), np.s_[:8]), (fused[8:].copy(), np.s_[8:])]
        move({"qk": halves}, {"qk": apart})
        np.testing.assert_array_equal(mine, fused[[4, 5, 6, 7, 10, 11]])

    def test_tied_weights_move_once(self):
        embedding = noise(4, 4)
        for held in {"embed": embedding}, {"embed": embedding, "head": embedding}:
            mine = np.zeros_like(embedding)
            overlaps = move({"head": mine, "embed": mine}, held)
            np.testing.assert_array_equal(mine, embedding)
            self.assertEqual(overlaps.held.tolist(), [0])

    def test_nothing_wanted(self):
        self.assertEqual(len(move({}, {"w": noise(2)}).wanted), 0)
        self.assertEqual(len(move({"w": (noise(0, 3), np.s_[2:2])}, {"w": noise(2, 3)}).wanted), 0)

    def test_errors_name_the_tensor(self):
        top, invalid, missing = (
            (noise(4, 6), np.s_[:4]),
            haulway.InvalidError,
            haulway.NotFoundError,
        )
        for wanted, held, error, words in (
            ({"a.w": top}, [{"a.w2": top}], missing, "named 'a.w'; the nearest name is 'a.w2'"),
            ({"a.w": top}, [{"m.a.w": top}], missing, "named 'a.w'. .* names start with 'm.'"),
            ({"v": noise(1), "w": top}, [], missing, "named 'v', or 1 more"),
            ({"w": noise(8, 6)}, [{"w": top}], missing, r"holds \[4:8, 0:6\] of 'w'"),
            ({"w": noise(3, 6)}, [{"w": top}], invalid, r"'w' of sender 0 is \[0:4, 0:6\] of"),
            ({"w": noise(6, 4)}, [{"w": noise(4, 6)}], invalid, r"\(4, 6\) .* rank's is \(6, 4\)"),
            ({"w": noise(4, 6, 1)}, [{"w": top}], invalid, r"this rank's is \(4, 6, 1\)"),
            ({"w": top}, [{"w": noise(8, 6)}, {"w": noise(9, 6)}], invalid, "sender 0's is"),
            ({"w": np.zeros((4, 6))}, [{"w": top}], invalid, "int32, and .* float64"),
            ({"w": (noise(4), np.s_[:3])}, [], invalid, "'w': the slice 0:3 does not fit"),
            ({"w": (noise(4), np.s_[:4.0])}, [], invalid, "'w': .* of integers"),
            ({"w": [noise(4)] * 3}, [], invalid, "'w': expected a tensor"),
            ({"w": None}, [], invalid, "'w': cannot reach"),
            ([noise(4)], [], invalid, "a mapping"),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                move(wanted, *held)

    def test_a_damaged_table_is_refused(self):
        with self.assertRaisesRegex(haulway.BlobError, "unreadable"):
            _shards.Table.from_bytes(table({"w": noise(2)}).to_bytes()[:-3])
