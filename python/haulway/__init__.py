"""Haulway moves tensors between processes, GPUs and machines, and says when they have arrived.

with haulway.Agent("decode") as agent:
    kv = agent.register(cache, name="kv")
    peer = agent.load(blob)  # the other agent's blob()
    far = peer.lookup("kv")
    peer.read(kv[:, mine], far[:, theirs], notify=b"done").wait()

A timeout, of the type Seconds, is a number of seconds, a timedelta, or None for no limit. Views is
a View or a list of them. A stream is a CUDA stream of PyTorch or CuPy, or its handle as a number.
An Agent, View, Transfer, Lease, Cue or Team can be used in a `with` block, whose end closes it.
"""

from . import _library, reshard
from ._memory import empty
from .agent import Agent
from .cue import Cue
from .diagnostics import Fact, Metric, describe_blob, log_to
from .errors import (
    AgainError,
    BlobError,
    BusyError,
    CancelledError,
    ClosedError,
    DeniedError,
    Error,
    FenceError,
    InvalidError,
    LimitError,
    NoPathError,
    NotFoundError,
    PeerLostError,
    RangeError,
    ResourceError,
    RevokedError,
    StateError,
    TimeoutError,
    TransportError,
    VersionError,
)
from .event import Event, EventType
from .lease import Lease
from .peer import Peer
from .team import Team, TeamInfo
from .transfer import Add, Set, Transfer, TransferInfo
from .view import View

__version__: str = _library.RELEASE
SM_UNLIMITED: int = _library.binding.SM_UNLIMITED

__all__ = [
    "SM_UNLIMITED",
    "Add",
    "AgainError",
    "Agent",
    "BlobError",
    "BusyError",
    "CancelledError",
    "ClosedError",
    "Cue",
    "DeniedError",
    "Error",
    "Event",
    "EventType",
    "Fact",
    "FenceError",
    "InvalidError",
    "Lease",
    "LimitError",
    "Metric",
    "NoPathError",
    "NotFoundError",
    "Peer",
    "PeerLostError",
    "RangeError",
    "ResourceError",
    "RevokedError",
    "Set",
    "StateError",
    "Team",
    "TeamInfo",
    "TimeoutError",
    "Transfer",
    "TransferInfo",
    "TransportError",
    "VersionError",
    "View",
    "describe_blob",
    "empty",
    "get_include",
    "get_library",
    "log_to",
    "reshard",
]


def get_include() -> str:
    """Returns the folder that holds haulway.h and haulway_device.cuh."""
    return str(_library.HERE / "include")


def get_library() -> str:
    """Returns the path of Haulway's shared object, for dlopen()."""
    return str(_library.PATH)
