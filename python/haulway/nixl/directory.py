"""Behind a nixl_agent: one Haulway agent, its registered ranges and its peers by name."""

import logging
import secrets
import threading
import time
from dataclasses import dataclass, field

from .. import errors
from ..agent import Agent
from ..peer import Peer
from ..view import View
from .descs import DRAM_SEG, VRAM_SEG, nixl_mem_t, nixlRegDList
from .errors import (
    nixlBackendError,
    nixlError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNotFoundError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
    translate,
    translated,
)
from .prepped import Coverage

logger = logging.getLogger("haulway.nixl")

Range = tuple[nixl_mem_t, int, int]
# How long a standalone notification waits for a peer that has stopped reading them.
_NOTIFY_SECONDS = 10
# How long a peer that was lost has to answer again, before another may take its name.
_COMEBACK_SECONDS = 1


@dataclass
class _Registration:
    view: View | None  # None for an empty range
    users: int = 1


@dataclass
class Contact:
    peer: Peer
    blob: bytes
    coverages: dict[nixl_mem_t, Coverage] = field(default_factory=dict)

    def reconnect(self) -> None:
        self.peer.agent.load(self.blob)

    def is_alive(self) -> bool:
        """Asks the peer, since an idle connection outlasts a crashed host. It waits for the answer
        or the loss, and so for a silent peer as long as the option `timeout`."""
        try:
            timeout = None
            if self.peer.state == "lost":
                timeout = _COMEBACK_SECONDS
                self.reconnect()
            # Only the peer can say that it never opened this lease.
            with self.peer.prepare_blocks("write", []) as question:
                question.post(lease=secrets.token_hex(16), after=False).wait(timeout)
        except (errors.RevokedError, errors.DeniedError):
            pass
        except (errors.PeerLostError, errors.TimeoutError):
            return False
        except (errors.ClosedError, errors.StateError, errors.CancelledError):
            return False  # another thread has removed it
        return True

    def blame(self, error: errors.Error) -> nixlError:
        """For a failed prepare. A peer that exits withdraws its memory first."""
        with translated:
            if isinstance(error, errors.RangeError) and self.peer.state == "lost":
                return nixlRemoteDisconnectError(f'"{self.peer.name}" is gone: {self.peer.reason}')
        return translate(error)


def _ranges(descs: nixlRegDList) -> list[Range]:
    return [(descs.type, address, length) for address, length, _ in descs.table.tolist()]


def _check_memory(kind: nixl_mem_t) -> None:
    if kind not in (DRAM_SEG, VRAM_SEG):
        raise nixlNotSupportedError(f"haulway.nixl moves DRAM and VRAM, and no {kind.name}")


def _try_to_close(peer: Peer) -> bool:
    with translated:
        try:
            peer.close(0)
        except errors.BusyError:
            return False
        except errors.PeerLostError as error:
            logger.warning("notifications to %r may be lost: %s", peer.name, error)
        except errors.ClosedError:
            pass
    return True


class Directory:
    def __init__(self, name: str, options: dict[str, str]) -> None:
        self.agent = Agent(name, **options)  # type: ignore[arg-type]
        self._lock = threading.RLock()  # for the two below
        self._registrations: dict[Range, _Registration] = {}
        self._coverages: dict[nixl_mem_t, Coverage] = {}
        self._contacts_lock = threading.RLock()
        self._contacts: dict[str, Contact] = {}

    # This agent's memory

    def register(self, descs: nixlRegDList) -> None:
        """All of the ranges or none. One may be registered several times, and is counted."""
        _check_memory(descs.type)
        done: list[Range] = []
        try:
            for each in _ranges(descs):
                self._add(each, descs.tensors)
                done.append(each)
        except errors.Error as error:
            self._remove(done)
            raise nixlBackendError(f"descriptor {len(done)}: {error}") from error

    def _add(self, each: Range, tensors: object) -> None:
        kind, address, length = each
        with self._lock:
            if known := self._registrations.get(each):
                known.users += 1
                return
            view = None
            if length:
                on_gpu = kind == VRAM_SEG
                view = self.agent.register_address(
                    address, length, on_gpu=on_gpu, keep=tensors, after=False
                )
            self._registrations[each] = _Registration(view)
            self._coverages.clear()

    def _find(self, ranges: list[Range]) -> list[View]:
        for kind, address, length in ranges:
            if (kind, address, length) not in self._registrations:
                raise nixlNotFoundError(f"{kind.name} {address:#x}+{length} is not registered")
        views = (self._registrations[each].view for each in ranges)
        return [view for view in views if view is not None]

    def _remove(self, ranges: list[Range]) -> None:
        unused = []
        with self._lock:
            self._find(ranges)
            for each in ranges:
                if known := self._registrations.get(each):
                    known.users -= 1
                    if not known.users:
                        unused.append(self._registrations.pop(each).view)
            self._coverages.clear()
        for view in unused:
            if view is not None:
                view.close()

    def deregister(self, descs: nixlRegDList) -> None:
        with translated:
            self._remove(_ranges(descs))

    def metadata(self, descs: nixlRegDList | None = None) -> bytes:
        with self._lock, translated:
            views = None if descs is None else self._find(_ranges(descs))
            return self.agent.blob(views, after=False)

    # Peers

    def load(self, blob: bytes) -> Contact:
        """An agent that has restarted takes its predecessor's place. A live one keeps its name."""
        if b"nixlSerDes" in blob[:16]:
            raise nixlMismatchError(
                "this metadata is of an agent of the package nixl: both ends must use haulway.nixl"
            )
        with translated:
            dead = None
            while True:
                with self._contacts_lock:
                    contact = Contact(self.agent.load(blob), bytes(blob))
                    name, number = contact.peer.name, contact.peer.id
                    earlier = self._contacts.get(name)
                    has_my_name = name == self.agent.name and number != self.agent.id
                    if not has_my_name and (not earlier or earlier.peer.id in (number, dead)):
                        self._contacts[name] = contact
                        break
                if has_my_name or not earlier or earlier.is_alive():
                    self.close_if_unused(contact.peer)
                    raise nixlNotAllowedError(
                        f'another live agent has the name "{name}": give each agent its own'
                    )
                dead = earlier.peer.id
            if earlier and earlier.peer.id != number:
                self.close_if_unused(earlier.peer)
        return contact

    def find(self, name: str | bytes) -> Contact:
        """The agent's own name gives itself, with the memory that it has now."""
        name = name.decode() if isinstance(name, bytes) else name
        if name == self.agent.name:
            return self.load(self.metadata())
        if not (contact := self._contacts.get(name)):
            raise nixlNotFoundError(f'the metadata of "{name}" is not loaded')
        return contact

    def withdraw(self, name: str, number: int) -> Contact | None:
        """Takes the name from the agent with this id, if it has it. The connection stays."""
        with self._contacts_lock:
            contact = self._contacts.get(name)
            return self._contacts.pop(name) if contact and contact.peer.id == number else None

    def close_if_unused(self, peer: Peer) -> None:
        """Disconnects, unless that agent's metadata is loaded. It waits until the peer has taken
        the notifications that were sent to it, or is lost."""
        # After the first try, a load gets a new connection. Before it, a load would get this one.
        with self._contacts_lock:
            contact = self._contacts.get(peer.name)
            if (contact and contact.peer.id == peer.id) or _try_to_close(peer):
                return
        while not _try_to_close(peer):
            time.sleep(0.001)

    def remove(self, name: str | bytes) -> None:
        peer = self.find(name).peer
        self.withdraw(peer.name, peer.id)
        self.close_if_unused(peer)

    def coverage(self, contact: Contact | None, kind: nixl_mem_t) -> Coverage:
        """The registered memory of a peer, or with None this agent's."""
        _check_memory(kind)
        with self._lock, translated:
            cache = contact.coverages if contact else self._coverages
            if kind not in cache and contact:
                cache[kind] = Coverage(
                    (view.address, view.nbytes)
                    for view in contact.peer.regions()
                    if (view.device == "cpu") == (kind == DRAM_SEG)
                )
            elif kind not in cache:
                cache[kind] = Coverage(each[1:] for each in self._registrations if each[0] == kind)
            return cache[kind]

    def notify(self, name: str | bytes, message: bytes) -> None:
        """NIXL has no "try again", so a full window becomes a wait, and at last an error."""
        contact, deadline = self.find(name), 0.0
        try:
            while True:
                try:
                    return contact.peer.notify(message, after=False)
                except errors.AgainError:
                    deadline = deadline or time.monotonic() + _NOTIFY_SECONDS
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.0001)
                    self.agent.progress()
                except errors.PeerLostError:
                    # For the next one. Queueing this one would hide the loss from the caller.
                    contact.reconnect()
                    raise
        except errors.Error:
            with translated:  # entered only now, since that takes a third of a notification's time
                raise
