"""Checks each name of vLLM's that the connector uses against the source of each supported release.

usage: check_names.py FOLDER      It keeps each release's Python source in FOLDER/0.N.

mypy does the checking: imports, attributes, overridden methods and their signatures. It sees only
the modules that the connector imports and those of their base classes, which makes it quick. The
Python must have pip, mypy and NumPy.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONNECTOR = ROOT / "python/haulway/vllm"
NIXL = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
# The modules of what the connector reaches without importing it.
INDIRECT = [
    f"{NIXL}.base_scheduler",
    "vllm.config.cache",
    "vllm.config.model",
    "vllm.config.parallel",
    "vllm.config",
    "vllm.distributed.kv_transfer.kv_connector.utils",
    "vllm.sampling_params",
    "vllm.v1.serial_utils",
    "vllm.v1.worker.worker_base",
]
RELEASES = (CONNECTOR / "releases.py").read_text()


def supported():
    oldest, newest = re.search(r"OLDEST, NEWEST = \(0, (\d+)\), \(0, (\d+)\)", RELEASES).groups()
    return range(int(oldest), int(newest) + 1)


def fetch(minor, source):
    """vLLM's source archive needs a build to be fetched, so this takes the source from a wheel."""
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"]
        wanted = ["--only-binary=:all:", "--python-version=3.12", f"vllm==0.{minor}.0"]
        subprocess.run([*pip, "--dest", folder, *wanted], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if re.fullmatch(r"vllm/.*\.py", name)]
            wheel.extractall(f"{folder}/source", names)
        Path(folder, "source").rename(source)


def imported():
    """Each name that the connector imports from vLLM may be a module too."""
    for file in CONNECTOR.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("vllm"):
                yield node.module
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def copy_modules(source, subset):
    """Packages that are not named stay empty."""
    for module in {*imported(), *INDIRECT}:
        path = Path(*module.split("."))
        for file in path.with_suffix(".py"), path / "__init__.py":
            if (source / file).is_file():
                (subset / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / file, subset / file)
    for folder, _, _ in os.walk(subset / "vllm"):
        Path(folder, "__init__.py").touch()
    (subset / "vllm/__init__.py").write_text("__version__: str\n")
    # A class whose base is unknown would have every attribute.
    (subset / "msgspec.pyi").write_text("class Struct: ...\n")


def check(minor, source):
    flags = [
        f"--always-{'true' if minor >= int(since) else 'false'}=SINCE_{since}"
        for since in re.findall(r"^SINCE_(\d+) =", RELEASES, re.M)
    ]
    with tempfile.TemporaryDirectory() as subset:
        copy_modules(source, Path(subset))
        config = Path(subset, "mypy.ini")
        config.write_text(
            f"[mypy]\nmypy_path = {ROOT}/python:{subset}\ncache_dir = {source.parent}/mypy\n"
            "python_version = 3.12\nfollow_imports = silent\n"
            "disable_error_code = method-assign\n"
            "[mypy-torch.*]\nfollow_imports = skip\nignore_missing_imports = True\n"
        )
        print(f"vLLM 0.{minor}: ", end="", flush=True)
        mypy = [sys.executable, "-m", "mypy", "--config-file", config, *flags, "-p", "haulway.vllm"]
        return subprocess.run(mypy, cwd=subset).returncode == 0


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for minor in reversed(supported()):
        if not (source := folder / f"0.{minor}").exists():
            fetch(minor, source)
        results.append(check(minor, source))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else __doc__)
