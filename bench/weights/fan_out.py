"""The cases between namespaces. Each rank has its own, with a link to one switch."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import network
import shaping
from network import Host
from process import Process

SUBSCRIBERS = 8


@contextmanager
def ranks(count: int, rate: float) -> Iterator[list[Process]]:
    """Each link has that rate in bits a second, in both directions."""
    network.clean_up_on_sigterm()
    with ExitStack() as stack:
        switch = stack.enter_context(network.namespace("s"))
        network.ip(f"-n {switch} link add switch up type bridge")
        started = []
        for n in range(count):
            host = Host(stack.enter_context(network.namespace(f"r{n}")), "race", f"192.0.2.{n + 1}")
            network.ip(
                f"-n {switch} link add port{n} type veth peer name race netns {host.namespace}"
            )
            network.ip(f"-n {switch} link set port{n} master switch mtu 9000 up")
            network.ip(f"-n {host.namespace} address add {host.address}/24 dev race")
            network.ip(f"-n {host.namespace} link set race mtu 9000 up")
            for end in (host, Host(switch, f"port{n}")) if rate else ():
                shaping.limit_link(end, shaping.Link("", rate))
            network.await_link(host)
            command = host.command(
                sys.executable, "-B", str(Path(__file__).with_name("fan_out_rank.py"))
            )
            environment = host.environment({"GLOO_SOCKET_IFNAME": "race", "OMP_NUM_THREADS": "1"})
            started.append(stack.enter_context(closing(Process(command, environment, 120))))
        yield started


def all_of(processes: list[Process], call: str, **arguments: Any) -> list[Any]:
    for process in processes:
        process.send(call, **arguments)
    return [process.receive() for process in processes]


def wire_bytes(args: argparse.Namespace) -> None:
    """Two ranks have rows, and the subscriber wants half of the columns."""
    with ranks(3, 0) as (*trainers, server):
        tickets = [
            trainer.call("start_trainer", megabytes=256, rank=rank, ranks=2)["ticket"]
            for rank, trainer in enumerate(trainers)
        ]
        server.call("start_server", tickets=tickets, halved=True)
        found = []
        for _ in range(args.runs + 1):
            expected = all_of(trainers, "publish", dense=False)[0]["half"]
            found.append(server.call("pull"))
            assert server.call("checksum")["all"] == expected
    wire, whole = statistics.median(each["wire"] for each in found[1:]), found[0]["received_bytes"]
    print(
        f"a step of 1%: {wire / 1e6:.2f} MB on the wire for {whole / 1e6:.0f} MB of bf16, with "
        f"both directions and all headers: {whole / wire:.0f} times fewer (target 60)"
    )


def fan_out(trainer: Process, servers: list[Process], kill_after: float = 0) -> float:
    """The seconds until the last has a whole version, in which every value is new."""
    expected = trainer.call("publish", dense=True)["all"]
    start = time.monotonic()
    for server in servers:
        server.send("pull")
        time.sleep(0.01 if kill_after else 0)  # so that the chain has this order
    if kill_after:
        time.sleep(kill_after)
        servers.pop(len(servers) // 2).child.kill()
    ends = [server.receive()["ended_at"] for server in servers]
    assert all(each["all"] == expected for each in all_of(servers, "checksum"))
    return float(max(ends) - start)


def broadcast(processes: list[Process], runs: int) -> tuple[float, int]:
    """gloo's best time, and into how many broadcasts the weights were cut for it."""
    for rank, process in enumerate(processes):
        process.send("start_gloo", rank=rank, ranks=len(processes))
    for process in processes:
        process.receive()

    def once(pieces: int) -> float:
        expected = processes[0].call("publish", dense=True)["all"]
        start = time.monotonic()
        ends = [each["ended_at"] for each in all_of(processes, "broadcast", pieces=pieces)]
        assert all(each["all"] == expected for each in all_of(processes[1:], "checksum"))
        return float(max(ends) - start)

    first, pieces = min((once(pieces), pieces) for pieces in (1, 32))
    return statistics.median([first, *(once(pieces) for _ in range(runs - 1))]), pieces


def relay(args: argparse.Namespace) -> None:
    with ranks(1 + SUBSCRIBERS, args.mbit * 1e6) as (trainer, *servers):
        ticket = trainer.call("start_trainer", megabytes=args.megabytes, rank=0, ranks=1)["ticket"]
        all_of(servers, "start_server", tickets=[ticket], halved=False)
        cold = fan_out(trainer, servers)
        rounds = [
            (fan_out(trainer, servers[:1]), fan_out(trainer, servers)) for _ in range(args.runs)
        ]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{args.megabytes} MiB at {args.mbit:g} Mb/s: one subscriber {one:.2f} s, "
            f"{SUBSCRIBERS} {many:.2f} s: {many / one:.2f} times (target 1.25). "
            f"Their first pull: {cold:.2f} s",
            flush=True,
        )
        if not args.no_gloo:
            gloo, pieces = broadcast([trainer, *servers], args.runs)
            print(f"gloo, in {pieces} broadcasts: {gloo:.2f} s, {gloo / many:.1f} times ours")
        losses = [fan_out(trainer, servers, one / 3) - many for _ in range(min(args.runs, 3))]
        print(
            f"a relay in the middle is killed: the last ends {statistics.median(losses):.2f} s "
            f"later, at worst {max(losses):.2f} (target under 1)"
        )
