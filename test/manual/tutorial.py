"""Runs one part of docs/tutorial.md, taken from the page, and compares what it prints.

usage: tutorial.py processes | machines | gpu

A Python block is a file, named in its first line. The lines of a shell block run side by side. A
text block is what the shell block before it prints, where "..." stands for any text.
"""

import contextlib
import importlib.util
import os
import re
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import haulway

SOURCE = Path(__file__).resolve().parents[2]
PAGE = (SOURCE / "docs" / "tutorial.md").read_text()
HEADINGS = {"processes": "Two processes", "machines": "Two machines", "gpu": "A GPU"}
MACHINES = "10.0.0.1", "10.0.0.2"


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def skip(reason):
    print("skipped:", reason)
    sys.exit(77)


def require_gpu():
    if not importlib.util.find_spec("torch"):
        skip("this part needs PyTorch and a GPU")
    import torch

    if not torch.cuda.is_available():
        skip("this part needs a GPU")


def make_machines():
    """Makes a network namespace for each address, with one cable between them."""
    if not os.environ.get("HAUL_TEST_OFFLINE"):
        offline = SOURCE / "test" / "support" / "offline"
        os.execv(offline, [offline, "200", sys.executable, *sys.argv])
    first, second = MACHINES
    commands = ["mount -t tmpfs none /run", f"ip netns add {first}", f"ip netns add {second}"]
    commands.append(f"ip -n {first} link add eth0 type veth peer name eth0 netns {second}")
    for machine in MACHINES:
        commands.append(f"ip -n {machine} address add {machine}/24 dev eth0")
        commands += [f"ip -n {machine} link set {device} up" for device in ("lo", "eth0")]
    for command in commands:
        subprocess.run(command.split(), check=True)
    del os.environ["HAULWAY_BIND"], os.environ["UCX_NET_DEVICES"]


def with_free_port(commands):
    """Loopback is shared with other tests, so the page's port may be taken."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return commands.replace("127.0.0.1:7000", f"127.0.0.1:{probe.getsockname()[1]}")


def run_together(commands, folder):
    """Starts each line, on the machine that its comment names. Returns what they printed."""
    with contextlib.ExitStack() as stack:
        started = []
        for line in with_free_port(commands).splitlines():
            print("$", line, flush=True)
            machine = re.search(r"# on (\S+)", line)
            place = ["ip", "netns", "exec", machine[1]] if machine else []
            script = "exec env " + re.sub(r"\bpython\b", shlex.quote(sys.executable), line)
            process = subprocess.Popen(
                [*place, "sh", "-c", script], cwd=folder, stdout=subprocess.PIPE, text=True
            )
            stack.callback(process.kill)
            started.append(process)
        # A client that fails leaves its server waiting, so the clients are asked first.
        printed = ""
        for process in reversed(started):
            printed = process.communicate(timeout=90)[0] + printed
            if process.returncode:
                sys.exit(f"{printed}{process.args[-1]}: exit status {process.returncode}")
    print(printed)
    return printed


def main(part):
    if part == "gpu":
        require_gpu()
    if part == "machines":
        make_machines()
    package = Path(haulway.__file__).resolve().parent
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path[1:]))
    os.environ["PATH"] = f"{package / 'bin'}:{os.environ['PATH']}"
    os.environ["secret"] = secrets.token_hex(32)  # noqa: SIM112
    section = PAGE.split(f"\n## {HEADINGS[part]}\n")[1].split("\n## ")[0]
    compared = False
    with tempfile.TemporaryDirectory() as folder:
        for language, text in blocks(PAGE):
            if language == "python":
                Path(folder, re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        for language, text in blocks(section):
            if language == "sh":
                printed = run_together(text, folder)
            elif language == "text":
                if not re.fullmatch(".*".join(map(re.escape, text.split("..."))), printed):
                    sys.exit(f"the page says that it prints:\n{text}")
                compared = True
    if not compared:
        sys.exit("the part shows no output to compare with")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in HEADINGS:
        sys.exit(__doc__)
    main(sys.argv[1])
