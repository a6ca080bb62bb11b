"""The kinds of memory that register() takes, and what a peer sees of them."""

import numpy as np

import haulway
from haulway import reshard
from rig import Case, noise, until


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


class Kinds(Case):
    def setUp(self):
        self.pair()

    def test_empty_and_0d(self):
        for shape in (), (0,), (3, 0, 2):
            for as_list in False, True:
                mine, theirs = np.zeros(shape, np.int32), np.full(shape, 7, np.int32)
                near = self.a.register([mine] if as_list else mine)
                far = self.share([theirs] if as_list else theirs)
                self.assertEqual((far.shape, far.dtype), ((1,) * as_list + shape, "int32"))
                self.peer.read(near, far, notify=b"done").wait()
                self.assertEqual(self.b.next_event(5).message, b"done")
                self.assert_same(mine, theirs)
                self.owned.close()
                self.assertRaises(haulway.NotFoundError, self.peer.lookup, far.name, 0)

    def test_empty_shards_take_part_in_a_plan(self):
        whole, other = noise(5, 4), self.agent()
        other.register(whole[:0], self.share(whole).name)
        name = self.owned.name
        held = {self.peer: {name: np.s_[:]}, self.a.load(other.blob()): {name: np.s_[2:]}}
        for rows in np.s_[1:4], np.s_[5:5]:
            mine = np.zeros_like(whole[rows])
            reshard.Plan({name: (self.a.register(mine), rows)}, held).run(5)
            self.assert_same(mine, whole[rows])

    def test_a_read_only_dlpack_producer(self):
        if np.lib.NumpyVersion(np.__version__) < "2.1.0":
            self.skipTest("this NumPy exports no read-only memory")
        theirs, mine = noise(4, 6)[:, ::2], np.zeros((4, 3), np.int32)
        theirs.flags.writeable = False
        near, far = self.a.register(Producer(mine)), self.share(Producer(theirs))
        self.assertEqual((near.read_only, far.read_only), (False, True))
        self.peer.read(near, far).wait()
        self.assert_same(mine, theirs)
        self.assertRaises(haulway.DeniedError, self.peer.write, near, far)

    def test_regions_give_no_bytes_between_a_slices_elements(self):
        cache = noise(4, 2, 8)
        self.b.register(cache[:, 0])
        self.b.register(cache.T)
        self.share([cache[:2, 1], cache[2:, 1]])
        regions = self.a.load(self.b.blob()).regions()
        self.assertEqual([view.shape for view in regions], [(4, 8), (256,), (2, 8), (2, 8)])
        mine = np.zeros((4, 8), np.int32)
        self.peer.read(self.a.register(mine), regions[0]).wait()
        self.assert_same(mine, cache[:, 0])

    def test_a_selecting_blob_refuses_a_part_of_a_region(self):
        cache = noise(4, 2, 8)
        whole, keys = self.b.register(cache), self.b.register(cache[:, 0])
        for view in keys, whole[:2], whole[:, 1], whole[[0, 0, 0, 0]]:
            self.assertRaisesRegex(haulway.InvalidError, "beside its elements", self.b.blob, [view])
        (region,) = self.agent().load(self.b.blob([whole.T])).regions()
        self.assertEqual(region.nbytes, cache.nbytes)


class Teams(Case):
    def test_a_team_binds_its_spans_to_their_views(self):
        self.pair()
        memory = np.zeros(64, np.int64)
        far, own = self.share(memory), self.owned
        self.share(memory)
        near = self.a.register(noise(64))
        with self.a.team(near, {self.peer: [far[:8], far[8:]]}, host=True, queue_depth=64) as team:
            self.assertEqual(
                np.frombuffer(bytes(team.handle), np.uint32)[1:5].tolist(), [1, 1, 2, 64]
            )
            team.arm()
            self.owned.close()
            self.assertEqual(team.info(self.peer, 1)[::3], (False, None))
            own.close()
            self.assertIsInstance(until(lambda: team.info(self.peer).error), haulway.RevokedError)
            team.disarm()
        self.assertRaises(haulway.ClosedError, team.arm)
        with self.assertRaisesRegex(haulway.InvalidError, "contiguous"):
            self.a.team(near[::2], {self.peer: far}, host=True)
