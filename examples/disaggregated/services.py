"""Starts vLLM servers and their proxy on this machine's loopback, and talks to them."""

import contextlib
import importlib.metadata
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

START_SECONDS = 900
LOOPBACK = {
    "HAULWAY_BIND": "127.0.0.1",
    "UCX_NET_DEVICES": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
# The worker runs inside its engine, with one thread and a cache of 1 GiB.
ON_A_CPU = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # ignores http_proxy


def vllm_is_for_cpus() -> bool:
    if not (names := importlib.metadata.packages_distributions().get("vllm")):
        sys.exit(f"{sys.executable} has no vLLM: pip install vllm")
    return "cpu" in names[0] + importlib.metadata.version(names[0])


def fetch(url: str, body: Any = None, timeout: float = 120, **headers: str) -> bytes:
    """GET, or with a body POST."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    with _opener.open(request, timeout=timeout) as answer:
        return bytes(answer.read())


def metric(url: str, name: str) -> float:
    """The sum of a server's series of that name."""
    lines = fetch(f"{url}/metrics").decode().splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name + "{"))


def reserve_port() -> socket.socket:
    """While this socket is open, the kernel gives its port to nobody who asks for any port, but a
    server can still listen there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Service:
    """A program that answers HTTP. Its process group is its own, and holds its children too."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self._held_ports: list[socket.socket] = []
        self.port = self._reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def _reserve_port(self) -> int:
        holder = reserve_port()
        self._held_ports.append(holder)
        return int(holder.getsockname()[1])

    def _start(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *arguments, "--host", "127.0.0.1", "--port", str(self.port)],
                env={**os.environ, **LOOPBACK, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_healthy(self) -> bool:
        with contextlib.suppress(OSError):
            fetch(f"{self.url}/health", timeout=5)
            return True
        return False

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"{self.log.stem} did not start:\n{self.log.read_text()[-8000:]}"
                )
            time.sleep(0.2)

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for holder in self._held_ports:
            holder.close()


class Server(Service):
    """vLLM. With a KV connector, each needs its own port on which to give out its metadata."""

    def __init__(
        self, log: Path, transfer: Mapping[str, Any], flags: Sequence[str], **environment: str
    ) -> None:
        super().__init__(log)
        if transfer:
            environment["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(self._reserve_port())
            flags = ["--kv-transfer-config", json.dumps(transfer), *flags]
        self._start(["-m", "vllm.entrypoints.openai.api_server", *flags], environment)


class Proxy(Service):
    def __init__(self, log: Path, prefill: Server, decode: Server) -> None:
        super().__init__(log)
        program = str(Path(__file__).with_name("proxy.py"))
        self._start([program, "--prefill", prefill.url, "--decode", decode.url], {})
