"""Reads a job's chunks: from the nearest relay as it gets them, or else from the publishers."""

import collections
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from .._waiting import Deadline
from ..errors import Error, TimeoutError
from ..transfer import Transfer
from ._inbox import Inbox
from ._jobs import Job
from ._mailbox import REPLY_TIMEOUT
from ._sources import Sources
from ._upstream import Chain, Upstream

_LEAST_READS = 3
_MOST_READS = 256
# How much reading is in flight in a chain: this many round trips, and at least this many seconds.
_ROUND_TRIPS, _LEAST_SECONDS = 4, 0.01
_ALONE = 5  # times as much, with nobody to hold up
_RELAY = -1  # in place of a source
_FIRST_RATE = 100e6  # in bytes a second, assumed until chunks have arrived


class _Read(NamedTuple):
    transfer: Transfer
    relay: Upstream | None
    chunks: list[int]
    nbytes: int


class _Window:
    """How many bytes to have in flight: what arrived in the last few round trips.

    Reads take turns and so end together, and the path then rests for a round trip. With more in
    flight that matters less, but each subscriber further down the chain gets its chunks later.
    """

    def __init__(self, total: int) -> None:
        self._most_at_first = total / 2
        self._arrivals: collections.deque[tuple[float, int]] = collections.deque()
        self._bytes = 0

    def add(self, nbytes: int) -> None:
        self._arrivals.append((time.monotonic(), nbytes))
        self._bytes += nbytes

    def size(self, round_trip: float, in_chain: bool) -> float:
        round_trip = round_trip if round_trip < math.inf else 0
        seconds = max(_ROUND_TRIPS * round_trip, _LEAST_SECONDS) * (1 if in_chain else _ALONE)
        since = time.monotonic() - seconds
        while self._arrivals and self._arrivals[0][0] < since:
            self._bytes -= self._arrivals.popleft()[1]
        return self._bytes or min(round_trip * _FIRST_RATE, self._most_at_first)


class Fetch:
    def __init__(
        self,
        job: Job,
        sources: Sources,
        chain: Chain,
        inbox: Inbox,
        has_followers: Callable[[], bool],
    ) -> None:
        self._has_followers = has_followers
        self._job, self._sources, self._chain, self._inbox = job, sources, chain, inbox
        self._waiting = job.nbytes > 0  # for each chunk: it is neither in flight nor here
        self._is_private = ~job.relayable
        self._reads: list[_Read] = []
        self._window = _Window(int(job.nbytes.sum()))
        self._must_poll = False

    def run(self, deadline: Deadline, arrived: Callable[[list[int], int], None]) -> None:
        """`arrived` gets chunks, and how many of their bytes came from a relay.

        It goes on past the deadline while chunks keep arriving.
        """
        stall = Deadline(REPLY_TIMEOUT)
        try:
            while self._reads or self._waiting.any():
                self._sources.tend()
                self._chain.tend()
                self._start()
                self._listen()
                chunks, relayed = self._reap()
                if chunks:
                    arrived(chunks, relayed)
                    stall = Deadline(REPLY_TIMEOUT)
                elif not deadline.left_us() and not stall.left_us():
                    raise TimeoutError(f"nothing has arrived for {REPLY_TIMEOUT:g} s")
        finally:
            for read in self._reads:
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
        """Where much is in flight, one read takes several chunks."""
        job, relay = self._job, self._chain.nearest
        ready = self._waiting & (relay.has | self._is_private) if relay else self._waiting
        if not len(chunks := ready.nonzero()[0]) or len(self._reads) >= _MOST_READS:
            return
        round_trip = (relay or self._sources.links[0]).round_trip
        in_chain = relay is not None or self._has_followers()
        window = self._window.size(round_trip, in_chain)
        share = max(window / _LEAST_READS, job.chunks.limit)
        room, taken = share * _LEAST_READS - sum(read.nbytes for read in self._reads), 0
        reads: dict[tuple[float, int], list[int]] = {}
        for chunk in chunks.tolist():
            if taken >= room:
                break
            source = _RELAY if relay and job.relayable[chunk] else int(job.source[chunk])
            reads.setdefault((taken // share, source), []).append(chunk)
            taken += job.nbytes[chunk]
        for (_, source), its in reads.items():
            self._post(its, relay if source == _RELAY else None)

    def _post(self, chunks: list[int], relay: Upstream | None) -> None:
        job = self._job
        try:
            peer = (relay or self._sources.links[job.source[chunks[0]]]).peer
            transfer = job.prepare(chunks, peer, relay.access if relay else None)
            self._reads.append(_Read(transfer, relay, chunks, int(job.nbytes[chunks].sum())))
            self._waiting[chunks] = False
            transfer.post(after=False)
            self._must_poll |= not transfer._watch(self._inbox.ended, 1)
        except (Error, LookupError, TypeError, ValueError):
            if not relay:
                raise
            relay.is_usable, self._must_poll = False, True

    def _has_ended(self, read: _Read) -> bool:
        """A relay's failure is none of the pull's."""
        try:
            return read.transfer.done()
        except Error:
            if not read.relay:
                raise
            read.relay.is_usable = False
            return False

    def _reap(self) -> tuple[list[int], int]:
        chunks, relayed = [], 0
        for read in self._reads[:]:
            has_ended = self._has_ended(read)
            if read.relay and not read.relay.is_usable:
                Deadline(None).insist(read.transfer._release)
                self._waiting[read.chunks] = self._must_poll = True
                self._reads.remove(read)
            elif has_ended:
                chunks += read.chunks
                relayed += read.nbytes if read.relay else 0
                self._window.add(read.nbytes)
                self._reads.remove(read)
        return chunks, relayed
