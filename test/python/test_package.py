"""The package has all its parts, and its modules depend on each other in one direction."""

import ast
import ctypes
import graphlib
import re
from pathlib import Path

import haulway
from haulway import errors
from rig import Case, run_python


class Package(Case):
    def test_no_modules_import_each_other_in_a_circle(self):
        root, imports = Path(haulway.__file__).parent, {}
        for path in root.rglob("*.py"):
            found = imports.setdefault(path, set())
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level:
                    base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                    names = [base, *(base / alias.name for alias in node.names)]
                    found |= {name.with_suffix(".py") for name in names}
        self.assertGreater(len(list(graphlib.TopologicalSorter(imports).static_order())), 30)

    def test_every_status_has_its_exception(self):
        header = Path(haulway.get_include(), "haulway.h").read_text()
        statuses = [int(number) for number in re.findall(r"HAUL_E[A-Z]+ = (-\d+)", header)]
        self.assertGreaterEqual(len(statuses), 20)
        for status in statuses:
            self.assertEqual(errors.BY_STATUS[status].status, status)

    def test_it_has_the_header_for_kernels(self):
        header = Path(haulway.get_include(), "haulway_device.cuh").read_text()
        self.assertIn("haul_put_signal", header)

    def test_the_library_can_be_loaded_by_its_path(self):
        self.assertTrue(ctypes.CDLL(haulway.get_library()).haul_get_api(1))

    def test_it_imports_neither_pytorch_nor_nixl(self):
        run = run_python("""
            import sys, haulway, haulway.nixl, haulway.vllm, haulway.sglang
            print(sorted({"torch", "nixl", "vllm", "sglang"} & set(sys.modules)))""")
        self.assertEqual(run.stdout, "[]\n", run.stderr)

    def test_the_tools_run(self):
        run = run_python("""
            import sys, haulway._tools
            sys.argv[1:] = ["--json"]
            haulway._tools.info()""")
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertIn("haulway/bin/../lib/libhaulway.so.1", run.stdout)
