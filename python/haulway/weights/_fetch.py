"""Reads a job's chunks: from the nearest relay as it gets them, or else from the publishers."""

import collections
import contextlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from .._waiting import Deadline
from ..errors import Error, TimeoutError
from ..transfer import Transfer
from ._inbox import Inbox
from ._jobs import Job
from ._sources import Sources
from ._upstream import Chain, Upstream

_LEAST_READS = 3
_MOST_READS = 256
_LEAST_SECONDS = 0.01  # of reading that is in flight
_FIRST_RATE = 100e6  # in bytes a second, assumed until chunks have arrived


class _Read(NamedTuple):
    transfer: Transfer
    relay: Upstream | None


class _Window:
    """How many bytes to have in flight: what arrived in the last two round trips.

    That keeps the path full. With more, reads would take turns and all end late, and so would
    those of each subscriber further down the chain.
    """

    def __init__(self) -> None:
        self._arrivals: collections.deque[tuple[float, int]] = collections.deque()
        self._bytes = 0

    def add(self, nbytes: int) -> None:
        self._arrivals.append((time.monotonic(), nbytes))
        self._bytes += nbytes

    def size(self, round_trip: float) -> float:
        round_trip = round_trip if round_trip < math.inf else 0
        since = time.monotonic() - max(2 * round_trip, _LEAST_SECONDS)
        while self._arrivals and self._arrivals[0][0] < since:
            self._bytes -= self._arrivals.popleft()[1]
        return max(self._bytes, 0 if self._arrivals else round_trip * _FIRST_RATE)


class Fetch:
    def __init__(self, job: Job, sources: Sources, chain: Chain, inbox: Inbox) -> None:
        self._job, self._sources, self._chain, self._inbox = job, sources, chain, inbox
        self._waiting = job.nbytes > 0  # for each chunk: it is neither in flight nor here
        self._is_private = ~job.relayable
        self._reads: dict[int, _Read] = {}
        self._window = _Window()
        self._must_poll = False

    def run(self, deadline: Deadline, arrived: Callable[[list[int], int], None]) -> None:
        """`arrived` gets chunks, and how many of their bytes came from a relay."""
        try:
            while self._reads or self._waiting.any():
                self._sources.tend()
                self._chain.tend()
                self._start()
                self._listen()
                chunks, relayed = self._reap()
                if chunks:
                    arrived(chunks, relayed)
                elif not deadline.left_us():
                    raise TimeoutError("the pull has not ended in time")
        finally:
            for read in self._reads.values():
                Deadline(None).insist(read.transfer._release)
            self._chain.close()

    def _listen(self) -> None:
        if self._chain.is_connecting and not self._must_poll:
            time.sleep(0.001)  # no message tells of a connection
        waits = not self._must_poll and not self._chain.is_connecting
        self._must_poll = False
        for message, sender in self._inbox.take(waits):
            if message["kind"] == "chunks":
                self._chain.on_message(message, sender)
            else:
                self._sources.on_message(message, sender)

    def _start(self) -> None:
        job, relay, links = self._job, self._chain.nearest, self._sources.links
        ready = self._waiting & (relay.has | self._is_private) if relay else self._waiting
        if not len(chunks := ready.nonzero()[0]):
            return
        window = self._window.size((relay or links[0]).round_trip)
        in_flight = sum(job.nbytes[chunk] for chunk in self._reads)
        room = max(window, _LEAST_READS * job.chunks.limit) - in_flight
        for chunk in chunks[: _MOST_READS - len(self._reads)].tolist():
            if room <= 0:
                return
            via = relay if job.relayable[chunk] else None
            try:
                peer = via.peer if via else links[job.source[chunk]].peer
                transfer = job.prepare(chunk, peer, via.access if via else None)
                self._reads[chunk] = _Read(transfer, via)
                self._waiting[chunk] = False
                transfer.post(after=False)
                self._must_poll |= not transfer._watch(self._inbox.ended, 1)
            except (Error, LookupError, TypeError, ValueError):
                if not via:
                    raise
                via.is_usable, self._must_poll = False, True
                return
            room -= job.nbytes[chunk]

    def _reap(self) -> tuple[list[int], int]:
        chunks, relayed = [], 0
        for chunk, (transfer, relay) in list(self._reads.items()):
            with contextlib.suppress(Error if relay else ()):  # type: ignore[arg-type]
                if not relay or relay.is_usable:
                    if transfer.done():
                        del self._reads[chunk]
                        chunks.append(chunk)
                        self._window.add(nbytes := int(self._job.nbytes[chunk]))
                        relayed += nbytes if relay else 0
                    continue
            assert relay
            relay.is_usable, self._must_poll = False, True
            Deadline(None).insist(transfer._release)
            del self._reads[chunk]
            self._waiting[chunk] = True
        return chunks, relayed
