"""Leases, with which the owner of memory stops the transfers of one request."""

import functools
import hashlib
from typing import Any, NoReturn

from . import _arguments
from ._arguments import Seconds
from ._library import binding
from ._waiting import Deadline, Stopping, refuse_pickling
from .errors import InvalidError

# Text, such as a request's id, stands for a 64-bit hash of it.
LeaseId = int | str | bytes


def number_of(lease: LeaseId) -> int:
    if isinstance(lease, str | bytes):
        data = lease.encode(errors="surrogatepass") if isinstance(lease, str) else lease
        return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little") or 1
    if isinstance(lease, Lease):
        raise InvalidError("a post takes the `id` of the peer's lease, not a Lease")
    if not (number := _arguments.unsigned(lease, "a lease's id")):
        raise InvalidError("a lease's id is 0, which no lease has")
    return number


def _duration_us(seconds: Seconds) -> int:
    if not _arguments.seconds(seconds, "a lease's duration") > 0:
        raise InvalidError(f"a lease lasts some seconds above 0, or None for ever, not {seconds!r}")
    return max(1, _arguments.microseconds(seconds))


def _revoke(agent: binding.Agent, ids: list[int], timeout: Seconds = None) -> None:
    deadline = Deadline(timeout)
    for id in ids:
        deadline.insist(
            lambda id: agent._revoke_lease(id, min(deadline.left_us(), binding.SLICE_US)), id
        )


class Lease:
    """A request's right to access this agent's memory. It comes from Agent.lease().

    The lease stays open if the program drops it, but the end of a `with` block revokes it.
    """

    __slots__ = ("_agent", "_ids", "_undo")

    def __init__(self, agent: binding.Agent) -> None:
        self._agent = agent
        self._ids: list[int] = []  # its id, once it is open
        self._undo: Any = functools.partial(_revoke, agent, self._ids)

    def _open(self, seconds: Seconds, chosen: LeaseId | None) -> None:
        duration_us = _duration_us(seconds)
        self._agent._open_lease(self._ids, 0 if chosen is None else number_of(chosen), duration_us)

    @property
    def id(self) -> int:
        """The number that a peer passes to read() or write() as `lease`."""
        return self._ids[0]

    def __repr__(self) -> str:
        return f"<haulway.Lease {self.id}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "send its `id`")

    def extend(self, seconds: Seconds) -> None:
        """Makes the lease last at least this long from now. Raises RevokedError if it has ended."""
        self._agent._check()
        self._agent._extend_lease(self.id, _duration_us(seconds))

    def revoke(self, timeout: Seconds = None) -> None:
        """Fails the lease's transfers, running or future. Afterwards their pages can be reused.

        It waits while a frozen peer could still be copying, and raises BusyError after `timeout`.
        A LEASE_ENDED event then says when the pages are free. One may also follow a long wait.
        """
        with Stopping(self._agent):
            _revoke(self._agent, self._ids, timeout)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:
            _revoke(self._agent, self._ids)
        else:
            self.revoke()
