"""One of NIXL's transfer requests, on a Haulway transfer."""

import contextlib
import threading
import time
from typing import NamedTuple

from .. import errors
from ..transfer import Transfer
from .directory import Contact
from .errors import (
    nixlCancelledError,
    nixlError,
    nixlNotPostedError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
    translate,
    translated,
)
from .inbox import notification

# A peer that exits deregisters its memory first. A revocation is reported only after this long, so
# that the exit which follows it can be reported in its place.
_EXIT_SECONDS = 0.25


class nixlXferTelemetry(NamedTuple):
    """Of a request's last post. Times are in microseconds."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int


class nixl_xfer_handle:
    """`layers` is the number of layers if the request took the paged form, and 0 for a list.

    Its states are:
    NEW       it was never posted.
    DEFERRED  it was posted and has not started, since the peer has no room for its notification.
    STARTING  the library has been called. Only an interrupt leaves it in this state.
    PROC      it has started.
    DONE      every byte is placed.
    ERR       its failure has been raised.
    """

    # What a request starts with.
    lease: str | None = None  # of the peer's, under which it is posted; NIXL has no such thing
    _state = "NEW"
    _failure: nixlError | None = None
    _revoked_at = 0.0
    _times = 0, 0  # when its post began and returned

    def __init__(
        self,
        transfer: Transfer,
        blocks: int,
        nbytes: int,
        layers: int,
        message: bytes | str,
        contact: Contact,
    ) -> None:
        self.transfer = transfer
        self.layers = layers
        self._size = nbytes, blocks
        self._message = notification(message)
        self._contact = contact
        self._lock = threading.RLock()  # for the state, since any thread may post or check

    def post(self, message: bytes | str) -> str:
        with self._lock:
            if self._state not in ("NEW", "DONE", "ERR") and self._is_running():
                raise nixlRepostActiveError("the request is still in progress")
            if message:
                self._message = notification(message)
            began = time.monotonic_ns()
            self._state, self._failure = "DEFERRED", None
            try:
                return self._advance()
            finally:
                self._times = began, time.monotonic_ns()

    def check(self) -> str:
        with self._lock:
            return self._advance()

    def _is_running(self) -> bool:
        try:
            return self._advance() == "PROC" and not self._failure
        except nixlError:
            return False

    def _start(self) -> None:
        self._state = "STARTING"
        try:
            self.transfer.post(notify=self._message or None, lease=self.lease, after=False)
        except errors.PeerLostError:
            self._contact.reconnect()
            self.transfer.post(notify=self._message or None, lease=self.lease, after=False)
        self._state = "PROC"

    def _advance(self) -> str:
        """Gives "PROC" or "DONE", or raises. The caller holds the lock."""
        if self._state == "NEW":
            raise nixlNotPostedError("the request has not been posted")
        if self._failure:
            return self._report(self._failure)
        try:
            if self._state == "PROC":
                if self.transfer.done():
                    self._state = "DONE"
            elif self._state == "DEFERRED":
                self._start()
            elif self._state == "STARTING":
                # It may have started or not. Another post could double its notification.
                with contextlib.suppress(errors.StateError):
                    self.transfer.cancel()
                raise nixlCancelledError("the post was interrupted")
        except errors.AgainError:
            self._state = "DEFERRED"
            with translated:
                self._contact.peer.agent.progress()
        except errors.Error as error:
            self._failure = translate(error)
            self._revoked_at = time.monotonic() if isinstance(error, errors.RevokedError) else 0
            return self._report(self._failure)
        return "DONE" if self._state == "DONE" else "PROC"

    def _report(self, failure: nixlError) -> str:
        if self._revoked_at:
            peer = self._contact.peer
            with translated:
                peer.agent.progress()
                if peer.state == "lost":
                    failure = nixlRemoteDisconnectError(f'"{peer.name}" is gone: {peer.reason}')
                elif time.monotonic() < self._revoked_at + _EXIT_SECONDS:
                    return "PROC"
        self._state, self._failure, self._revoked_at = "ERR", failure, 0
        # A copy, since an exception that is kept would keep its traceback, and so this request.
        raise type(failure)(*failure.args)

    def telemetry(self) -> nixlXferTelemetry:
        with self._lock:
            if self._advance() != "DONE":
                raise nixlRepostActiveError("the request is still in progress")
            began, posted = self._times
            with translated:
                ended = began + int(self.transfer.info.duration * 1e9)
        posting, moving = (max(1, (end - began) // 1000) for end in (posted, max(posted, ended)))
        return nixlXferTelemetry(began // 1000, posting, moving, *self._size)

    def release(self) -> None:
        """Stops it. If that cannot be made sure within the option busy_timeout, it raises, and is
        to be repeated: a stopped peer may still place what it was sent."""
        try:
            if self._state == "DONE":  # there is nothing to wait for
                self.transfer._release()
            else:
                self.transfer.close(0)
        except errors.ClosedError:
            pass
        except errors.Error as error:
            raise translate(error) from error

    def __del__(self) -> None:
        if self._state in ("STARTING", "PROC"):
            with contextlib.suppress(errors.Error):
                self.release()
