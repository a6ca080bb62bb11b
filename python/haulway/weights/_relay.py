"""The side of a subscriber that lets others of its group read the chunks that it has."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._jobs import DENSE
from ._mailbox import Address, Mailbox, Message


class _Follower(NamedTuple):
    address: Address
    version: int
    job: str
    sent: float  # its clock when it asked
    reads: bool  # and so is told of each chunk at once; else it only watches


class Relay:
    """Followers read our memory directly, and check what they got against their digests."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._lock = threading.Lock()
        self._version = 0
        self._aim = 0  # the version that a running pull asks for or reads; else 0
        self._has: dict[str, NDArray[np.bool_]] = {}  # for each job of that version, by chunk
        self._access: dict[str, Message] = {}  # where those chunks lie, and a blob for that
        self._followers: dict[int, _Follower] = {}
        self._told: dict[int, Message] = {}  # the access that each follower has

    def on_message(self, message: Message, sender: Address) -> None:
        with self._lock:
            if message["kind"] == "leave":
                self._followers.pop(sender.mailbox, None)
                return
            follower = _Follower(sender, *(message[key] for key in _Follower._fields[1:]))
            self._followers[sender.mailbox] = follower
            if message["is_new"]:
                self._told.pop(sender.mailbox, None)
            self._tell(follower)

    def _will_start(self, follower: _Follower) -> bool:
        if self._version < follower.version:
            return 0 < self._aim <= follower.version
        is_to_come = follower.job == DENSE or not self._has
        return self._version == follower.version == self._aim and is_to_come

    def _tell(self, follower: _Follower) -> None:
        address, version, job, sent, _ = follower
        has = self._has.get(job) if version == self._version else None
        is_usable = self._will_start(follower) if has is None else self._aim == version or has.all()
        fields: Message = {"version": version, "job": job, "sent": sent, "usable": bool(is_usable)}
        if is_usable and has is not None:
            fields["has"] = np.packbits(has).tobytes()
            if self._told.get(address.mailbox) is not self._access[job]:
                fields |= self._access[job]
                self._told[address.mailbox] = self._access[job]
        if not self._mailbox.send(address, "chunks", **fields) or not is_usable:
            self._followers.pop(address.mailbox, None)
            self._told.pop(address.mailbox, None)

    def _tell_all(self) -> None:
        for follower in list(self._followers.values()):
            self._tell(follower)

    def has_followers(self) -> bool:
        return bool(self._followers)

    def aim(self, version: int) -> None:
        """A pull asks for this version; or with 0, it has ended."""
        with self._lock:
            self._aim = version
            self._tell_all()

    def begin(self, version: int) -> None:
        """What we have had is about to be overwritten."""
        with self._lock:
            self._version = self._aim = version
            self._has, self._access = {}, {}
            self._tell_all()

    def offer(self, job: str, has: NDArray[np.bool_], access: Message) -> None:
        with self._lock:
            self._has[job], self._access[job] = has, access
            self._tell_all()

    def add(self, job: str, chunks: list[int]) -> None:
        with self._lock:
            if job in self._has:
                self._has[job][chunks] = True
                for follower in [each for each in self._followers.values() if each.reads]:
                    self._tell(follower)
