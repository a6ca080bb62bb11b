"""Builds the wheel's contents with autotools, in a copy of the sources. Hatchling calls it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each tool, with the variable that can name another, and its Debian package.
TOOLS = (
    ("cc", "CC", "gcc"),
    ("c++", "CXX", "g++"),
    ("make", "MAKE", "make"),
    ("autoreconf", "", "autoconf"),
    ("automake", "", "automake"),
    ("libtoolize", "", "libtool"),
)
# What an earlier build left in the sources must not count as up to date in the copy.
LEFTOVERS = (
    ".git .libs .deps .venv venv autom4te.cache build build-* wheel wheel.stamp __pycache__ "
    "config.h config.status Makefile kernel_image.c binding.c *.o *.lo *.la"
)


class AutotoolsHook(BuildHookInterface):  # type: ignore[misc,type-arg,unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.check_tools()
        self.scratch = tempfile.TemporaryDirectory()
        source, build = (Path(self.scratch.name, name) for name in ("source", "build"))
        shutil.copytree(self.root, source, True, shutil.ignore_patterns(*LEFTOVERS.split()))
        build.mkdir()

        flags = shlex.split(os.environ.get("HAUL_CONFIGURE", ""))
        os.environ.setdefault("CFLAGS", "-O2")
        os.environ.setdefault("CXXFLAGS", "-O2")
        self.run(source, "autoreconf", "--install", "--force")
        flags += ["--with-python", f"PYTHON={sys.executable}"]
        summary = self.run(build, "../source/configure", "--prefix=/usr", *flags)
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        self.run(build, os.environ.get("MAKE", "make"), jobs, "all")
        for part, why in re.findall(r"^  (\S.*?): +no (\(.*\))$", summary, re.MULTILINE):
            self.app.display_warning(f"This build of Haulway has no {part} {why}.")

        platform = re.sub(r"\W", "_", sysconfig.get_platform())
        build_data |= {"tag": f"cp310-abi3-{platform}", "pure_python": False}
        for entry in (build / "wheel").iterdir():
            build_data["force_include"][str(entry)] = entry.name

    def check_tools(self) -> None:
        missing = {
            tool: package
            for tool, variable, package in TOOLS
            if not shutil.which((os.environ.get(variable) or tool).split()[0])
        }
        if missing:
            self.app.abort(
                f"Building Haulway needs {', '.join(missing)}. On Debian or Ubuntu:\n"
                f"    apt-get install {' '.join(missing.values())}"
            )

    def run(self, folder: Path, *command: str) -> str:
        done = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode:
            ending = "\n".join(done.stdout.splitlines()[-25:])
            self.app.abort(f"{ending}\n\nBuilding Haulway failed in: {shlex.join(command)}")
        return done.stdout

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
