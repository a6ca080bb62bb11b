"""Views select what NumPy selects, and a wrong one moves nothing."""

import array
import mmap
import random

import numpy as np

import haulway
from haulway import _layout, _pairing
from rig import Case, noise


def random_key(rng, shape, may_page):
    key = []
    for size in shape:
        kind = rng.choice(["all", "all", "slice", "integer", "pages"])
        if kind == "pages" and may_page:
            may_page = False
            pages = rng.sample(range(size), rng.randint(1, size))
            key.append(rng.choice([list, np.int32, np.int64, np.uint16])(pages))
        elif kind == "slice":
            key.append(slice(rng.randrange(size), rng.choice([None, size + 3]), rng.randint(1, 3)))
        else:
            key.append(rng.randrange(-size, size) if kind == "integer" else slice(None))
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    elif len(key) > 1 and rng.random() < 0.3:
        key[1:2] = [...]
    return tuple(key), may_page


def random_change(rng, view, mirror, may_page):
    """Makes one random change to both a view and the array that mirrors it."""
    kind = rng.choice(["index", "index", "transpose", "reshape"])
    if kind == "index":
        key, may_page = random_key(rng, mirror.shape, may_page)
        return view[key], np.asarray(mirror[key]), may_page
    if kind == "transpose" or not mirror.ndim:
        order = rng.sample(range(mirror.ndim), mirror.ndim)
        return view.transpose(order), mirror.transpose(order), may_page
    cut = rng.randrange(mirror.ndim)
    shape = (*mirror.shape[:cut], *rng.choice([(-1,), (1, -1)]), *mirror.shape[cut + 2 :])
    try:
        return view.reshape(shape), mirror.reshape(shape), may_page
    except haulway.InvalidError:
        return view, mirror, may_page


class Selection(Case):
    def setUp(self):
        self.pair()

    def test_random_views_against_numpy(self):
        shape = 3, 6, 4, 2, 5
        numbers = np.arange(1, 1 + np.prod(shape), dtype=np.int32).reshape(shape)
        layers = [layer.copy() for layer in numbers]
        landing = np.zeros(numbers.size + 2, np.int32)
        near, sources = self.a.register(landing), (self.share(numbers), self.share(layers))
        for seed in range(1500):
            rng = random.Random(seed)
            view, mirror, may_page = rng.choice(sources), numbers, True
            for _ in range(rng.randint(1, 4)):
                view, mirror, may_page = random_change(rng, view, mirror, may_page)
            self.assertEqual(view.shape, mirror.shape, seed)
            landing[:] = 0
            self.peer.read(near[1 : 1 + mirror.size].reshape(mirror.shape), view).wait()
            self.assertEqual(landing[1 : 1 + mirror.size].tolist(), mirror.ravel().tolist(), seed)
            self.assertEqual(np.count_nonzero(landing), mirror.size, seed)

    def test_pages_of_layers_both_ways(self):
        mine, theirs = [np.zeros((16, 2, 8), np.int32) for _ in range(4)], noise(4, 32, 2, 8)
        near, far = self.a.register(mine), self.share(theirs)
        self.assertEqual((near.shape, near.dtype, near.device), ((4, 16, 2, 8), "int32", "cpu"))
        self.assertEqual((far.shape, far.strides), (theirs.shape, theirs.strides))
        done = self.peer.read(near[:, [9, 1, 4]], far[:, np.array([30, 0, 7])]).wait()
        self.assertEqual((done.info.nbytes, done.info.segments), (4 * 3 * 64, 12))
        expected = np.zeros((4, 16, 2, 8), np.int32)
        expected[:, [9, 1, 4]] = theirs[:, [30, 0, 7]]
        self.assert_same(np.stack(mine), expected)
        self.peer.write(near[:, 3:6], far[:, [2, 1, 0]]).wait()
        self.assert_same(theirs[:, [2, 1, 0]], expected[:, 3:6])

    def test_page_numbers_on_different_axes(self):
        mine, theirs = np.zeros((5, 6, 3), np.int32), noise(5, 6, 3)
        near, far = self.a.register(list(mine)), self.share(theirs)
        self.peer.read(near[:2, [5, 0, 2]], far[[4, 1], :3]).wait()
        self.assert_same(mine[:2, [5, 0, 2]], theirs[[4, 1], :3])
        self.assertEqual(np.count_nonzero(mine), 18)

    def test_heads_of_transposed_pages(self):
        mine, theirs = noise(2, 4, 8, 6, 16), np.zeros((2, 5, 2, 8, 16), np.int32)
        near, far = self.a.register(mine), self.share(theirs)
        self.peer.write(near[:, [3, 0], :, 2:4], far.transpose((0, 1, 3, 2, 4))[:, [1, 4]]).wait()
        self.assert_same(theirs.transpose(0, 1, 3, 2, 4)[:, [1, 4]], mine[:, [3, 0], :, 2:4])

    def test_the_callers_array_of_pages_can_be_reused(self):
        mine, theirs, pages = np.zeros((4, 4), np.int32), noise(4, 4), np.array([2, 3])
        near, far = self.a.register(mine)[pages], self.share(theirs)[pages]
        pages[:] = 0
        self.peer.read(near, far).wait()
        self.assert_same(mine[2:], theirs[2:])

    def test_the_short_cut_for_contiguous_pages_finds_the_general_form(self):
        mine, theirs = np.zeros((3, 8, 2, 6), np.int32), noise(3, 9, 2, 6)
        near, far = self.a.register(list(mine)), self.share(list(theirs))
        for key, is_taken in (
            (np.s_[:], True),
            (np.s_[::2, ::2], True),
            (np.s_[1], True),
            (np.s_[1, :, 1], True),
            (np.s_[:, :, 1], False),
            (np.s_[:, :, :, :3], False),
            (np.s_[1, :, :, ::2], False),
        ):
            layouts, axis = (near[key]._layout, far[key]._layout), near[key]._layout.layer_axis + 1
            form = _pairing._form_of_a_cache(*layouts, axis)
            self.assertEqual(form is not None, is_taken, key)
            if form:
                places = [_layout.Place.of(layout, axis, bytes(8)) for layout in layouts]
                self.assertEqual(form[:2], _pairing.form_of(*places, 4, False)[:2], key)

    def test_long_arrays_of_pages_are_read_to_the_last_number(self):
        """They are taken in pieces, and on a large machine by several threads."""
        count = 200_003
        mine, theirs = np.zeros(count + 1, np.int32), noise(count + 1)
        near, far = self.a.register(mine), self.share(theirs)
        for dtype in np.int32, np.int64:
            pages = np.arange(1, count + 1, dtype=dtype)
            self.assertEqual(self.peer.prepare("read", near[pages], far[pages]).info.segments, 1)
            for at in 0, 16383, 16384, count - 1:
                bad = pages.copy()
                bad[at] = count + 1
                with self.assertRaisesRegex(haulway.RangeError, f"at position {at},"):
                    far[bad]
            pages[[8191, count - 1]] = count, 8192
            mine[:] = 0
            self.assertEqual(self.peer.read(near[pages], far[pages]).wait().info.segments, 4)
            self.assert_same(mine[1:], theirs[1:])

    def test_an_empty_view_still_notifies(self):
        near, far = self.a.register(noise(2, 4, 8)), self.share(noise(2, 4, 8))
        for key in (slice(None), []), slice(0, 0):
            self.assertEqual(self.peer.read(near[key], far[key], notify=b"x").wait().info.nbytes, 0)
            self.assertEqual(self.b.next_event(5).message, b"x")

    def test_buffers_and_dlpack(self):
        class Foreign:
            def __init__(self, data):
                self.__dlpack__ = data.__dlpack__

        theirs = noise(3, 8, dtype=np.float16)
        far = self.share(Foreign(theirs[:, ::2]))
        self.assertEqual((far.shape, far.strides, far.dtype), ((3, 4), (16, 4), "float16"))
        for buffer in bytearray(24), mmap.mmap(-1, 24), array.array("h", [0] * 12):
            self.peer.read(self.a.register(buffer).view(np.float16).reshape(3, 4), far).wait()
            self.assertEqual(bytes(buffer), theirs[:, ::2].tobytes())

    def test_shared_memory_is_copied_directly(self):
        theirs = haulway.empty((4, 1024), np.float32)
        mine = noise(4, 1024, dtype=np.float32)
        done = self.peer.write(self.a.register(mine), self.share(theirs)).wait()
        self.assertEqual(done.info.path, "local/map")
        self.assert_same(theirs, mine)

    def test_unnamed_memory_is_bytes(self):
        theirs, mine = noise(5), np.zeros(5, np.int32)
        self.share(noise(3))
        self.a.load(self.b.blob([self.b.register(theirs)]))
        named, unnamed = self.peer.regions()
        self.assertEqual((named.name, unnamed.name, unnamed.shape), ("tensor 1", None, (20,)))
        self.peer.read(self.a.register(mine), unnamed.view("int32")).wait()
        self.assert_same(mine, theirs)

    def test_names_are_any_text(self):
        for name in 'layer "0"/é', "x" * 255:
            self.b.register([noise(2), noise(2)], name)
            self.assertEqual(self.peer.lookup(name).shape, (2, 2))
        with self.assertRaisesRegex(haulway.InvalidError, "x" * 255):
            self.b.register(noise(2), "x" * 255)
        self.assertEqual(self.peer.lookup("x" * 255).shape, (2, 2))
        with self.assertRaisesRegex(haulway.NotFoundError, "missing"):
            self.peer.lookup("missing", timeout=0.01)


class Refusals(Case):
    def setUp(self):
        self.pair()
        self.mine, self.theirs = np.zeros((2, 8, 4), np.int32), noise(2, 8, 4)
        self.near, self.far = self.a.register(self.mine), self.share(self.theirs)

    def tearDown(self):
        self.assertFalse(self.mine.any())
        self.assert_same(self.theirs, noise(2, 8, 4))

    def test_bad_indices(self):
        for key, kind, words in (
            (np.s_[:, [1, 8]], haulway.RangeError, "page number 8, at position 1"),
            (np.s_[:, np.int32([-1])], haulway.RangeError, "page number -1"),
            (np.s_[0, np.int64([1 << 32])], haulway.RangeError, "4294967296"),
            (np.s_[[2]], haulway.RangeError, "axis 0"),
            (np.s_[:, [1 << 70]], haulway.InvalidError, "integers"),
            (np.s_[:, [0.5]], haulway.InvalidError, "float64"),
            (np.s_[:, np.ones(8, bool)], haulway.InvalidError, "bool"),
            (np.s_[:, [[0]]], haulway.InvalidError, "one dimension"),
            (np.s_[[0], [0]], haulway.InvalidError, "at most one array"),
            (np.s_[2], haulway.RangeError, "index 2"),
            (np.s_[0, 0, 0, 0], haulway.RangeError, "4 indices"),
            (np.s_[::-1], haulway.InvalidError, "negative stride"),
            (np.s_[1.0], haulway.InvalidError, "1.0"),
        ):
            with self.subTest(key), self.assertRaisesRegex(kind, words):
                self.far[key]

    def test_bad_changes(self):
        for change, words in (
            (lambda: self.far.transpose(0, 0, 1), "no order"),
            (lambda: self.far.reshape(5, -1), "64 elements"),
            (lambda: self.far[:, [1, 0]].reshape(2, 8), "without a copy"),
            (lambda: self.far.T.reshape(-1), "without a copy"),
            (lambda: self.far.T.view("int8"), "contiguous"),
            (lambda: self.far.view("quaternion"), "no dtype"),
        ):
            with self.subTest(words), self.assertRaisesRegex(haulway.InvalidError, words):
                change()

    def test_views_that_do_not_pair(self):
        stranger = self.agent()
        stranger.register(noise(2, 8, 4), "kv")
        for near, far, words in (
            (self.near[:, [0, 1]], self.far[:, [0]], r"\(2, 2, 4\) here and \(2, 1, 4\)"),
            (self.near[:, [0], :2], self.far[:, [0]], r"\(2, 1, 2\) here"),
            (self.near.reshape(2, 4, 8), self.far, "shape"),
            (self.near.view("float32")[:, [0]], self.far[:, [0]], "float32 here and int32"),
            (self.far, self.near, "own view comes first"),
            (self.near, self.near, "comes second"),
            (self.mine, self.far, "ndarray"),
            (self.owned, self.far, "registered with"),
            (self.near, self.a.load(stranger.blob()).lookup("kv"), "looked up at"),
        ):
            for move in self.peer.read, self.peer.write:
                with self.subTest(words), self.assertRaisesRegex(haulway.InvalidError, words):
                    move(near, far)

    def test_read_only_memory(self):
        constant = self.a.register(bytes(256)).view("int32").reshape(2, 8, 4)
        with self.assertRaisesRegex(haulway.DeniedError, "read-only"):
            self.peer.read(constant, self.far)
        with self.assertRaisesRegex(haulway.DeniedError, "read-only"):
            self.peer.write(self.near, self.share(noise(2, 8, 4), read_only=True))

    def test_what_cannot_be_registered(self):
        for memory, words in (
            ("text", "str"),
            ([], "empty"),
            (np.array([None]), "object"),
            (noise(4)[::-1], "is negative"),
            ([noise(4), noise(5)], r"layer 1 has the shape \(5,\)"),
            ([noise(4), noise(4, dtype=np.float32)], "layer 1 has the dtype float32"),
        ):
            with self.subTest(words), self.assertRaisesRegex(haulway.InvalidError, words):
                self.a.register(memory)

    def test_options_as_python_has_them(self):
        agent = self.agent(timeout=1.5, progress_thread=False, engine=["local"], spin=None)
        values = {fact.item: fact.value for fact in agent.describe() if fact.key == "value"}
        self.assertEqual((values["progress_thread"], values["engine"]), ("off", "local"))
        self.assertRegex(values["timeout"], "^1.?50*m?s$")
        for options, words in ({"enigne": "x"}, "enigne"), ({"key": "a\0b"}, "zero byte"):
            with self.assertRaisesRegex(haulway.InvalidError, words):
                haulway.Agent(**options)
