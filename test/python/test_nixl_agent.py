"""What is particular to haulway.nixl. test/nixl also runs its tests of transfers on it."""

import os
import pickle
import random
import time
from unittest import mock

import numpy as np

from haulway import nixl
from rig import Case, noise, until

LAYERS, PAGES, WORDS = 6, 48, 4
PAGE = WORDS * 4


class Side:
    """A cache in one allocation, registered whole or layer by layer."""

    def __init__(self, name, memory, by_layer, **config):
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(**config))
        self.memory = memory
        parts = memory.reshape(LAYERS, -1) if by_layer else [memory]
        self.agent.register_memory([(p.ctypes.data, p.nbytes, 0, "") for p in parts], "DRAM")

    def table(self, strided):
        rows = self.memory.reshape(LAYERS, -1) if strided else self.memory
        extra = (PAGE, PAGES) if strided else ()
        return np.array([(row.ctypes.data, PAGE, 0, *extra) for row in rows], np.uint64)


def indices(pages, layers=range(LAYERS)):
    return np.add.outer(np.array(layers) * PAGES, pages).ravel()


class Requests(Case):
    def open(self, by_layer=True, strided=False, **config):
        self.a = Side("a", np.zeros((LAYERS * PAGES, WORDS), np.int32), by_layer, **config)
        numbers = np.arange(1, 1 + LAYERS * PAGES * WORDS, dtype=np.int32)
        self.b = Side("b", numbers.reshape(-1, WORDS), by_layer)
        self.agent = self.a.agent
        self.assertEqual(self.agent.add_remote_agent(self.b.agent.get_agent_metadata()), b"b")
        self.near = self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", self.a.table(strided), "DRAM")
        self.far = self.agent.prep_xfer_dlist(b"b", self.b.table(strided), "DRAM")

    def read(self, mine, theirs):
        """Checks every byte, and gives the request."""
        self.a.memory[:] = 0
        request = self.agent.make_prepped_xfer("READ", self.near, mine, self.far, theirs)
        self.agent.transfer(request)
        until(lambda: self.agent.check_xfer_state(request) == "DONE")
        expected = np.zeros_like(self.a.memory)
        expected[mine] = self.b.memory[theirs]
        self.assert_same(self.a.memory, expected)
        return request

    def test_layers_times_pages_take_the_paged_form(self):
        rng = np.random.default_rng(1)
        for by_layer, strided, dtype in (
            (True, False, np.int32),
            (True, True, np.int64),
            (False, False, np.int64),
            (False, True, np.uint16),
        ):
            self.open(by_layer, strided)
            mine, theirs = (indices(rng.permutation(PAGES)[:40]).astype(dtype) for _ in "ab")
            # In one region, two layers can also pass for one with twice the pages.
            self.assertIn(self.read(mine, theirs).layers, [LAYERS] if by_layer else [LAYERS, 3])
            self.assertTrue(self.read(indices(range(PAGES)), indices(range(PAGES))).layers)

    def test_anything_else_moves_the_same_bytes(self):
        """One changed index must never be taken for part of the pattern."""
        for seed in range(400):
            rng = random.Random(seed)
            if seed % 100 == 0:
                self.open(by_layer=seed < 200, strided=seed % 200 == 0)
            layers, count = rng.randint(1, LAYERS), rng.randint(1, 24)
            mine, theirs = (
                indices(
                    rng.choice([rng.sample(range(PAGES), count), range(count)]),
                    rng.sample(range(LAYERS), layers),
                )
                for _ in "ab"
            )
            for _ in range(rng.randint(0, 2)):
                theirs[rng.randrange(len(theirs))] = rng.randrange(LAYERS * PAGES)
            with self.subTest(seed):
                self.read(mine.tolist(), theirs.astype(rng.choice([np.int32, np.int64])))
        self.assertEqual(self.read([], []).layers, 0)

    def test_a_request_large_enough_for_threads(self):
        layers, pages = 64, 8192
        agent, memory = nixl.nixl_agent("a"), np.zeros((2, layers * pages), np.uint32)
        memory[1] = np.arange(layers * pages)
        agent.register_memory([(memory.ctypes.data, memory.nbytes, 0, "")], "DRAM")
        near, far = (
            agent.prep_xfer_dlist(owner, np.array([[row.ctypes.data, 4, 0, 4, len(row)]]), "DRAM")
            for owner, row in zip(("", "a"), memory, strict=True)
        )
        order = np.random.default_rng(1).permutation(pages)
        mine = np.add.outer(np.arange(layers) * pages, order).ravel()
        for changed in None, pages + 1024, 2 * pages + 1023, 5 * pages + 7, len(mine) - 2:
            theirs = mine.copy()
            if changed:
                theirs[changed] = theirs[changed - 1]
            request = agent.make_prepped_xfer("READ", near, mine, far, theirs)
            self.assertEqual(request.layers == layers, changed is None)
            agent.transfer(request)
            until(lambda r=request: agent.check_xfer_state(r) == "DONE")
            self.assert_same(memory[0, mine], theirs)

    def test_bad_indices_are_named_and_move_nothing(self):
        self.open()
        good = indices([3, 1, 2])
        for bad, words in (
            (good + PAGES, f"remote index {LAYERS * PAGES + 3}, at position 15"),
            (good - 2, "remote index -1, at position 1"),
            (good + (1 << 32), "index 4294967299"),
            (good[1:], "18 local indices and 17"),
            (good / 1, "integers"),
        ):
            with self.subTest(words), self.assertRaisesRegex(nixl.nixlInvalidParamError, words):
                self.read(good, bad)
        halves = self.agent.prep_xfer_dlist("b", [(self.b.memory.ctypes.data, 8, 0)], "DRAM")
        with self.assertRaisesRegex(nixl.nixlInvalidParamError, "differ in length"):
            self.agent.make_prepped_xfer("READ", self.near, [0], halves, [0])
        with self.assertRaisesRegex(nixl.nixlInvalidParamError, "must be local"):
            self.agent.make_prepped_xfer("READ", self.far, [0], self.near, [0])
        self.agent.release_dlist_handle(self.far)
        with self.assertRaisesRegex(nixl.nixlInvalidParamError, "released"):
            self.read([0], [0])
        self.assertFalse(self.a.memory.any())

    def test_descriptors_outside_the_metadata(self):
        self.open()
        for strided, column in (False, 1), (True, 4):
            table = self.b.table(strided)
            table[-1, column] += 1
            with self.assertRaisesRegex(nixl.nixlNotFoundError, f"descriptor {len(table) - 1}"):
                self.agent.prep_xfer_dlist("b", table, "DRAM")
        with self.assertRaisesRegex(nixl.nixlNotFoundError, "VRAM"):
            self.agent.prep_xfer_dlist("b", self.b.table(False), "VRAM")

    def test_telemetry(self):
        self.open(capture_telemetry=True)
        report = self.agent.get_xfer_telemetry(self.read(indices([4, 1]), indices([0, 9])))
        self.assertEqual((report.descCount, report.totalBytes), (12, 12 * PAGE))
        self.assertTrue(0 < report.postDuration <= report.xferDuration)
        self.open()
        with self.assertRaises(nixl.nixlNoTelemetryError):
            self.agent.get_xfer_telemetry(self.read([0], [0]))

    def test_telemetry_times_the_transfer_and_not_the_wait_for_a_check(self):
        with mock.patch.dict(os.environ, HAULWAY_NOTIFY="tcp"):
            self.open(capture_telemetry=True)
        request = self.read([0], [0])
        began = time.monotonic()
        self.agent.transfer(request, b"placed")
        until(self.b.agent.get_new_notifs)
        time.sleep(0.3)
        until(lambda: self.agent.check_xfer_state(request) == "DONE")
        seconds = self.agent.get_xfer_telemetry(request).xferDuration / 1e6
        self.assertLess(seconds, time.monotonic() - began - 0.2)

    def test_the_environment_only_turns_telemetry_on(self):
        for word, asked in ("n", True), ("y", False):
            with mock.patch.dict(os.environ, NIXL_TELEMETRY_ENABLE=word):
                self.open(capture_telemetry=asked)
            self.assertEqual(self.agent.get_xfer_telemetry(self.read([0], [0])).totalBytes, PAGE)


class Agents(Case):
    def options(self, backend, parameters):
        agent = nixl.nixl_agent("a", nixl.nixl_agent_config(backends=[]))
        agent.create_backend(backend, parameters)
        return {fact.item: fact.value for fact in agent.haulway.describe() if fact.key == "value"}

    def test_parameters(self):
        self.assertIn(self.options("UCX", {"num_threads": "8"})["timeout"], ("60s", "1min"))
        self.assertEqual(self.options("UCX", {"device_list": "lo"})["devices"], "lo")
        self.assertEqual(self.options("HAULWAY", {"timeout": "5s"})["timeout"], "5s")
        with mock.patch.dict(os.environ, HAULWAY_TIMEOUT="7s"):
            self.assertEqual(self.options("HAULWAY", {"timeout": ""})["timeout"], "7s")
        with self.assertRaisesRegex(nixl.nixlBackendError, "enigne"):
            self.options("HAULWAY", {"enigne": "x"})

    def test_what_it_lacks_says_so(self):
        agent = nixl.nixl_agent("a")
        for call, kind, words in (
            (lambda: agent.create_backend("POSIX"), nixl.nixlNotFoundError, "package nixl"),
            (
                lambda: agent.register_memory([(0, 8, 3, "")], "FILE"),
                nixl.nixlNotSupportedError,
                "FILE",
            ),
            (
                lambda: agent.fetch_remote_metadata("b"),
                nixl.nixlNotSupportedError,
                "metadata server",
            ),
            (lambda: agent.add_remote_agent(b"nixlSerDes|"), nixl.nixlMismatchError, "both ends"),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                call()

    def test_a_failed_registration_leaves_nothing(self):
        agent, memory = nixl.nixl_agent("a"), noise(8)
        before = agent.get_agent_metadata()
        with self.assertRaisesRegex(nixl.nixlBackendError, "descriptor 1"):
            agent.register_memory([(memory.ctypes.data, 32, 0, ""), (0, 8, 0, "")], "DRAM")
        self.assertEqual(agent.get_agent_metadata(), before)

    def test_descriptor_lists(self):
        agent = nixl.nixl_agent("a")
        ranges = agent.get_reg_descs([(16, 8, 0, "")], "DRAM")
        self.assertEqual((ranges.descCount(), ranges.trim()[0]), (1, (16, 8, 0)))
        self.assertEqual(pickle.loads(agent.get_serialized_descs(ranges)), ranges)
        with self.assertLogs("haulway.nixl", "ERROR"):
            self.assertIsNone(agent.get_xfer_descs(ranges))

    def test_a_list_changes_as_one_of_python_does(self):
        rng, model, descs = random.Random(1), [(0, 0, 0)] * 2, nixl.nixlXferDList(nixl.DRAM_SEG, 2)
        for number in range(1, 500):
            row, at = (number, 8, 0), rng.randrange(len(model) or 1)
            if not model or rng.random() < 0.6:
                descs.addDesc(row)
                model.append(row)
            elif rng.random() < 0.5:
                descs[at] = model[at] = row
                self.assertEqual(descs.index(row), at)
            elif rng.random() < 0.95:
                descs.remDesc(at)
                del model[at]
            else:
                descs.clear()
                model.clear()
            self.assertEqual(list(descs), model)
            if number % 50 == 0:
                descs = pickle.loads(pickle.dumps(descs))
        self.assertRaises(nixl.nixlNotFoundError, descs.index, (1, 1, 1))
        self.assertRaises(IndexError, descs.remDesc, len(model))

    def test_appending_seldom_copies_the_list(self):
        descs, moves = nixl.nixlRegDList(nixl.DRAM_SEG), 0
        for number in range(5000):
            before = descs.table
            descs.addDesc((number, 8, 0, ""))
            moves += not np.may_share_memory(before, descs.table)
        self.assertLess(moves, 15)

    def test_the_bindings_move_bytes(self):
        agents = [nixl.nixlAgent(name, nixl.nixlAgentConfig()) for name in "ab"]
        memories, sides = (noise(8), np.zeros(8, np.int32)), []
        for agent, memory in zip(agents, memories, strict=True):
            ranges = nixl.nixlRegDList(nixl.DRAM_SEG, [(memory.ctypes.data, 32, 0, "")])
            backend = agent.createBackend("UCX", {})
            self.assertEqual(agent.registerMem(ranges, [backend]), nixl.NIXL_SUCCESS)
            sides.append(ranges.trim())
        a, b = agents
        name = a.loadRemoteMD(b.getLocalMD())
        near, far = a.prepXferDlist(sides[0], []), a.prepXferDlist(name, sides[1])
        request = a.makeXferReq(nixl.NIXL_WRITE, near, [0], far, [0], "sent")
        self.assertIn(a.postXferReq(request), (nixl.NIXL_SUCCESS, nixl.NIXL_IN_PROG))
        until(lambda: a.getXferStatus(request) == nixl.NIXL_SUCCESS)
        self.assertEqual(until(lambda: b.getNotifs({})), {"a": [b"sent"]})
        self.assert_same(memories[1], memories[0])
