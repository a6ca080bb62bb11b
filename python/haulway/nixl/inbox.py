"""The notifications that an agent has heard and its program has not taken."""

import threading
from collections.abc import Callable
from itertools import islice, repeat, takewhile
from typing import Any

from .. import errors
from ..agent import Agent
from ..event import Event, EventType
from .errors import nixlInvalidParamError, translate

Notifications = dict[str, list[bytes]]
# A peer that sends without a pause must not keep a call from returning.
_MOST_EVENTS = 1 << 16
# A thread that collects in the background stops here, so that the senders' windows fill.
_FULL_BYTES, _EVENT_BYTES = 32 << 20, 256
_NOTIFICATION = EventType.NOTIFICATION


def notification(message: Any) -> bytes:
    if type(message) is bytes:
        return message
    try:
        return message.encode() if isinstance(message, str) else bytes(memoryview(message))
    except TypeError:
        kind = type(message).__name__
        raise nixlInvalidParamError(f"a notification must be bytes or text, not {kind}") from None


class Inbox:
    """An interrupt at any point leaves each notification in exactly one of its lists.

    `intercept` says whether it has taken a notification that is not for the program. After an
    interrupt it may get the same one again.
    """

    def __init__(self, agent: Agent, intercept: Callable[[Event], bool]) -> None:
        self._polls = map(agent.next_event, repeat(0))
        self._intercept = intercept
        self._lock = threading.RLock()
        self._unsorted: list[Any] = []
        self._held: list[Event] = []
        self._held_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= _FULL_BYTES

    def collect(self) -> None:
        """Takes in the agent's events, and never waits for one."""
        with self._lock:
            self._collect()

    def _collect(self) -> None:
        try:
            # Python runs no signal handler between these iterators and the list.
            self._unsorted.extend(islice(takewhile(bool, self._polls), _MOST_EVENTS))
        except errors.Error as error:
            raise translate(error) from error
        if not self._unsorted:
            return
        kept, size = [], 0
        for event in self._unsorted:
            if event.type is _NOTIFICATION and not self._intercept(event):
                kept.append(event)
                size += _EVENT_BYTES + len(event.message)
        self._held_bytes += size
        end = len(self._held)
        self._held[end:], self._unsorted = kept, []

    def take(self, known: Notifications) -> Notifications:
        """`known` followed by what is new, by sender. It does not change `known`."""
        taken: list[Event] = []
        try:
            with self._lock:
                self._collect()
                if not self._held:
                    return known
                taken, self._held, self._held_bytes = self._held, [], 0
            merged = {sender: list(messages) for sender, messages in known.items()} if known else {}
            for event in taken:
                merged.setdefault(event.peer_name, []).append(event.message)
            return merged
        except BaseException:
            self._held[:0] = taken
            raise
