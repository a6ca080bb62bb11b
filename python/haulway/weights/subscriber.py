"""One server rank's side."""

import contextlib
import dataclasses
import operator
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _shards
from .._arguments import Seconds
from .._waiting import Deadline, refuse_pickling
from ..agent import Agent
from ..errors import (
    ClosedError,
    Error,
    InvalidError,
    RevokedError,
    StateError,
    TimeoutError,
    TransportError,
)
from ..view import View
from . import _ticket
from ._buffers import Buffer, Retired, region_id
from ._fetch import Fetch
from ._inbox import Inbox
from ._jobs import DENSE, DeltaJob, DenseJob, Job
from ._mailbox import REPLY_TIMEOUT, Address, Mailbox, Message
from ._plan import Plan
from ._relay import Relay
from ._sources import Replaced, Sources
from ._upstream import Chain
from ._whereabouts import Whereabouts
from .errors import IncompleteError

Progress = Callable[[int, int], object]
_ATTEMPTS = 3  # after failures that no publisher has explained, or past the deadline


@dataclasses.dataclass
class Update:
    """What one pull did."""

    version: int = 0
    received_bytes: int = 0
    dense_bytes: int = 0  # those of them that were whole values, and not changes
    relayed_bytes: int = 0  # those of them that came from other subscribers
    seconds: float = 0.0  # from when the version was there


@dataclasses.dataclass
class _Pull:
    deadline: Deadline
    progress: Progress | None
    update: Update = dataclasses.field(default_factory=Update)
    started_at: float = 0.0
    offers: list[Message] = dataclasses.field(default_factory=list)


class _Mismatch(StateError):
    """A part has not the digest that it should have, though it was just read."""


class Subscriber:
    """Pulls versions into this rank's tensors, which stay registered until it is closed.

    tickets: that of each trainer rank, in any order.
    tensors: as for a Publisher, in the published dtypes. Any slices of any of its names will do.
             If a module's tensors move to other memory, pull() raises StateError.
    relay:   read from other subscribers that want the same slices, and let them read from this one.
    deltas:  whether to read only what changed. By default it does, but for a direct copy between
             the GPUs of one host.
    """

    def __init__(
        self,
        agent: Agent,
        tickets: _ticket.Tickets,
        tensors: Any,
        *,
        relay: bool = True,
        deltas: bool | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise InvalidError(f"expected an Agent, not {type(agent).__name__}")
        self._agent = agent
        self._whereabouts = found = Whereabouts(tensors)
        self._plan = plan = Plan(_shards.pieces(found.tensors), _ticket.read(tickets))
        self.nbytes = plan.nbytes  # of one whole version
        self.version = 0  # that the tensors hold; 0 while they hold none
        self._least = 1  # the oldest version that the next pull may take
        self._is_torn = False  # a pull has written to the tensors, and has not ended
        self._lock = threading.Lock()
        self._puller = 0  # the thread that has the lock for a pull
        self._views: list[View] = []
        self._buffer: Buffer | None = None  # for deltas
        self._retired = Retired()
        self._access: Message | None = None  # what relays need to read the tensors
        self._shunned: dict[int, float] = {}
        self._inbox = Inbox()
        self._mailbox = Mailbox(agent)
        self._relay = Relay(self._mailbox)
        try:
            self._dense = DenseJob(plan, self._register(read_only=False))
            self._sources = Sources(agent, plan, self._mailbox, self._inbox, deltas)
            self._sources.contact = agent.blob([], after=False) if relay else None
            self._mailbox.listen(self._on_message)
        except BaseException:
            self.close()
            raise

    def _register(self, read_only: bool) -> _shards.Column:
        """Gives the id of each piece's region, or 0. A piece with gaps gets no read-only one."""
        plan = self._plan
        regions = np.zeros(len(plan.has_gaps), np.int64)
        for number in np.unique(plan.piece).tolist():
            if not (read_only and plan.has_gaps[number]):
                memory = plan.tensors.pieces[number].memory
                place = memory.layout.address, memory.layout.span()
                self._views.append(
                    self._agent.register_address(
                        *place, read_only=read_only, keep=memory, after=False
                    )
                )
                regions[number] = region_id(self._views[-1])
        return regions

    def _on_message(self, message: Message, sender: Address) -> None:
        if message["kind"] in ("follow", "leave"):
            self._relay.on_message(message, sender)
        else:
            self._sources.hear(sender)
            self._inbox.put(message | {"received": time.monotonic()}, sender)

    def pull(
        self,
        timeout: Seconds = None,
        *,
        version: int | None = None,
        progress: Progress | None = None,
    ) -> Update:
        """Waits for a version that is newer than its own, and puts the newest into the tensors.

        Nothing else may use them meanwhile. It follows the current CUDA stream. If it raises
        IncompleteError or is interrupted, they are not to be used while `self.version` is 0.

        timeout:  the longest wait for that version to be published; 0 polls. A transfer that has
                  begun goes on while bytes arrive.
        version:  take exactly this one, so that all ranks of a server agree.
        progress: called with the bytes received so far and those expected, which may grow.
        """
        pull = _Pull(Deadline(timeout), progress)
        if version is not None and (not hasattr(version, "__index__") or version < 1):
            raise InvalidError(f"a version is an integer from 1 on, not {version!r}")
        if progress is not None and not callable(progress):
            raise InvalidError(f"`progress` is a function, not {type(progress).__name__}")
        if not self._lock.acquire(blocking=False):
            raise StateError("another pull of this subscriber is running")
        try:
            self._puller = threading.get_ident()
            self._pull(pull, None if version is None else operator.index(version))
        except Exception as error:
            if self._is_torn:
                raise IncompleteError(
                    "the tensors hold no whole version: do not use them until a pull succeeds. "
                    f"The cause: {error}"
                ) from error
            raise
        finally:
            self._puller = 0
            self._lock.release()
        pull.update.seconds = time.monotonic() - pull.started_at
        return pull.update

    def _pull(self, pull: _Pull, version: int | None) -> None:
        self._agent._check()
        if not self._mailbox.is_open:
            raise ClosedError("the subscriber or its agent has been closed")
        if (
            name := Whereabouts(self._whereabouts.given).first_moved(self._whereabouts)
        ) is not None:
            raise StateError(
                f"{name!r} has moved to other memory, as after model.to(): close this Subscriber "
                "and make a new one, which reads only what differs"
            )
        failures, late, succeeded = 0, 0, False
        try:
            while not succeeded:
                try:
                    self._attempt(pull, version)
                    succeeded = True
                except Replaced:
                    late += not pull.deadline.left_us()
                    if late == _ATTEMPTS:
                        raise TimeoutError("no version has stayed for long enough") from None
                except (_Mismatch, RevokedError, TransportError):
                    failures += 1
                    if failures == _ATTEMPTS:
                        raise
        finally:
            self._relay.aim(0)
            self._sources.release(wait=succeeded)

    def _attempt(self, pull: _Pull, exact: int | None) -> None:
        plan, base = self._plan, self.version
        pull.offers = self._sources.hold(
            exact or self._least, exact is not None, base, pull.deadline, self._relay.aim
        )
        pull.started_at = pull.started_at or time.monotonic()
        pull.update.version = version = pull.offers[0]["version"]
        self._relay.begin(version)
        plan.tensors.wait_for_pinned(self._agent)
        if deltas := self._sources.deltas(pull.offers):
            self._take_deltas(pull, deltas, base)
        expected = np.concatenate([offer["digests"] for offer in pull.offers])
        wrong = plan.wrong(expected, np.ones(len(expected), bool))
        if wrong.any():
            self._tear(version)
        if self._sources.contact:
            job = self._dense.choose(wrong, pull.offers)
            self._relay.offer(DENSE, job.nbytes == 0, self._shared_tensors(wrong))
        # What a relay has sent may be wrong. The second round asks only the publishers.
        for relays in self._relays(pull), []:
            if wrong.any():
                self._fetch(pull, self._dense.choose(wrong, pull.offers), relays)
                wrong = plan.wrong(expected, wrong)
        if wrong.any():
            self._sources.tend()
            raise _Mismatch(
                f"{plan.name_of(int(wrong.argmax()))!r} does not match its digest after it was "
                "read: something else writes to it, or it shares memory with another tensor"
            )
        self._find_paths(pull)
        self.version, self._least, self._is_torn = version, version + 1, False
        self._retired.sweep()

    def _tear(self, version: int) -> None:
        """The tensors are about to be written."""
        self._is_torn, self.version, self._least = True, 0, version

    def _relays(self, pull: _Pull, base: int | None = None) -> list[tuple[int, bytes]]:
        """The relays ahead of us; with `base`, only those that read the same deltas."""
        offer = pull.offers[0]
        named = enumerate(offer.get("relays", ()))
        return [(box, offer[f"contact{n}"]) for n, (box, its) in named if base in (None, its)]

    def _shared_tensors(self, wrong: NDArray[np.bool_]) -> Message:
        """Others get access only once the tensors hold nothing but published weights and zeros."""
        if not self._access:
            self._plan.clear(wrong)
            first = len(self._views)
            regions = self._register(read_only=True)
            blob = self._agent.blob(self._views[first:], after=False)
            self._access = {
                "blob": blob,
                "addresses": self._plan.tensors.address,
                "regions": regions,
            }
        return self._access

    def _buffer_for(self, nbytes: int) -> Buffer:
        if self._buffer and self._buffer.nbytes < nbytes:
            self._retired.add(self._buffer)
            self._buffer = None
        if not self._buffer:
            self._buffer = Buffer(self._agent, self._plan.main, nbytes * 3 // 2, receives=True)
        return self._buffer

    def _take_deltas(self, pull: _Pull, job: DeltaJob, base: int) -> None:
        buffer = self._buffer_for(job.total)
        job.address = buffer.address
        if self._sources.contact:
            access = {"blob": buffer.blob, "address": buffer.address}
            self._relay.offer(job.key, job.nbytes == 0, access)
        self._fetch(pull, job, self._relays(pull, base))
        self._tear(pull.update.version)
        for cells in job.steps():
            cells.apply(self._plan.main)

    def _fetch(self, pull: _Pull, job: Job, relays: list[tuple[int, bytes]]) -> None:
        update = pull.update
        total = update.received_bytes + int(job.nbytes.sum())

        def arrived(chunks: list[int], relayed: int) -> None:
            self._relay.add(job.key, chunks)
            nbytes = int(job.nbytes[chunks].sum())
            update.received_bytes += nbytes
            update.dense_bytes += nbytes * (job.key == DENSE)
            update.relayed_bytes += relayed
            if pull.progress:
                pull.progress(update.received_bytes, total)

        if pull.progress:
            pull.progress(update.received_bytes, total)
        round_trip = self._sources.links[0].round_trip
        chain = Chain(
            self._agent, self._mailbox, update.version, job, relays, self._shunned, round_trip
        )
        fetch = Fetch(job, self._sources, chain, self._inbox, self._relay.has_followers)
        fetch.run(pull.deadline, arrived)

    def _find_paths(self, pull: _Pull) -> None:
        """Reads a few bytes from each GPU on this host, to see whether that is a direct copy."""
        for link, offer in zip(self._sources.links, pull.offers, strict=True):
            if link.deltas is None and link.peer.same_host:
                block = self._buffer_for(16).address, offer["address"], 16
                with contextlib.suppress(Error), link.peer.prepare_blocks("read", [block]) as read:
                    path = read.post(after=False).wait(REPLY_TIMEOUT).info.path
                    link.deltas = path != "local/cuda-ipc"

    def close(self) -> None:
        """Stops relaying, and lets go of the tensors. A pull that is running fails."""
        if self._puller == threading.get_ident():
            raise StateError("a subscriber cannot be closed from its own `progress`")
        self._mailbox.close()
        with self._lock:
            self._relay.begin(0)
            for view in reversed(self._views):
                view._owner.close()
            if self._buffer:
                self._buffer.deregister()
            self._views, self._buffer = [], None
            self._plan.tensors.pieces, self._whereabouts = [], Whereabouts({})

    def __repr__(self) -> str:
        return f"<haulway.weights.Subscriber at version {self.version}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "send the tickets")

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close()
