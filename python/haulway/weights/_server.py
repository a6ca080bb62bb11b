"""Answers subscribers for one store: which version they get, and who else wants the same."""

import threading
import time
from dataclasses import dataclass

from .._threads import Thread
from ..agent import Agent
from ..errors import Error
from ._counting import Timeline
from ._grid import Parts
from ._mailbox import REPLY_TIMEOUT, Address, Mailbox, Message
from ._store import Copy, Store

_RELAYS = 4  # how many earlier subscribers one is told of, for each of its two stages


@dataclass
class _Member:
    address: Address
    heard_at: float
    request: Message | None = None  # that waits for its version
    hold: Copy | None = None  # that it reads
    serial: int = 0  # of the request that gave it that


@dataclass
class _Relay:
    address: Address
    contact: bytes
    base: int


class Server:
    """A subscriber holds a copy while it reads it, and publish() then writes to another.

    The mailbox's thread never waits for a pass, so subscribers always get a sign of life. Requests
    are answered on a second thread.
    """

    def __init__(self, agent: Agent, store: Store) -> None:
        self._agent, self.store = agent, store
        self.mailbox = Mailbox(agent)
        self._store_lock = threading.Lock()  # taken first; also covers the next two
        self._plans: dict[str, Parts] = {}
        self._queues: dict[tuple[int, str], list[_Relay]] = {}  # by version and group
        self._lock = threading.Lock()  # covers the members and the next three
        self._members: dict[int, _Member] = {}
        self._version = 0  # the newest, for those who cannot wait for the store's lock
        self._answering = False  # the second thread runs
        self._has_news = False  # for that thread
        store.open()
        self._timeline = Timeline()
        self.mailbox.listen(self._on_message)

    def _on_message(self, message: Message, sender: Address) -> None:
        message["received"] = time.monotonic()
        with self._lock:
            member = self._members.setdefault(sender.mailbox, _Member(sender, 0))
            member.address, member.heard_at = sender, time.monotonic()
            self.store.keeps_deltas |= bool(message.get("deltas"))
            if message["kind"] != "alive":
                member.hold = None
                member.request = message if message["kind"] == "hold" else None
                self._tell_if_early(member)
        if message["kind"] == "hold":
            self._wake()
        else:
            self.mailbox.send(
                sender, "heard", what=message["kind"], **self._timeline.report(message)
            )

    def _tell_if_early(self, member: _Member) -> None:
        """Lets a subscriber tell a version that is still to come from an answer on its way."""
        request = member.request or {}
        if isinstance(version := request.get("version"), int) and version > self._version:
            serial, report = request.get("serial", 0), self._timeline.report(request, self._version)
            self.mailbox.send(member.address, "early", serial=serial, at=self._version, **report)

    def _wake(self) -> None:
        with self._lock:
            if not any(member.request for member in self._members.values()):
                return
            starts, self._answering, self._has_news = not self._answering, True, True
        if starts:
            Thread("haulway-weights", self._agent._handle, self._answer_news).start()

    def _answer_news(self) -> None:
        while True:
            with self._lock:
                self._answering, self._has_news = self._has_news, False
                if not self._answering:
                    return
            with self._store_lock:
                self._answer_all()

    def _answer_all(self) -> None:
        with self._lock:
            waiting = [(member, member.request) for member in self._members.values()]
        for member, request in waiting:
            if not request or not self.mailbox.is_open:
                continue
            try:
                answer = self._answer(member, request)
            except (Error, ValueError, TypeError, LookupError, AttributeError) as error:
                answer = "refused", {"reason": str(error)}, None
            with self._lock:
                if not answer or member.request is not request:
                    continue
                kind, fields, member.hold = answer
                member.request, member.serial = None, request.get("serial", 0)
            self.mailbox.send(member.address, kind, serial=member.serial, **fields)

    def _answer(self, member: _Member, request: Message) -> tuple[str, Message, Copy | None] | None:
        """None while the version is still to come."""
        key, version = request["plan"], request["version"]
        if key not in self._plans:
            parts = Parts(request["piece"], request["start"], request["shape"])
            self.store.admit(parts)
            self._plans[key] = parts
        if not (copies := [copy for copy in self.store.copies() if copy.version >= version]):
            return None
        copy = copies[-1 if request["newest"] else 0]
        base = request["base"] if request["deltas"] else 0
        fields = self.store.describe(copy, key, self._plans[key], base, request["grid"])
        if "contact" in request:
            relay = _Relay(member.address, bytes(request["contact"]), request["base"])
            fields |= self._enqueue((copy.version, request["group"]), relay)
        fields |= self._timeline.report(request, copy.version)
        return "held", fields | {"at": self._version}, copy

    def _enqueue(self, key: tuple[int, str], new: _Relay) -> Message:
        """Names the last ones ahead of it, the nearest first. Each reads only from earlier ones, so
        they form a chain and never a circle."""
        queue = self._queues.setdefault(key, [])
        mailboxes = [relay.address.mailbox for relay in queue]
        if new.address.mailbox in mailboxes:
            ahead = queue[: mailboxes.index(new.address.mailbox)]
        else:
            ahead = queue[:]
            queue.append(new)
        named: list[_Relay] = []
        alike = 0
        for relay in reversed(ahead):
            is_alike = relay.base == new.base
            if (
                len(named) < _RELAYS or (is_alike and alike < _RELAYS)
            ) and relay.address.is_connected():
                named.append(relay)
                alike += is_alike
        contacts = {f"contact{n}": relay.contact for n, relay in enumerate(named)}
        return {"relays": [[relay.address.mailbox, relay.base] for relay in named], **contacts}

    def _make_way(self) -> None:
        """Sees to it that nobody reads the copy that publish() writes."""
        store, now = self.store, time.monotonic()
        with self._lock:
            for member in list(self._members.values()):
                if member.address.state() == "lost":
                    del self._members[member.address.mailbox]
                elif member.hold and now - member.heard_at > REPLY_TIMEOUT:
                    self._cut_off(member)
            held = [member.hold for member in self._members.values()]
        spare_is_held = store.spare is not None and store.spare in held
        if store.current not in held:
            if not spare_is_held:
                store.drop_spare()
        elif spare_is_held or not store.set_aside():
            with self._lock:
                for member in self._members.values():
                    if member.hold is store.current:
                        self._cut_off(member)

    def _cut_off(self, member: _Member) -> None:
        member.hold = None
        self.mailbox.send(member.address, "replaced", serial=member.serial)

    def publish(self, version: int, is_given: bool) -> None:
        """`is_given`: the number is the program's, and not the publisher's own count."""
        self._timeline.begin(version, is_given)
        with self._store_lock:
            self._answer_all()  # or a trainer that never pauses would keep the other thread out
            self._make_way()
            self.store.publish(version)
            self._timeline.end(version)
            kept = [copy.version for copy in self.store.copies()]
            self._queues = {key: queue for key, queue in self._queues.items() if key[0] in kept}
            with self._lock:
                self._version = version
                for member in self._members.values():
                    self._tell_if_early(member)
        self._wake()

    def close(self) -> None:
        with self._store_lock:
            self.mailbox.close()
            with self._lock:
                members = list(self._members.values())
            for member in members:
                if member.address.is_connected():
                    self.mailbox.send(member.address, "closed")
            self.store.close()
