"""Starts the two ends of a contender, and measures one cell after another with them."""

import os
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from network import Host
from process import Process
from settings import Setting
from work import CannotRun, Case, Record, Shape

FIGURES = "gbps oneshot_gbps limit_gbps limit round_us prepare_us rounds path bad_bytes"


@dataclass(frozen=True)
class Setup:
    """What all contenders of a case share."""

    case: Case
    initiator: Host
    target: Host
    build: Path
    pool_size: int
    seconds: float
    rounds: int
    timeout: float
    content: str | None = None  # see Pool


class Runner(ExitStack):
    def __init__(self, setup: Setup, setting: Setting) -> None:
        super().__init__()
        self.setup, self.setting = setup, setting

    def start(self, host: Host, *command: str, **extra: str) -> Process:
        environment = host.environment(self.setting.environment | extra)
        process = Process(host.command(*command), environment, self.setup.timeout)
        return self.enter_context(closing(process))

    def measure(self, op: str, shape: Shape) -> Record:
        raise NotImplementedError


class Bench(Runner):
    """Haulway itself, and with it the raw limit."""

    def measure(self, op: str, shape: Shape) -> Record:
        setup = self.setup
        bench = setup.build / "tools" / "haulway-bench"
        if not bench.exists():
            raise CannotRun(f"{bench} is not built")
        # The benchmark spends 40% of its time on reposted rounds.
        flags = f"--json --op {op} --memory {setup.case.memory}".split()
        flags += ["--shape", f"{shape.blocks}x{shape.size}"]
        flags += ["--seconds", str(setup.seconds / 0.4)]
        try:
            if setup.case.network:
                meet = f"{setup.target.address}:7000"
                self.start(setup.target, str(bench), "--listen", meet)
                flags += ["--connect", meet]
            result = self.start(setup.initiator, str(bench), *flags).receive()
        finally:
            self.close()
        return {name: result[name] for name in FIGURES.split()}


class Workers(Runner):
    """A library with a Python API. The ends stay for the next cell, until close()."""

    ends: tuple[Process, Process] | None = None

    def open(self) -> tuple[Process, Process]:
        setup, options = self.setup, self.setting.options
        path = [str(setup.build / "wheel"), *filter(None, [os.environ.get("PYTHONPATH")])]
        extra = {"PYTHONPATH": os.pathsep.join(path)}
        if options.get("backend") == "HAULWAY" and "api" not in options:
            plugins = setup.build / "hosts" / "nixl" / ".libs"
            if not plugins.is_dir():
                raise CannotRun("the NIXL backend is not built")
            extra["NIXL_PLUGIN_DIR"] = str(plugins)

        ends: list[Process] = []
        for host in (setup.initiator, setup.target):
            end = self.start(
                host, sys.executable, str(Path(__file__).with_name("worker.py")), **extra
            )
            end.send(
                "open",
                initiator=not ends,
                address=host.address,
                options=options,
                memory=setup.case.memory,
                size=setup.pool_size,
                content=setup.content,
            )
            ends.append(end)
        initiator, target = ends
        cards = initiator.receive(), target.receive()
        initiator.call("connect", peer=cards[1])
        target.call("connect", peer=cards[0])
        return initiator, target

    def rounds(self, op: str, shape: Shape, call: str, **arguments: float) -> Record:
        """Clears the destination first, so that the check is of the timed rounds."""
        initiator, target = ends = self.ends = self.ends or self.open()
        for end in ends:
            end.send("begin", op=op, shape=str(shape))
        for end in ends:
            end.receive()
        target.send("serve")
        result: Record = initiator.call(call, **arguments)
        target.receive()
        return result

    def bad_bytes(self, turns: int) -> int:
        assert self.ends
        return sum(end.call("check", turns=turns)["bad_bytes"] for end in self.ends)

    def measure(self, op: str, shape: Shape) -> Record:
        limits = {"seconds": self.setup.seconds, "rounds": self.setup.rounds}
        self.rounds(op, shape, "warm_up")
        result = self.rounds(op, shape, "reposts", **limits)
        bad = self.bad_bytes(1)
        result |= self.rounds(op, shape, "requests", **limits)
        bad += self.bad_bytes(result["requests"])
        if self.ends and not self.setup.case.network:
            result |= self.ends[0].call("copies", seconds=self.setup.seconds / 4, rounds=3)
        return result | {"bad_bytes": bad}

    def transfers(self, op: str, shape: Shape) -> Record:
        """The seconds of each request, from the very first on."""
        result = self.rounds(op, shape, "transfers", rounds=self.setup.rounds)
        return result | {"bad_bytes": self.bad_bytes(self.setup.rounds)}

    def close(self) -> None:
        self.ends = None
        super().close()
