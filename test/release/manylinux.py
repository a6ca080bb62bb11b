"""The wheel of scripts/build-wheel, installed in an environment that has only NumPy besides."""

import importlib.metadata
import json
import re
import ssl
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np

import haulway

WHEEL = importlib.metadata.distribution("haulway")
SYSTEM_LIBRARIES = r"lib(c|dl|m|pthread|rt|gcc_s|stdc\+\+)\.so\.\d|ld-linux.*"


def output(*command):
    return subprocess.check_output(command, text=True, timeout=60)


class Wheel(unittest.TestCase):
    def test_it_installs_only_its_own_names(self):
        own = r"haulway.*|\.nixl_cu1[23]\.mesonpy\.libs|\.\.|__pycache__"
        self.assertEqual([f for f in WHEEL.files if not re.fullmatch(own, f.parts[0])], [])

    def test_it_needs_only_the_libraries_of_its_tag(self):
        self.assertRegex(WHEEL.read_text("WHEEL"), r"Tag: \S+-manylinux_2_28_")
        programs = [f.locate() for f in WHEEL.files if f.read_binary().startswith(b"\x7fELF")]
        self.assertLessEqual(
            {"libhaulway.so.1", "libplugin_HAULWAY.so", "haulway-info"}, {p.name for p in programs}
        )
        for program in programs:
            with self.subTest(program.name):
                headers = output("objdump", "--private-headers", program)
                for library in re.findall(r"NEEDED +(\S+)", headers):
                    self.assertRegex(library, f"^({SYSTEM_LIBRARIES}|libhaulway.so.1)$")
                self.assertLessEqual(max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))), 28)
                self.assertNotRegex(headers, r"GLIBCXX_3\.4\.(2[5-9]|[3-9]\d)")
                self.assertNotIn("build-wheel", headers)

    def test_it_has_every_engine_and_the_kernels(self):
        with haulway.Agent() as agent:
            facts = agent.describe()
        engines = {fact.item for fact in facts if fact.section == "engine"}
        self.assertEqual(engines, {"local", "tcp", "ucx", "verbs"})
        self.assertEqual([fact for fact in facts if "built without" in fact.value], [])
        self.assertIn(b".target sm_75", Path(haulway.get_library()).read_bytes())

    def test_its_command_has_the_whole_acceptance_test(self):
        program = WHEEL.locate_file("haulway/bin/haulway-info").read_bytes()
        for part in b".entry info_watch", b".entry info_busy", b".version 7.8", b"libnvidia-ml":
            self.assertIn(part, program)

        # With an empty PATH, no compiler or other program can help it.
        command = Path(sys.executable).with_name("haulway-info"), "--option", "engine=local,tcp"
        bare = {"env": {"PATH": "", "CUDA_VISIBLE_DEVICES": ""}, "cwd": "/", "text": True}
        serve = *command, "--serve", "127.0.0.1:0"
        with subprocess.Popen(serve, stderr=subprocess.PIPE, **bare) as server:
            try:
                address = server.stderr.readline().split()[-1]
                test = *command, "--json", "--peer", address
                facts = json.loads(subprocess.check_output(test, timeout=60, **bare))
                self.assertEqual(server.wait(10), 0)
            finally:
                server.kill()
        revoked = {
            (fact["section"], fact["item"])
            for fact in facts
            if (fact["key"], fact["value"]) == ("revocation", "passed")
        }
        self.assertLessEqual({("trial", "tcp"), ("peer_host", "host memory")}, revoked)

    def test_its_openssl_works_beside_that_of_python(self):
        ssl.create_default_context()
        theirs, mine = np.arange(1 << 16), np.zeros(1 << 16, int)
        with haulway.Agent(notify="tcp") as owner, haulway.Agent(engine="tcp") as reader:
            owner.register(theirs, "numbers")
            peer = reader.load(owner.blob())
            transfer = peer.read(reader.register(mine), peer.lookup("numbers")).wait(30)
            self.assertRegex(transfer.info.path, "^tcp")
        np.testing.assert_array_equal(mine, theirs)

    def test_it_replaces_a_nixl_that_is_not_installed(self):
        program = "import nixl; print(nixl.nixl_agent.__module__)"
        command = "env", "HAULWAY_REPLACE_NIXL=1", sys.executable, "-c", program
        self.assertEqual(output(*command), "haulway.nixl.agent\n")


if __name__ == "__main__":
    unittest.main()
