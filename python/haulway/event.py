"""What an agent hears: notifications, and the ends of peers and transfers."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from .errors import Error
from .peer import Peer


class EventType(enum.IntEnum):
    NOTIFICATION = 1
    TRANSFER_DONE = 2  # of a post with a tag
    PEER_ARRIVED = 3  # with Agent(peer_events=True)
    PEER_LOST = 4  # likewise; without an error if the peer left in order
    PEER_TRANSFER_FAILED = 5  # with Agent(failure_events=True); it would have carried `message`
    STREAM_FAILED = 6  # a CUDA stream was released, though what it waited for did not happen
    LEASE_ENDED = 7  # it expired, with an error; or it is no longer busy


@dataclass(frozen=True)
class Event:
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
        """Whom it is about. This can answer a notification, also to an agent that is not loaded."""
        if not self._peer_handle:
            return None
        return self._find_peer(self._peer_handle, self.peer_name, self.peer_id)
