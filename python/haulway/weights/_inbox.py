"""Lets the thread that pulls wait for messages and transfers at once."""

import collections
import contextlib
import os
import select
import weakref
from collections.abc import Iterator

from .._library import binding
from ._mailbox import Address, Message

_TICK_MS = 50  # lost peers and deadlines are noticed this often


class Inbox:
    def __init__(self) -> None:
        self._messages: collections.deque[tuple[Message, Address]] = collections.deque(
            maxlen=1 << 16
        )
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        weakref.finalize(self, os.close, self._bell).atexit = False
        self.ended = binding.Queue()  # for Transfer._watch()
        self._poll = select.poll()
        self._poll.register(self._bell, select.POLLIN)
        self._poll.register(self.ended.fileno(), select.POLLIN)

    def put(self, message: Message, sender: Address) -> None:
        self._messages.append((message, sender))
        os.eventfd_write(self._bell, 1)

    def take(self, wait: bool = True) -> Iterator[tuple[Message, Address]]:
        """The messages, once there is one, a watched transfer has ended, or a tick has passed."""
        if wait and not self._messages:
            self._poll.poll(_TICK_MS)
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        while self.ended.take():
            pass
        while self._messages:
            yield self._messages.popleft()
