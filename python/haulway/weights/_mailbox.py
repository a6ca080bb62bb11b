"""The messages between publishers and subscribers, which pass the agent's events by.

After the mailbox's address, a message is compressed. It has a line of JSON with its kind and
fields, and then the bytes of the arrays and byte strings that this line lists.
"""

import json
import logging
import math
import threading
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._library import binding
from ..agent import Agent
from ..errors import ClosedError, Error

Message = dict[str, Any]
_MOST_BYTES = 1 << 30
# A peer that should answer and has not for this many seconds is given up.
PATIENCE = 30.0


def encode(fields: Message) -> bytes:
    plain, listed, parts = {}, [], []
    for name, value in fields.items():
        if isinstance(value, bytes):
            listed.append([name, None, [len(value)]])
            parts.append(value)
        elif isinstance(value, np.ndarray):
            listed.append([name, value.dtype.str, value.shape])
            parts.append(value.tobytes())
        else:
            plain[name] = value
    head = json.dumps([plain, listed], separators=(",", ":")).encode()
    data = b"".join([head, b"\n", *parts])
    # A small message may have a blob in it, and compression would let its length tell of that.
    return zlib.compress(data, 1 if len(data) > 1 << 20 else 0)


def decode(data: bytes) -> Message:
    """ValueError if it is malformed."""
    try:
        unpacker = zlib.decompressobj()
        head, _, body = unpacker.decompress(data, _MOST_BYTES).partition(b"\n")
        if not unpacker.eof:
            raise ValueError("it is cut short")
        fields, listed = json.loads(head)
        offset = 0
        for name, dtype, shape in listed:
            array = np.frombuffer(body, dtype or np.uint8, math.prod(shape), offset)
            fields[name] = array.reshape(shape) if dtype else array.tobytes()
            offset += array.nbytes
        return dict(fields)
    except (zlib.error, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


class Address(NamedTuple):
    peer: int  # the library's handle
    mailbox: int

    def is_connected(self) -> bool:
        try:
            return binding.PeerInfo(self.peer).state == "connected"
        except Error:
            return False


class Mailbox:
    """Hands each message to a function, on a thread of its own, until it or its agent is closed."""

    def __init__(self, agent: Agent) -> None:
        agent._check()
        self._agent = agent._handle
        self.address = binding.open_mailbox(agent)
        self.is_open = True

    def listen(self, handler: Callable[[Message, Address], None]) -> None:
        name = "haulway-weights"
        threading.Thread(target=self._run, args=(handler,), name=name, daemon=True).start()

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
