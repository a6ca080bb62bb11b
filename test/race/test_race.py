"""The race's own checks: a wrong byte is counted, and never makes a figure."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "bench" / "race"
sys.path.insert(0, str(SCRIPTS))


def script(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@unittest.skipUnless(importlib.util.find_spec("numpy"), "no NumPy")
class Check(unittest.TestCase):
    def test_every_byte_counts(self):
        from pool import Pool, slots
        from work import Shape

        for shape in Shape(1, 8), Shape(300, 256), Shape(20, 64, 7), Shape(1, (32 << 20) + 64):
            source, destination = (Pool("host", 2 * shape.total, None) for _ in range(2))
            source.fill()
            sent, got = (p.words.view("u1").reshape(-1, shape.size) for p in (source, destination))
            self.assertGreater(destination.bad_bytes(shape, False), shape.total // 2)
            got[slots(shape, False)] = sent[slots(shape, True)]
            self.assertEqual(destination.bad_bytes(shape, False), 0)
            got[:, -1] ^= 1  # in the slots that were written, and in those that were not
            self.assertEqual(destination.bad_bytes(shape, False), 2 * shape.blocks)

    def test_every_byte_of_a_content_counts(self):
        from pool import Pool, slots
        from work import Shape

        shape = Shape(30, 256)
        for content in "random", __file__:
            source, destination = (Pool("host", 2 * shape.total, None, content) for _ in range(2))
            source.fill()
            sent, got = (p.words.view("u1").reshape(-1, shape.size) for p in (source, destination))
            got[slots(shape, False)] = sent[slots(shape, True)]
            self.assertEqual(destination.bad_bytes(shape, False), 0)
            got[:, -1] ^= 1
            self.assertEqual(destination.bad_bytes(shape, False), 2 * shape.blocks)


class VllmFigures(unittest.TestCase):
    def test_each_call_counts_for_its_transfers(self):
        from vllm_figures import transfers

        calls = [
            (0, 1, [], [], []),  # nothing is under way
            (10, 14, ["a"], [], []),
            (20, 28, ["b"], [], []),
            (30, 32, [], ["a"], []),
            (33, 36, [], [], ["a"]),
            (40, 45, [], ["b"], []),
            (50, 51, ["never ends"], [], []),
        ]
        self.assertEqual(transfers(calls), ([22, 25], [4 + 1 + 3, 8 + 1 + 5]))

    def test_a_percentile_is_one_of_the_samples(self):
        from vllm_figures import percentile

        values = range(200, 0, -1)
        self.assertEqual([percentile(values, p) for p in (50, 99, 100)], [100, 198, 200])
        self.assertEqual(percentile([7], 50), 7)

    def test_the_path_is_that_of_the_gpus_memory(self):
        from vllm_figures import path_in

        def table(peer, title, path):
            return f"| a {peer} cfg#1 |\n| {title} |\n| 0..8 | short | x |\n| 9..inf | {path} |\n"

        gpu = "remote memory read by ucp_get* into cuda/GPU0 from cuda/dev[0]"
        log = table("intra-node", gpu, "zero-copy | cuda_ipc/cuda")
        log += table("self", gpu, "zero-copy | cuda_copy/cuda")
        log += table("intra-node", "remote memory read by ucp_get* from host", "copy | tcp/lo")
        self.assertEqual(path_in(log, "read"), "zero-copy over cuda_ipc/cuda")
        self.assertEqual(path_in(log, "write"), "no path that it logged")
        log = 'haulway: info: transfers to "a" take tcp/staged; not local: it is off\n'
        self.assertEqual(path_in(log, "read"), "tcp/staged")


class Race(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.output = Path(folder.name) / "race.json"

    def test_slices_add_up(self):
        flags = "--no-namespaces --case host --contender haulway mooncake --seconds 0.01".split()  # noqa: SIM905
        for op in "write", "read", "read":
            run = script("race.py", self.output, *flags, "--op", op, "--shape", "64x4096")
            self.assertEqual(run.returncode, 0, run.stderr)
        self.assertEqual(len(json.loads(self.output.read_text())["results"]), 4)
        table = script("table.py", self.output).stdout
        for op in "write", "read":
            self.assertRegex(table, rf"\| {op} \| 64x4096 \| [\d.]+ \| \d+% \| [\d.]+ \|")
        self.assertIn("Mooncake cannot run: Mooncake listens on every interface", table)

    @unittest.skipUnless(importlib.util.find_spec("numpy"), "no NumPy")
    def test_requests_of_layers_are_checked_and_tabled(self):
        flags = "--no-namespaces --case host --contender views haulway.nixl --seconds 0.01".split()  # noqa: SIM905
        run = script("race.py", self.output, *flags, "--shape", "3x16x512")
        self.assertEqual(run.returncode, 0, run.stderr)
        results = json.loads(self.output.read_text())["results"]
        self.assertEqual([result.get("bad_bytes") for result in results], [0] * 6)
        cells = r"( [\d.]+, [\d.]+% \|){2}"
        self.assertRegex(script("table.py", self.output).stdout, rf"\| read \| 3x16x512 \|{cells}")

    def test_a_setting_with_wrong_bytes_never_wins(self):
        cell = {"case": "host", "op": "write", "shape": "1000x1000"}
        results = [
            cell | {"contender": c, "setting": s, "gbps": g, "round_us": 1000 / g, "bad_bytes": b}
            for c, s, g, b in (
                ("nixl-haulway", "default", 6, 0),
                ("nixl-ucx", "slow", 1, 0),
                ("nixl-ucx", "right", 2, 0),
                ("nixl-ucx", "wrong", 9, 1),
                ("mooncake", "wrong", 9, 1),
            )
        ]
        machine = {"cpu": "a CPU", "cores": 2, "gpus": [], "wheels": {}}
        self.output.write_text(json.dumps({"machine": machine, "results": results}))
        table = script("table.py", self.output).stdout
        self.assertIn("| 6.00 | 2.00 | wrong bytes |", table)
        self.assertIn("| best of each cell | 3.00 / - |", table)

    def test_a_pair_of_servers_that_failed_a_check_has_no_figures(self):
        from vllm_figures import summary

        seconds = [n / 1000 for n in range(1, 101)]
        run = {"case": "vllm-tcp", "setting": "pull", "path": "tcp", "bytes": 1 << 27, "rate": 8}
        run |= {"loopback_share": 1, "equal_tokens": 99}
        run |= summary({"first_token": seconds, "between_tokens": [0.007]})
        results = [
            run | {"contender": "haulway", "faults": []},
            run | {"contender": "nixl-ucx", "faults": ["a transfer failed"]},
        ]
        machine = {"cpu": "a CPU", "cores": 2, "gpus": [], "wheels": {}}
        self.output.write_text(json.dumps({"machine": machine, "results": results}))
        table = script("table.py", self.output).stdout
        self.assertIn("| time to the first token | 50.0 / 99.0 | - |", table)
        self.assertIn("| the others' time between tokens | 7.00 | - |", table)  # too few for a p99
        self.assertIn("| 100 of 128 MiB, 8/s |", table)
        self.assertIn("NIXL + UCX: pull failed: a transfer failed.", table)

    def test_a_bad_link_is_named(self):
        for link in "4gb", "50", "flow=1gbit":
            run = script("links.py", self.output, "--link", link)
            self.assertEqual(run.returncode, 2)
            self.assertIn(f"'{link}'", run.stderr)

    def test_a_bad_shape_is_named(self):
        for shape in "4096", "0x8", "1x7", "1x2x3x8":
            run = script("race.py", self.output, "--shape", shape)
            self.assertEqual(run.returncode, 2)
            self.assertIn(f"'{shape}'", run.stderr)
