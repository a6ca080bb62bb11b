"""Gives the link between two namespaces a rate, a limit for each flow, and a round trip."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import network
from network import Host
from process import Process
from work import CannotRun

FLOWS = 128  # so many connections in a row each get a limit of their own


@dataclass(frozen=True)
class Link:
    """Rates are in bits a second, and 0 is no limit."""

    name: str
    rate: float = 0
    flow_rate: float = 0
    round_trip_ms: float = 0

    @staticmethod
    def parse(text: str) -> "Link":
        values: dict[str, float] = {}
        for part in [] if text == "unshaped" else text.split(","):
            if rate := re.fullmatch(r"(flow=)?(\d+(?:\.\d+)?)([mg])bit", part):
                unit = 1e9 if rate[3] == "g" else 1e6
                values["flow_rate" if rate[1] else "rate"] = float(rate[2]) * unit
            elif re.fullmatch(r"\d+(\.\d+)?ms", part):
                values["round_trip_ms"] = float(part[:-2])
            else:
                raise ValueError(f"'{part}' is none of 2.5gbit, flow=500mbit and 50ms")
        if values.get("flow_rate") and not values.get("rate"):
            raise ValueError(f"'{text}': a limit for each flow needs the link's rate too")
        return Link(text, **values)


def configure(host: Host, command: str, lines: list[str]) -> None:
    words = host.command(*command.split())
    run = subprocess.run(words, input="\n".join(lines) + "\n", capture_output=True, text=True)
    if run.returncode:
        raise CannotRun(f"`{command}` failed: {run.stderr.strip()}")


def burst(rate: float) -> int:
    """The bytes that may leave at once: enough for a timer that is a millisecond late."""
    return max(128 << 10, int(rate / 8000))


def limit_link(host: Host, link: Link) -> None:
    bucket = f"rate {link.rate:.0f} burst {burst(link.rate)} latency 200ms"
    configure(host, "tc -batch -", [f"qdisc add dev {host.device} root tbf {bucket}"])


def limit_flows(host: Host, link: Link) -> None:
    """Connections take the classes in turn. A hash of their ports would make some share one."""

    def add_class(parent: str, number: int, rate: float, most: float) -> str:
        where = f"dev {host.device} parent {parent} classid 1:{number}"
        bursts = f"burst {burst(rate)} cburst {burst(most)} quantum 65536"
        return f"class add {where} htb rate {rate:.0f} ceil {most:.0f} {bursts}"

    numbers = range(2, 2 + FLOWS)
    classes = [add_class("1:1", n, link.rate / FLOWS, link.flow_rate) for n in numbers]
    root = f"qdisc add dev {host.device} root handle 1: htb default 2"
    configure(host, "tc -batch -", [root, add_class("1:", 1, link.rate, link.rate), *classes])
    class_of_mark = ", ".join(f"{n} : 1:{n}" for n in numbers)
    rules = [
        "add table ip race",
        "add chain ip race out { type filter hook postrouting priority 0; }",
        f"add rule ip race out ct mark 0 ct mark set numgen inc mod {FLOWS} offset 2",
        f"add rule ip race out meta priority set ct mark map {{ {class_of_mark} }}",
    ]
    configure(host, "nft -f -", rules)


def start_delay(ends: tuple[Host, Host], link: Link, build: Path) -> Process:
    """It stands for the network, so it runs ahead of contenders that spin."""
    program = build / "bench" / "race" / "delay"
    if not program.exists():
        raise CannotRun(f"{program} is not built: run `make bench/race/delay`")
    one_way = f"{link.round_trip_ms * 500:.0f}"
    command = ends[0].command("chrt", "--fifo", "1", str(program), one_way, "race", "far")
    return Process(command, ends[0].environment({}), 10)


@contextmanager
def hosts(link: Link, build: Path) -> Iterator[tuple[Host, Host]]:
    """The initiator's and the target's, with that link between them."""
    with ExitStack() as stack:
        ends = network.two_hosts(stack)
        first, second = (end.namespace for end in ends)
        if link.round_trip_ms:
            stack.enter_context(closing(start_delay(ends, link, build))).receive()
            network.ip(f"-n {first} link set far netns {second} name race")
        else:
            network.ip(f"-n {first} link add race type veth peer name race netns {second}")
        network.bring_up(ends)
        for end in ends if link.rate else ():
            (limit_flows if link.flow_rate else limit_link)(end, link)
        yield ends
