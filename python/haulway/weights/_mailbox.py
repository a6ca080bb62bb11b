"""The messages between publishers and subscribers, which pass the agent's events by.

After the mailbox's address, a message has a line of JSON with its kind and fields, and then the
bytes of the arrays and byte strings that this line lists. Large arrays are compressed.
"""

import json
import logging
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._library import binding
from .._threads import Thread
from ..agent import Agent
from ..errors import ClosedError, Error, StateError

Message = dict[str, Any]
_LARGE_BYTES, _MOST_BYTES = 1 << 20, 1 << 30
_to_json = json.JSONEncoder(separators=(",", ":")).encode
# A peer that should answer and has not for this many seconds is given up.
REPLY_TIMEOUT = 30.0


def encode(fields: Message) -> bytes:
    plain, listed, parts = {}, [], []
    for name, value in fields.items():
        if isinstance(value, bytes):
            parts.append(value)
            listed.append([name, len(value)])
        elif isinstance(value, np.ndarray):
            is_large = value.nbytes > _LARGE_BYTES
            parts.append(zlib.compress(value.tobytes(), 1) if is_large else value.tobytes())
            listed.append([name, len(parts[-1]), value.dtype.str, value.shape])
        else:
            plain[name] = value
    return b"".join([_to_json([plain, listed]).encode(), b"\n", *parts])


def _array(data: bytes, dtype: str, shape: list[int]) -> NDArray[Any]:
    if (nbytes := math.prod(shape) * np.dtype(dtype).itemsize) > _LARGE_BYTES:
        data = zlib.decompressobj().decompress(data, min(nbytes, _MOST_BYTES))
    return np.frombuffer(data, dtype).reshape(shape)


def decode(data: bytes) -> Message:
    """ValueError if it is malformed."""
    try:
        head, _, body = data.partition(b"\n")
        fields, listed = json.loads(head)
        offset = 0
        for name, length, *form in listed:
            part, offset = body[offset : offset + length], offset + length
            fields[name] = _array(part, *form) if form else part
        if offset != len(body):
            raise ValueError("it has not the length that it gives")
        return dict(fields)
    except (zlib.error, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


class Address(NamedTuple):
    peer: int  # the library's handle
    mailbox: int

    def state(self) -> str:
        try:
            return binding.PeerInfo(self.peer).state
        except Error:
            return "lost"

    def is_connected(self) -> bool:
        return self.state() == "connected"


class Mailbox:
    """Hands each message to a function, on a thread of its own, until it or its agent is closed."""

    def __init__(self, agent: Agent) -> None:
        agent._check()
        self._agent = agent._handle
        try:
            self.address = binding.open_mailbox(agent)
        except StateError:
            if agent._closing:
                raise
            raise StateError(
                "a Publisher or Subscriber answers its peers in the background: give it an Agent "
                "that was made without progress_thread=False"
            ) from None
        self.is_open = True

    def listen(self, handler: Callable[[Message, Address], None]) -> None:
        Thread("haulway-weights", self._agent, lambda: self._run(handler)).start()

    def _run(self, handler: Callable[[Message, Address], None]) -> None:
        while True:
            try:
                data, peer = binding.next_in_mailbox(self._agent, self.address)
            except ClosedError:
                self.is_open = False
                return
            try:
                message = decode(data)
                handler(message, Address(peer, int(message["from"])))
            except (ValueError, TypeError, LookupError, OverflowError) as error:
                logging.getLogger("haulway").warning("dropped a message about weights: %r", error)

    def send(self, to: Address, kind: str, **fields: Any) -> bool:
        """False if it was not sent. Whoever waits for an answer notices that the peer is gone."""
        data = encode({"kind": kind, "from": self.address, **fields})
        try:
            binding.notify(to.peer, to.mailbox.to_bytes(8, "little") + data, ())
        except Error:
            return False
        return True

    def close(self) -> None:
        self.is_open = False
        binding.close_mailbox(self._agent, self.address)
