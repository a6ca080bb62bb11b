"""NIXL's exchange of metadata by address and port, on Haulway's rendezvous.

A caller connects to the listener's rendezvous, which checks the option `key`. It reads a password
from the listener's memory, and sends its request as a notification that starts with it. So a peer
that holds only partial metadata cannot ask for the whole.

    request: the listener's password, the call's tag, a verb, a body
    answer:  the call's tag, a status, a body
"""

import contextlib
import logging
import os
import select
import socket
import threading
import time
import weakref

from .. import errors
from ..event import Event
from ..peer import Peer
from .directory import Directory
from .errors import (
    nixlBackendError,
    nixlError,
    nixlInvalidParamError,
    nixlNotAllowedError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
    translate,
)
from .inbox import Inbox

logger = logging.getLogger("haulway.nixl")

FETCH, LOAD, FORGET = b"F", b"L", b"X"
_DONE, _REFUSED = b"+", b"-"
_PASSWORD_NAME = "haulway.nixl password"
_SECRET_BYTES = 16
_TAG_BYTES = 2 * _SECRET_BYTES  # the first half is the same for all calls of an agent
_POLL_SECONDS = 0.001
# An answer is lost if the listener's program removes the caller meanwhile. The caller then repeats
# its request, and the listener knows it by its tag.
_REPEAT_SECONDS, _KEPT_ANSWERS = 0.25, 1024


class _Mail:
    """Sorts the exchange's notifications out from the program's."""

    def __init__(self) -> None:
        self.password, self.tag_prefix = os.urandom(_SECRET_BYTES), os.urandom(_SECRET_BYTES)
        self.requests: dict[bytes, Event] = {}  # by tag
        self.answers: dict[bytes, list[bytes]] = {}  # for each call that waits, by tag
        self.bell: socket.socket | None = None  # wakes the listener's thread; closing ends that

    def intercept(self, event: Event) -> bool:
        message = event.message
        if message.startswith(self.tag_prefix):
            self.answers.get(message[:_TAG_BYTES], []).append(message[_TAG_BYTES:])
            return True
        if self.bell and message.startswith(self.password):
            self.requests[message[_SECRET_BYTES : _SECRET_BYTES + _TAG_BYTES]] = event
            with contextlib.suppress(OSError):  # it is ringing already
                self.bell.send(b"!", socket.MSG_DONTWAIT)
            return True
        return False


def _listen(reference: "weakref.ref[Exchange]", events: int, bell: socket.socket) -> None:
    """The listener's thread. It holds no agent while it sleeps, so that a dropped one ends."""
    sleeper = select.poll()
    sleeper.register(bell, select.POLLIN)
    with bell, open(events, "rb", 0), contextlib.suppress(errors.Error):
        while exchange := reference():
            exchange.serve()
            is_full = exchange.inbox.is_full
            del exchange
            sleeper.register(events, 0 if is_full else select.POLLIN)
            sleeper.poll(100 if is_full else None)
            with contextlib.suppress(BlockingIOError):
                if not bell.recv(4096, socket.MSG_DONTWAIT):
                    return


class Exchange:
    """It also owns the inbox, since its messages arrive among the program's notifications."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._agent = directory.agent
        self._mail = _Mail()
        self._answered: dict[bytes, bytes] = {}  # the latest answers, by tag
        self.inbox = Inbox(self._agent, self._mail.intercept)
        if self._agent.listen_port:
            password = bytearray(self._mail.password)
            self._agent.register(password, _PASSWORD_NAME, read_only=True, after=False)
            self._mail.bell, bell = socket.socketpair()
            weakref.finalize(self, self._mail.bell.close)
            arguments = weakref.ref(self), os.dup(self._agent.fileno()), bell
            threading.Thread(None, _listen, "haulway-nixl", arguments, daemon=True).start()

    # The listener

    def serve(self) -> None:
        """Answers the requests that have come."""
        if not self.inbox.is_full:
            self.inbox.collect()
        while self._mail.requests:
            tag = next(iter(self._mail.requests))
            event = self._mail.requests.pop(tag)
            with contextlib.suppress(errors.Error):  # the caller asks again, if it lives
                self._answer(tag, event)

    def _answer(self, tag: bytes, event: Event) -> None:
        request, caller = event.message[_SECRET_BYTES + _TAG_BYTES :], event.peer
        verb, body, forgotten = request[:1], request[1:], None
        answer = self._answered.get(tag, _DONE)
        try:
            if verb == FETCH:
                answer += self._directory.metadata()
            elif tag in self._answered:
                pass
            elif verb == LOAD:
                self._directory.load(body)
            elif verb == FORGET:
                forgotten = self._directory.withdraw(event.peer_name, event.peer_id)
            else:
                raise nixlNotSupportedError(f"the request {verb!r} is unknown")
        except nixlError as error:
            logger.warning("refused a request of %r: %s", event.peer_name, error)
            answer = _REFUSED + str(error).encode()
        if verb != FETCH:
            self._answered[tag] = answer
            if len(self._answered) > _KEPT_ANSWERS:
                del self._answered[next(iter(self._answered))]
        try:
            if caller:
                caller.notify(tag + answer, after=False)
        except errors.PeerLostError:
            self._directory.find(event.peer_name).reconnect()
        finally:
            if forgotten:  # only now, since the answer may leave on its connection
                self._directory.close_if_unused(forgotten.peer)

    # The caller

    def call(self, host: str, port: int, verb: bytes, body: bytes, seconds: float) -> bytes:
        """The body of the listener's answer. Either side may have started first."""
        if not host:
            raise nixlNotSupportedError(
                "haulway.nixl has no central metadata server: give the peer's ip_addr and port"
            )
        if not 0 < port < 1 << 16:
            raise nixlInvalidParamError(f"the port is {port}; it must be from 1 to 65535")
        address = f"[{host}]:{port}" if ":" in host and host[0] != "[" else f"{host}:{port}"
        tag = self._mail.tag_prefix + os.urandom(_SECRET_BYTES)
        deadline = time.monotonic() + seconds
        while True:
            try:
                answer = self._try(address, tag, verb + body, deadline)
                break
            except errors.TimeoutError as error:
                raise nixlRemoteDisconnectError(
                    f"{error}. The agent at {address} needs enable_listen_thread, and beyond "
                    "loopback both ends need the same HAULWAY_KEY"
                ) from error
            except errors.NotFoundError as error:
                raise nixlBackendError(f"the agent at {address} is not of haulway.nixl") from error
            except (errors.ClosedError, errors.StateError, errors.CancelledError) as error:
                # Another thread has removed this peer. Each request can be repeated.
                if time.monotonic() > deadline:
                    raise translate(error) from error
                time.sleep(_POLL_SECONDS)
            except errors.Error as error:
                raise translate(error) from error
        if answer[:1] != _DONE:
            raise nixlNotAllowedError(f"{address} refused: {answer[1:].decode(errors='replace')}")
        return answer[1:]

    def _try(self, address: str, tag: bytes, request: bytes, deadline: float) -> bytes:
        with contextlib.ExitStack() as stack:
            peer = self._agent.connect(address, _left(deadline))
            stack.callback(self._directory.close_if_unused, peer)
            answers = self._mail.answers[tag] = []
            stack.callback(self._mail.answers.pop, tag)
            message = self._read_password(peer, deadline) + tag + request
            due, pause = 0.0, _REPEAT_SECONDS
            while True:
                is_lost = peer.state == "lost"  # before the last look, since it may answer and exit
                self.inbox.collect()
                if answers:
                    return answers[0]
                if is_lost:
                    raise errors.PeerLostError(f'"{peer.name}" is gone: {peer.reason}')
                if time.monotonic() > deadline:
                    raise nixlRemoteDisconnectError(f"the agent at {address} did not answer")
                if time.monotonic() > due:
                    with contextlib.suppress(errors.AgainError):
                        peer.notify(message, after=False)
                    due, pause = time.monotonic() + pause, 2 * pause
                time.sleep(_POLL_SECONDS)

    def _read_password(self, peer: Peer, deadline: float) -> bytes:
        password = bytearray(_SECRET_BYTES)
        theirs = peer.lookup(_PASSWORD_NAME, _left(deadline))
        mine = self._agent.register(password, after=False)
        block = mine.address, theirs.address, _SECRET_BYTES
        with contextlib.closing(mine), peer.prepare_blocks("read", [block]) as transfer:
            transfer.post(after=False).wait(_left(deadline))
        return bytes(password)


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.1)
