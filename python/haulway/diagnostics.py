"""What the library says about itself: facts, counters and its log."""

import logging
import socket
import threading
from typing import NamedTuple

from . import _arguments
from ._library import binding


class Fact(NamedTuple):
    """One line of haulway-info, such as ("engine", "verbs", "remedy", "install libibverbs1")."""

    section: str
    item: str
    key: str
    value: str


class Metric(NamedTuple):
    """A counter. Each of its labels is "" where it does not apply."""

    name: str
    engine: str
    rail: str
    peer: str
    value: int
    priority: str  # in the histograms of latency
    bound_ns: int  # "latency_bucket" counts the transfers that took at most this long


def facts_of(agent: int, blob: bytes | None = None) -> list[Fact]:
    """Of the blob, or else of the agent with that handle. With 0, the options alone."""
    fields = binding.collect(agent, blob, False)
    return [Fact(*fields[i : i + 4]) for i in range(0, len(fields), 4)]


def metrics_of(agent: int, only_totals: bool = False) -> list[Metric]:
    """The totals are the engines' and rails' counters that are not zero: a few among over 100."""
    fields = iter(binding.collect(agent, None, True, only_totals))
    return [
        Metric(name, engine, rail, peer, int(value), priority, int(bound))
        for name, engine, rail, peer, value, priority, bound in zip(*[fields] * 7, strict=True)
    ]


def describe_blob(blob: bytes) -> list[Fact]:
    """Checks a blob, and reports its contents without its secret."""
    return facts_of(0, _arguments.data(blob, "a blob"))


_LEVELS = {1: logging.ERROR, 2: logging.WARNING, 3: logging.INFO, 4: logging.DEBUG}
_log_lock = threading.Lock()
_log_sockets: list[socket.socket] = []


def _forward(lines: socket.socket, logger: logging.Logger) -> None:
    with lines:
        while line := lines.recv(1 << 16):
            logger.log(_LEVELS.get(line[0], logging.DEBUG), "%s", line[1:].decode(errors="replace"))


def log_to(logger: logging.Logger | None) -> None:
    """Sends the process's log lines to `logger` in place of standard error; None undoes that.

    The option log_level still chooses which lines there are.
    """
    with _log_lock:
        earlier = _log_sockets[:]
        if logger:
            sender, lines = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            _log_sockets.append(sender)
            threading.Thread(None, _forward, "haulway-log", (lines, logger), daemon=True).start()
            binding.log_to_socket(sender.fileno())
        else:
            binding.log_to_socket(-1)
        del _log_sockets[: len(earlier)]
        for sender in earlier:
            sender.close()  # which ends its thread
