"""One exception for each of the library's failures. The message has the cause."""

import builtins


class Error(Exception):
    """Any failure of Haulway. `status` is the code of the C API, or 0 for one that is unknown."""

    status = 0


class InvalidError(Error, ValueError):
    """A bad argument or option."""

    status = -1


class ClosedError(Error):
    """The agent, peer, view or transfer has been closed, or belongs to the parent of a fork."""

    status = -2


class RangeError(Error, IndexError):
    """An index or a block lies outside its memory."""

    status = -3


class BlobError(Error, ValueError):
    """The blob is damaged, or is not Haulway's."""

    status = -4


class VersionError(Error):
    """The blob or the peer has a format that this release does not know."""

    status = -5


class ResourceError(Error):
    """The system refused memory, a descriptor, a thread or an address."""

    status = -6


class LimitError(Error):
    """Something is past one of the library's limits."""

    status = -7


class SpaceError(Error):
    """A buffer is too small."""

    status = -8


class BusyError(Error):
    """The memory may still be touched. Keep it, and repeat the call."""

    status = -9


class AgainError(Error):
    """The peer has too many unread notifications. Nothing was sent."""

    status = -10


class StateError(Error):
    """The call does not fit the object's state."""

    status = -11


class NotFoundError(Error, LookupError):
    """The peer has published no such name."""

    status = -12


class NoPathError(Error):
    """No engine can move this memory to this peer."""

    status = -13


class DeniedError(Error):
    """A wrong key, or a write to read-only memory."""

    status = -14


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out."""

    status = -15


class PeerLostError(Error):
    """The peer is dead, silent or unreachable."""

    status = -16


class RevokedError(Error):
    """The memory was deregistered, the peer revoked this agent's access, or a lease ended."""

    status = -17


class CancelledError(Error):
    """The transfer was cancelled."""

    status = -18


class FenceError(Error):
    """A transfer ahead of this fenced one failed."""

    status = -19


class TransportError(Error):
    """The network or the GPU failed while the peer lives."""

    status = -20


BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
