"""Follows the subscribers that are ahead of this one in the chain, for one job."""

import math
import time

import numpy as np

from ..agent import Agent
from ..errors import Error
from ._jobs import Job
from ._mailbox import Address, Mailbox, Message

_TEND_SECONDS, _ASK_SECONDS = 0.04, 0.1
_SILENCE_SECONDS = 0.4  # a relay that answers this much later than it should is passed over
_STALL_SECONDS = 2.0  # so is one that is far behind, and gets no chunk for this long
_SHUN_SECONDS = 60.0  # one that could not be reached is not tried again for this long


class Upstream:
    """One relay."""

    def __init__(self, agent: Agent, mailbox: int, contact: bytes, chunks: int) -> None:
        self.peer = agent.load(contact)
        self.address = Address(self.peer._handle, mailbox)
        self.has = np.zeros(chunks, bool)
        self.count, self.grew_at = 0, time.monotonic()  # of those chunks
        self.access: Message | None = None
        self.round_trip = math.inf
        self.open_since: float | None = time.monotonic()  # when it first owed an answer
        self.asked_at = 0.0
        self.is_read = False  # it knows that it is the nearest
        self.is_usable = True


class Chain:
    """It reads from the nearest relay. It also watches the next, which so can take over at once."""

    def __init__(
        self,
        agent: Agent,
        mailbox: Mailbox,
        version: int,
        job: Job,
        ahead: list[tuple[int, bytes]],
        shunned: dict[int, float],
        round_trip: float,
    ) -> None:
        """`round_trip` is that to a publisher, which stands for a relay's until it has answered."""
        self._round_trip = round_trip if round_trip < math.inf else 0
        self._agent, self._mailbox, self._version, self._job = agent, mailbox, version, job
        now = time.monotonic()
        self._ahead = [pair for pair in ahead if shunned.get(pair[0], 0) < now]
        self._shunned = shunned
        self._watched: list[Upstream] = []
        self._least_lag = math.inf
        self._tended_at = 0.0

    @property
    def nearest(self) -> Upstream | None:
        return self._watched[0] if self._watched else None

    def on_message(self, message: Message, sender: Address) -> None:
        relay = next((r for r in self._watched if r.address.mailbox == sender.mailbox), None)
        if not relay:
            return
        try:
            if (message["version"], message["job"]) != (self._version, self._job.key):
                return
            relay.open_since = None
            relay.round_trip = min(relay.round_trip, message["received"] - message["sent"])
            relay.is_usable &= bool(message["usable"])
            if "blob" in message:
                self._agent.load(message["blob"])
                relay.access = message
            if "has" in message and relay.access:
                packed = np.frombuffer(message["has"], np.uint8)
                relay.has = np.unpackbits(packed, count=len(relay.has)).view(bool)
                if (count := np.count_nonzero(relay.has)) > relay.count:
                    relay.count, relay.grew_at = int(count), message["received"]
                self._lag()
        except (Error, ValueError, TypeError, KeyError):
            relay.is_usable = False

    def _ask(self, relay: Upstream, now: float) -> None:
        state, reads = relay.address.state(), relay is self.nearest
        round_trip = relay.round_trip if relay.round_trip < math.inf else self._round_trip
        # Its first answer also waits for the handshake.
        timeout = (_SILENCE_SECONDS + 2 * round_trip) * (1 if relay.access else 3)
        if state == "lost" or now - (relay.open_since or now) > timeout:
            relay.is_usable = False
            if not relay.asked_at:
                self._shunned[relay.address.mailbox] = now + _SHUN_SECONDS
        elif state == "connected" and (
            reads != relay.is_read or now - relay.asked_at > _ASK_SECONDS
        ):
            fields = {"version": self._version, "job": self._job.key, "is_new": not relay.asked_at}
            self._mailbox.send(relay.address, "follow", sent=now, reads=reads, **fields)
            relay.is_read = reads
            relay.asked_at, relay.open_since = now, relay.open_since or now

    def _lag(self) -> int:
        """How many chunks the nearest relay is behind the next. It notes the least so far."""
        if len(self._watched) < 2 or not self._watched[1].access:
            return 0
        lag = self._watched[1].count - self._watched[0].count
        self._least_lag = min(self._least_lag, lag)
        return lag

    def _falls_behind(self, now: float) -> bool:
        """A relay that has started late is far behind too, but it keeps pace."""
        much = max(len(self._job.source) // 4, 8)
        if (lag := self._lag()) <= much:
            return False
        return lag - self._least_lag > much or now - self._watched[0].grew_at > _STALL_SECONDS

    @property
    def is_connecting(self) -> bool:
        return any(not relay.asked_at for relay in self._watched)

    def tend(self) -> None:
        """Passes over the relays that are gone, silent or slow."""
        now = time.monotonic()
        is_calm = all(relay.is_usable and relay.asked_at for relay in self._watched)
        if is_calm and now - self._tended_at < _TEND_SECONDS:
            return
        self._tended_at = now
        while True:
            while len(self._watched) < 2 and self._ahead:
                try:
                    chunks = len(self._job.source)
                    self._watched.append(Upstream(self._agent, *self._ahead.pop(0), chunks))
                except Error:
                    self._agent._check()
            for relay in self._watched:
                self._ask(relay, now)
            if self._falls_behind(now):
                self._watched[0].is_usable = False
            if not (bad := [relay for relay in self._watched if not relay.is_usable]):
                return
            self._leave(bad)

    def _leave(self, relays: list[Upstream]) -> None:
        for relay in relays:
            self._watched.remove(relay)
            self._least_lag = math.inf
            if relay.address.is_connected():
                self._mailbox.send(relay.address, "leave")

    def close(self) -> None:
        self._leave(self._watched[:])
