"""The variables HAULWAY_REPLACE_NIXL and SGLANG_USE_HAULWAY. test/sglang runs SGLang itself."""

import os
import sys
import tempfile
import textwrap
import types
from pathlib import Path
from unittest import mock

import haulway.sglang
import haulway_switches
from haulway import nixl
from rig import Case, noise, run_python


class Switch(Case):
    def setUp(self):
        """Python reads haulway.pth only in a site folder, and a build's folder is none."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, site = Path(folder.name), os.path.dirname(haulway_switches.__file__)
        (self.folder / "sitecustomize.py").write_text(f"import site; site.addsitedir({site!r})")

    def python(self, program, **variables):
        path = os.pathsep.join([str(self.folder), *sys.path[1:]])
        return run_python(
            textwrap.dedent(program), env=os.environ | variables | {"PYTHONPATH": path}
        )

    def prints(self, expected, program, **variables):
        run = self.python(program, **variables)
        self.assertEqual((run.stdout, run.stderr), (expected + "\n", ""))


class ReplaceNixl(Switch):
    def install_nixl(self):
        (self.folder / "nixl").mkdir()
        (self.folder / "nixl/__init__.py").write_text("nixl_agent = 'real'")

    def test_each_way_to_import_it_gives_haulway(self):
        program = """
            import importlib.util, sys
            assert importlib.util.find_spec("nixl") and "numpy" not in sys.modules
            import nixl._bindings, nixl._utils as utils, haulway.nixl
            from nixl._api import nixlBind, nixl_agent
            from nixl.logging import get_logger
            assert nixl.nixl_agent is nixl_agent is haulway.nixl.nixl_agent
            assert nixl.nixlNotFoundError is nixlBind.nixlNotFoundError
            assert nixlBind is nixl._bindings and get_logger("_x").name == "nixl.x"
            first, second = utils.malloc_passthru(9), utils.malloc_passthru(9)
            utils.ba_buf(first, 9), utils.ba_buf(second, 9), utils.verify_transfer(first, second, 9)
            utils.free_passthru(first)
            print(nixl_agent("quiet").name)"""
        self.prints("quiet", program, HAULWAY_REPLACE_NIXL="1")
        self.install_nixl()
        self.prints("quiet", program, HAULWAY_REPLACE_NIXL=" True")

    def test_a_child_process_gets_it(self):
        program = """
            import subprocess, sys
            child = "import nixl; print(nixl.nixl_agent.__module__)"
            subprocess.run([sys.executable, "-c", child])"""
        self.prints("haulway.nixl.agent", program, HAULWAY_REPLACE_NIXL="1")

    def test_off_it_changes_nothing(self):
        self.install_nixl()
        program = (
            "import sys, nixl; print(nixl.nixl_agent, [m for m in sys.modules if 'haul' in m])"
        )
        self.prints("real []", program, HAULWAY_REPLACE_NIXL="")
        self.prints("real ['haulway_switches']", program, HAULWAY_REPLACE_NIXL="0")

    def test_a_typo_stops_only_what_imports_nixl(self):
        self.install_nixl()
        program = """
            print("started")
            try:
                import nixl
            except Exception:
                print("ran on")"""
        run = self.python(program, HAULWAY_REPLACE_NIXL="ture")
        self.assertEqual((run.stdout, run.returncode), ("started\n", 1))
        self.assertIn("HAULWAY_REPLACE_NIXL is 'ture'", run.stderr)


class UseInSglang(Switch):
    def test_what_sglang_would_swallow_ends_it(self):
        for word, words in ("ture", "must be 1 or 0"), ("1", "cannot start"):
            with (
                mock.patch.dict(os.environ, SGLANG_USE_HAULWAY=word),
                mock.patch.dict(sys.modules, sglang=None),
                mock.patch.object(sys, "excepthook"),
                self.assertRaisesRegex(SystemExit, words),
            ):
                haulway_switches.load_in_sglang()

    def test_off_it_loads_nothing(self):
        program = """
            import sys, haulway_switches
            print(haulway_switches.load_in_sglang(), "haulway" in sys.modules)"""
        self.prints("None False", program, SGLANG_USE_HAULWAY="0")

    def test_a_list_of_plugins_cannot_leave_it_out(self):
        program = "import os; print(os.environ['SGLANG_PLUGINS'])"
        self.prints("other,haulway", program, SGLANG_USE_HAULWAY="1", SGLANG_PLUGINS="other")

    def test_a_server_that_would_not_use_it_is_refused(self):
        for mode, backend, words in (
            ("null", "nixl", "no cache"),
            ("decode", "mooncake", "mooncake"),
        ):
            arguments = mock.Mock(disaggregation_mode=mode, disaggregation_transfer_backend=backend)
            with self.assertRaisesRegex(ValueError, words):
                haulway.sglang.check_arguments(arguments)
        with self.assertRaisesRegex(ValueError, "not known"):
            haulway.sglang.with_haulway_agent(lambda: None, False)

    def test_it_gets_this_api_only_while_its_manager_is_built(self):
        agents, cache = [], noise(8)

        def build():
            from nixl._api import nixl_agent

            agents.append(nixl_agent("manager"))

        with mock.patch.dict(sys.modules, {"nixl._api": types.SimpleNamespace(nixl_agent=str)}):
            for on_cpu in False, True:
                with self.assertLogs("haulway.sglang", "INFO"):
                    haulway.sglang.with_haulway_agent(build, on_cpu)
            build()
        on_gpu, on_cpu, real = agents
        self.assertEqual(real, "manager")
        ranges = [(cache.ctypes.data, 32, 0, "")]
        self.assertEqual(on_cpu.register_memory(ranges, "VRAM").getType(), nixl.DRAM_SEG)
        self.assertRaises(nixl.nixlBackendError, on_gpu.register_memory, ranges, "VRAM")
