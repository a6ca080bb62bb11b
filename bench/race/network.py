"""The namespaces that the race runs in.

Mooncake listens on every interface and UCX probes them all, so even the one-machine cases get a
namespace of their own, with nothing in it but loopback.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from work import CannotRun


@dataclass(frozen=True)
class Host:
    """Where one end runs."""

    namespace: str | None
    device: str = "lo"
    address: str = "127.0.0.1"

    def command(self, *words: str) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *words] if self.namespace else [*words]

    def environment(self, settings: dict[str, str]) -> dict[str, str]:
        confined = {"HAULWAY_BIND": self.address, "UCX_NET_DEVICES": self.device}
        return os.environ | settings | confined


def ip(command: str) -> str:
    try:
        return subprocess.check_output(["ip", *command.split()], stderr=subprocess.PIPE, text=True)
    except FileNotFoundError as error:
        raise CannotRun("making namespaces needs iproute2") from error
    except subprocess.CalledProcessError as error:
        raise CannotRun(f"`ip {command}` failed: {error.stderr.strip()}") from error


def await_link(end: Host) -> None:
    """The kernel takes up to a second to call a link running, and UCX skips it until then."""
    for _ in range(100):
        state = ip(f"-n {end.namespace} link show {end.device}")
        if "state UP" in state or ("state UNKNOWN" in state and "LOWER_UP" in state):
            return
        time.sleep(0.05)
    raise CannotRun("the link between the namespaces did not come up")


def clean_up_on_sigterm() -> None:
    """Python would otherwise end at once, and leave its namespaces and processes behind."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


@contextmanager
def namespace(suffix: str) -> Iterator[str]:
    name = f"haulway-race-{os.getpid()}{suffix}"
    ip(f"netns add {name}")
    try:
        ip(f"-n {name} link set lo up")
        yield name
    finally:
        ip(f"netns delete {name}")


def two_hosts(stack: ExitStack) -> tuple[Host, Host]:
    """The caller gives each its interface."""
    first, second = (stack.enter_context(namespace(suffix)) for suffix in "ab")
    return Host(first, "race", "192.0.2.1"), Host(second, "race", "192.0.2.2")


def bring_up(ends: tuple[Host, Host]) -> None:
    for end in ends:
        ip(f"-n {end.namespace} address add {end.address}/30 dev race")
        ip(f"-n {end.namespace} link set race mtu 9000 txqueuelen 10000 up")
    for end in ends:
        await_link(end)


@contextmanager
def hosts(network: bool, isolated: bool, congestion: str = "") -> Iterator[tuple[Host, Host]]:
    """The initiator's and the target's. `congestion` replaces the kernel's choice between them."""
    if not isolated:
        if network:
            raise CannotRun("this case needs namespaces")
        yield Host(None), Host(None)
        return

    with ExitStack() as stack:
        if not network:
            only = Host(stack.enter_context(namespace("a")))
            yield only, only
            return
        first, second = ends = two_hosts(stack)
        ip(f"-n {first.namespace} link add race type veth peer name race netns {second.namespace}")
        bring_up(ends)
        for end, other in (ends, ends[::-1]) if congestion else ():
            ip(f"-n {end.namespace} route add {other.address} dev race congctl {congestion}")
        yield ends
