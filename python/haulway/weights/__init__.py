"""Gets a trainer's weights into any number of servers, one whole version at a time.

    publisher = weights.Publisher(agent, model, dtype="bfloat16")  # each trainer rank
    tickets = all_gather(publisher.ticket())
    publisher.publish()  # after each step

    subscriber = weights.Subscriber(agent, tickets, model)  # each server rank
    subscriber.pull(timeout=60)

The two sides may be sharded in any way. Only what changed is sent, and subscribers that want the
same slices pass them on to each other.
"""

from ._ticket import TensorInfo, describe
from .errors import IncompleteError, VersionGoneError
from .publisher import Publisher
from .subscriber import Subscriber, Update

__all__ = [
    "IncompleteError",
    "Publisher",
    "Subscriber",
    "TensorInfo",
    "Update",
    "VersionGoneError",
    "describe",
]
