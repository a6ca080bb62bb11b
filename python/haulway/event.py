"""What an agent hears: notifications, and the ends of peers and transfers."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from .errors import Error
from .peer import Peer


class EventType(enum.IntEnum):
    """What an Event reports."""

    NOTIFICATION = 1  # a peer has sent `message`
    TRANSFER_DONE = 2  # a transfer that was posted with a tag has ended
    PEER_ARRIVED = 3  # only with Agent(peer_events=True)
    PEER_LOST = 4  # only with Agent(peer_events=True); `error` is None if the peer closed
    PEER_TRANSFER_FAILED = 5  # with Agent(failure_events=True); it would have carried `message`
    STREAM_FAILED = 6  # a CUDA stream was released, though what it waited for did not happen
    LEASE_ENDED = 7  # a lease has expired (`error` is set), or a busy revoke() has completed


@dataclass(frozen=True)
class Event:
    """A notification, or news of a transfer, peer or lease. It comes from Agent.next_event()."""

    type: EventType
    message: bytes
    peer_name: str
    peer_id: int
    error: Error | None
    tag: int  # the post's; for a stream that waited on a counter, the counter's address
    lease: int  # the id of the lease that ended, or 0
    _peer_handle: int = field(repr=False, compare=False)
    _find_peer: Callable[[int, str, int], Peer] = field(repr=False, compare=False)

    @property
    def peer(self) -> Peer | None:
        """The peer that the event is about. Its notify() works even if it was never loaded."""
        if not self._peer_handle:
            return None
        return self._find_peer(self._peer_handle, self.peer_name, self.peer_id)
