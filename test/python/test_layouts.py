"""Any two views of equal shape move as NumPy's assignment does, on every path."""

import random

import numpy as np
from numpy.lib.stride_tricks import as_strided

import haulway
from rig import Case, noise

NETWORK = {"notify": "tcp", "bind": "127.0.0.1"}
PATHS = {
    "local/map": {},
    "local/ring": {"staging": "always"},
    "tcp/staged": NETWORK | {"engine": "tcp"},
}


def random_side(rng, shape, dtype, register):
    """An array, its view, and what selects the shape from either: a slice of every axis of a
    larger array, with the axes in any order, and perhaps page numbers on one."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2]) for _ in shape]
    starts = [rng.choice([0, 0, 1]) for _ in shape]
    sizes = [start + step * size for start, step, size in zip(starts, steps, shape, strict=True)]
    key = [slice(start, None, step) for start, step in zip(starts, steps, strict=True)]
    if rng.random() < 0.6:
        axis = rng.randrange(len(shape))
        key[axis] = rng.sample(range(sizes[axis]), shape[axis])
    array = noise(*(sizes[axis] for axis in order), dtype=dtype, seed=rng.randrange(1 << 30))
    view = register(list(array) if array.ndim > 1 and rng.random() < 0.3 else array)
    back = np.argsort(order).tolist()
    return array.transpose(back), view.transpose(back), tuple(key)


class RandomViews(Case):
    def test_against_numpy(self):
        for path, options in PATHS.items():
            self.pair(**options)
            for seed in range(120):
                with self.subTest(path=path, seed=seed):
                    self.assertEqual(self.move_at_random(random.Random(seed)), path)

    def move_at_random(self, rng):
        shape = [rng.choice([1, 2, 3, 4, 7]) for _ in range(rng.randint(0, 3))]
        shape.append(rng.choice([1, 5, 64, 300]))
        dtype = rng.choice([np.uint8, np.float16, np.int32, np.int64])
        mine, near, here = random_side(rng, shape, dtype, self.a.register)
        theirs, far, there = random_side(rng, shape, dtype, self.share)
        expected = mine.copy(), theirs.copy()
        if rng.random() < 0.5:
            expected[0][here] = theirs[there]
            transfer = self.peer.read(near[here], far[there])
        else:
            expected[1][there] = mine[here]
            transfer = self.peer.write(near[here], far[there])
        transfer.wait()
        self.assert_same(mine, expected[0])
        self.assert_same(theirs, expected[1])
        return transfer.info.path


class Forms(Case):
    def setUp(self):
        self.pair()

    def test_several_pairs_in_one_transfer(self):
        theirs = [noise(6, 8, seed=1), noise(6, 8, seed=2), noise(4, 3, 5, seed=3), noise(9)]
        mine = [np.zeros_like(tensor[..., 1:3]) for tensor in theirs]
        far = [self.share(tensor)[..., 1:3] for tensor in theirs]
        self.peer.read([self.a.register(tensor) for tensor in mine], far, notify=b"all").wait()
        for got, tensor in zip(mine, theirs, strict=True):
            self.assert_same(got, tensor[..., 1:3])
        self.assertEqual(self.b.next_event(5).message, b"all")

    def test_a_bad_pair_is_named(self):
        mine = np.zeros((2, 4), np.int32)
        near, far = self.a.register(mine), self.share(noise(2, 4))
        with self.assertRaisesRegex(haulway.InvalidError, r"view 1: the shape is \(4,\)"):
            self.peer.read([near, near[0]], [far, far])
        with self.assertRaisesRegex(haulway.InvalidError, "2 local views and 1 remote"):
            self.peer.read([near, near], [far])
        self.assertFalse(mine.any())

    def test_a_source_may_repeat_itself(self):
        row, mine = noise(8), np.zeros((5, 8), np.int32)
        near, far = self.a.register(mine), self.share(np.broadcast_to(row, (5, 8)))
        for key in slice(None), [4, 0]:
            mine[:] = 0
            self.peer.read(near[key], far[key]).wait()
            self.assert_same(mine[key], np.broadcast_to(row, mine[key].shape))

    def test_a_destination_may_not(self):
        memory, far = np.zeros(64, np.int32), self.share(noise(4, 8))
        for strides in (0, 4), (16, 4), (32, 8):
            near = self.a.register(as_strided(memory, (4, 8), strides))
            for key in slice(None), [3, 0]:
                with self.assertRaisesRegex(haulway.InvalidError, "overlaps itself: axis 0"):
                    self.peer.read(near[key], far[key])
            self.peer.write(near, self.share(noise(4, 8))).wait()
        self.assertFalse(memory.any())

    def test_six_axes_move_and_seven_are_refused(self):
        mine, theirs = np.zeros((2,) * 7, np.int32), noise(*(2,) * 7)
        near, far = self.a.register(mine), self.share(theirs)
        with self.assertRaisesRegex(haulway.LimitError, "7 axes remain"):
            self.peer.read(near, far.T)
        self.assertFalse(mine.any())
        self.peer.read(near[0], far[1].T).wait()
        self.assert_same(mine[0], theirs[1].T)

    def test_a_newer_region_over_some_rows_revokes_blocks_but_no_view(self):
        mine, theirs = np.zeros((4, 8), np.int32), noise(8, 4)
        near, far = self.a.register(mine), self.share(theirs)
        newer = self.a.register(mine[2])
        transfer = self.peer.read(near, far.T).wait()
        self.assert_same(mine, theirs.T)
        blocks = self.peer.prepare_blocks("read", [(newer.address, far.address, 4)])
        newer.close()
        transfer.post().wait()
        with self.assertRaises(haulway.RevokedError):
            blocks.post().wait()
