"""A subscriber's talk with the publishers: it makes them all hold one version while it reads."""

import itertools
import math
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._shards import Column
from .._waiting import Deadline
from ..agent import Agent
from ..errors import BlobError, ClosedError, InvalidError, PeerLostError, StateError, TimeoutError
from ._counting import Bounds, restarted
from ._inbox import Inbox
from ._jobs import DeltaJob, cell_boxes
from ._mailbox import REPLY_TIMEOUT, Address, Mailbox, Message
from ._passes import DELTA_ALIGNMENT, Boxes
from ._plan import Plan, fingerprint
from .errors import VersionGoneError

_TEND_SECONDS, _ALIVE_SECONDS = 0.04, 1.0
_RELEASE_SECONDS = 1.0  # the longest wait for the publishers to confirm the end of a pull
_ANSWER_SECONDS = 2.0  # a publisher has this long to answer, however short the timeout
_NAMED = 8  # publishers in an error, for each version
_PAUSE_SECONDS = 0.1  # without a new version for this long, the trainer is not racing ahead
_ROUNDS = 16  # of questions at most, while it is open whether a publisher has restarted
_REMEDY = (
    "make a new Publisher on every rank, and a new Subscriber with their tickets. To let one rank "
    "restart alone, have all call publish(version=step)"
)


class Replaced(Exception):
    """The version that this pull aims at cannot be had, so it starts again."""


class Link:
    """To one source."""

    def __init__(self, agent: Agent, plan: Plan, number: int, deltas: bool | None) -> None:
        self._agent = agent
        self.source, self.parts = plan.sources[number], plan.parts[number]
        self.key = fingerprint(*self.parts)
        self.peer = agent.load(self.source.blob)
        # Between GPUs a copy may be faster. Then this is None until a transfer has shown its path.
        both_on_gpus = self.source.on_gpu and plan.main.ordinal >= 0
        self.deltas = deltas if deltas is not None or both_on_gpus else True
        self.is_known = False  # it has our parts
        self.is_closed = False
        self.serial = 0  # of our last request
        self.request: Message | None = None  # not sent yet
        self.offer: Message | None = None  # its answer
        self.is_early = False  # it has said that the version is still to come
        self.at = 0  # its newest version, when it last answered
        self.bounds = Bounds(self.source)
        self.is_released = True
        self.heard_at = self.asked_at = 0.0
        self.round_trip = math.inf
        self.grids: dict[int, tuple[Boxes, NDArray[np.bool_]]] = {}
        self._blobs: dict[str, bytes] = {}

    @property
    def address(self) -> Address:
        return Address(self.peer._handle, self.source.mailbox)

    def reconnect(self) -> None:
        if self.address.state() == "lost":
            self.peer, self._blobs = self._agent.load(self.source.blob), {}

    def load_blobs(self, offer: Message) -> None:
        for name in "blob", "ring_blob":
            if name in offer and self._blobs.get(name) != offer[name]:
                self._agent.load(offer[name])
                self._blobs[name] = offer[name]

    def wants_deltas(self) -> bool:
        return not self.peer.same_host if self.deltas is None else self.deltas


def _names(links: list[Link]) -> str:
    names = ", ".join(sorted(repr(link.source.name) for link in links)[:_NAMED])
    more = f" and {len(links) - _NAMED} more" if len(links) > _NAMED else ""
    return f"publisher{'s' * (len(links) > 1)} {names}{more}"


class Sources:
    def __init__(
        self, agent: Agent, plan: Plan, mailbox: Mailbox, inbox: Inbox, deltas: bool | None
    ) -> None:
        self._plan, self._mailbox, self._inbox = plan, mailbox, inbox
        self.links = [Link(agent, plan, n, deltas) for n in range(len(plan.sources))]
        self._by_mailbox = {link.source.mailbox: link for link in self.links}
        self._serials = itertools.count(1)
        self._tended_at = 0.0
        self._is_replaced = False
        self._count_alike = len(self.links) == 1  # it is settled that their numbers agree
        self._has_news = False  # about that
        self.contact: bytes | None = None  # with which others reach us, if we relay

    def hear(self, sender: Address) -> None:
        """On the mailbox's thread, since the one that pulls may be busy for long."""
        if link := self._by_mailbox.get(sender.mailbox):
            link.heard_at = time.monotonic()

    def on_message(self, message: Message, sender: Address) -> None:
        if not (link := self._by_mailbox.get(sender.mailbox)):
            return
        kind = message["kind"]
        if "ages" in message and not self._count_alike:
            link.bounds.add(message)
            if message.get("serial") == link.serial:
                link.bounds.counted, self._has_news = message["counted"], True
        if kind == "closed":
            link.is_closed = True
        elif kind == "heard":
            link.round_trip = min(link.round_trip, message["received"] - message["sent"])
            link.is_released |= message["what"] == "release" and not link.serial
        elif message["serial"] != link.serial:
            pass
        elif kind == "held":
            link.offer, link.is_known, link.at = message, True, message["at"]
        elif kind == "early":
            link.is_early, link.at = True, message["at"]
        elif kind == "replaced":
            self._is_replaced = True
        else:
            raise InvalidError(f"publisher {link.source.name!r} refused: {message['reason']}")

    def tend(self, at_once: bool = False) -> None:
        """Sends what is due. It raises if a publisher is gone, or has replaced our version."""
        now = time.monotonic()
        if not self._mailbox.is_open:
            raise ClosedError("the subscriber or its agent has been closed")
        if self._is_replaced:
            raise Replaced
        if now - self._tended_at < _TEND_SECONDS and not at_once:
            return
        self._tended_at = now
        for link in self.links:
            name, state = link.source.name, link.peer.state
            if link.is_closed:
                raise PeerLostError(f"publisher {name!r} has been closed")
            if state == "lost":
                raise PeerLostError(f"publisher {name!r} is lost: {link.peer.reason}")
            if link.asked_at > link.heard_at and now - link.asked_at > REPLY_TIMEOUT:
                raise PeerLostError(f"publisher {name!r} does not answer: it is closed or frozen")
            if state != "connected":
                continue
            if link.asked_at <= link.heard_at and now - link.asked_at > _ALIVE_SECONDS:
                self._mailbox.send(link.address, "alive", sent=now)
                link.asked_at = now
            if link.request and self._send(link, link.request):
                link.request, link.is_released = None, False

    def _send(self, link: Link, request: Message) -> bool:
        fields = {
            "sent": time.monotonic(),
            "plan": link.key,
            "deltas": link.wants_deltas(),
            "grid": max(link.grids, default=-1),
        }
        if not link.is_known:
            fields |= link.parts._asdict()
        if self.contact and link is self.links[0]:
            fields |= {"contact": self.contact, "group": self._plan.group}
        return self._mailbox.send(link.address, "hold", serial=link.serial, **request, **fields)

    def _ask(self, links: list[Link], version: int, base: int, newest: bool = False) -> None:
        for link in links:
            link.serial, link.offer, link.is_early = next(self._serials), None, False
            link.request = {"version": version, "base": base, "newest": newest}
        self.tend(at_once=True)

    def _collect(self, deadline: Deadline, version: int, is_a_guess: bool = False) -> None:
        """A version that `is_a_guess` is given up if the trainer pauses before it."""
        pause = Deadline(_PAUSE_SECONDS if is_a_guess else None)
        answers = Deadline(_ANSWER_SECONDS)
        while waiting := [link for link in self.links if not link.offer]:
            if len(waiting) == len(self.links) and not pause.left_us():
                raise Replaced
            if is_connecting := any(link.request for link in waiting):
                time.sleep(0.002)  # no message tells of a connection
            for message in self._inbox.take(wait=not is_connecting):
                self.on_message(*message)
            self.tend(at_once=is_connecting)
            while self._has_news and all(link.offer or link.is_early for link in self.links):
                self._has_news = False
                self._check_counts(deadline)
            if deadline.left_us() or all(link.offer for link in waiting):
                continue
            if not (silent := [link for link in waiting if not link.offer and not link.is_early]):
                raise self._not_published(version)
            if not answers.left_us():
                raise TimeoutError(f"no answer has come in time from {_names(silent)}")

    def _check_counts(self, deadline: Deadline) -> None:
        bounds = [link.bounds for link in self.links]
        for rounds_left in range(_ROUNDS, -1, -1):
            if (found := restarted(bounds, surely=True)).any():
                old, new = (_names(self._chosen(each)) for each in found.nonzero())
                raise StateError(
                    f"{new} began to count versions later than {old}, as after a restart, so one "
                    f"number would mix steps: {_REMEDY}"
                )
            if not rounds_left or not (doubt := restarted(bounds, surely=False)).any():
                return
            self._ask_ages(self._chosen(np.argwhere(doubt)), deadline)

    def _chosen(self, numbers: NDArray[np.intp]) -> list[Link]:
        return [self.links[number] for number in np.unique(numbers)]

    def _ask_ages(self, links: list[Link], deadline: Deadline) -> None:
        now, answers = time.monotonic(), Deadline(_ANSWER_SECONDS)
        for link in links:
            self._mailbox.send(link.address, "alive", sent=time.monotonic())
        while silent := [link for link in links if link.bounds.answered < now]:
            if not deadline.left_us() and not answers.left_us():
                raise TimeoutError(f"no answer has come in time from {_names(silent)}")
            for message in self._inbox.take():
                self.on_message(*message)
            self.tend()

    def _not_published(self, version: int) -> TimeoutError:
        versions = sorted({link.at for link in self.links}, reverse=True)
        if len(versions) == 1:
            state = f"is at version {versions[0]}" if versions[0] else "has not called publish()"
            return TimeoutError(f"version {version} was not published in time: the trainer {state}")
        ranks = "; ".join(
            f"version {at} at {_names([link for link in self.links if link.at == at])}"
            for at in versions
        )
        return TimeoutError(
            f"version {version} was not published by all ranks in time: {ranks}. Each rank must "
            f"call publish() for each version. If one has restarted, {_REMEDY}"
        )

    def hold(
        self, least: int, exact: bool, base: int, deadline: Deadline, aim: Callable[[int], None]
    ) -> list[Message]:
        """Each source's offer of one version: `least`, or unless `exact` the newest from that on.

        `aim` hears of each version that is asked for.
        """
        self._is_replaced = False
        for link in self.links:
            link.reconnect()
            link.serial, link.asked_at = 0, 0.0
        for message in self._inbox.take(wait=False):
            self.on_message(*message)
        aim(least)
        self._ask(self.links, least, base, newest=not exact)
        self._collect(deadline, least)
        for attempt in itertools.count():
            versions = [link.offer["version"] if link.offer else 0 for link in self.links]
            latest = max(versions)
            if exact and latest != least:
                raise VersionGoneError(f"version {least} is gone: a publisher is at {latest}")
            if min(versions) == latest:
                break
            # A trainer that makes versions faster than messages travel is asked for a later one.
            lead = 0 if attempt < 2 else 1 << min(attempt - 2, 10)
            behind = [
                link for link, has in zip(self.links, versions, strict=True) if has < latest + lead
            ]
            aim(latest + lead)
            self._ask(behind, latest + lead, base)
            self._collect(deadline, latest + lead, is_a_guess=lead > 0)
        self._count_alike = True
        offers = [link.offer for link in self.links if link.offer]
        for link, offer in zip(self.links, offers, strict=True):
            if offer["digests"].shape != link.parts.piece.shape:
                raise BlobError(f"publisher {link.source.name!r} has sent digests of other parts")
            link.load_blobs(offer)
        return offers

    def deltas(self, offers: list[Message]) -> DeltaJob | None:
        found: list[tuple[int, int, Boxes, Column]] = []
        for number, (link, offer) in enumerate(zip(self.links, offers, strict=True)):
            for step, grid in enumerate(offer.get("grids", ())):
                if f"cells{grid}" in offer:
                    link.grids[grid] = cell_boxes(self._plan, number, offer[f"cells{grid}"])
                cells, is_on_main = link.grids[grid]
                offsets, lengths = offer[f"ranges{step}"].astype(np.int64) * DELTA_ALIGNMENT
                if (chosen := (lengths > 0) & is_on_main).any():
                    cells = cells.take(chosen)
                    cells.rows["delta_length"] = lengths[chosen]
                    found.append((number, step, cells, offer["ring"] + offsets[chosen]))
            link.grids = dict(sorted(link.grids.items())[-1:])
        return DeltaJob(found, int(self._plan.group[:7], 16)) if found else None

    def release(self, wait: bool) -> None:
        """With `wait`, a publish() that follows the pull's end finds the copy free."""
        now = time.monotonic()
        for link in self.links:
            link.serial, link.request, link.offer = 0, None, None
            if not link.is_released:
                link.is_released = not link.address.is_connected() or not self._mailbox.send(
                    link.address, "release", sent=now, deltas=link.wants_deltas()
                )
        deadline = Deadline(_RELEASE_SECONDS if wait else 0)
        while deadline.left_us() and not all(k.is_released or k.is_closed for k in self.links):
            for message in self._inbox.take():
                self.on_message(*message)
