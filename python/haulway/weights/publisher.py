"""One trainer rank's side."""

import collections
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import _memory, _shards
from .._library import binding
from .._shards import Piece, Table
from .._waiting import refuse_pickling
from ..agent import Agent
from ..errors import ClosedError, InvalidError
from . import _passes, _ticket
from ._server import Server
from ._store import Store
from ._whereabouts import Whereabouts

_CASTS = "bfloat16", "float16"
_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


def _dtype_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    return _memory.dtype_of(_SPELLINGS.get(dtype, dtype) if isinstance(dtype, str) else dtype)[0]


def _published_dtypes(pieces: Sequence[Piece], dtype: Any) -> list[str]:
    if isinstance(dtype, Mapping):
        asked = [_dtype_name(dtype.get(piece.name)) for piece in pieces]
        if unknown := set(dtype).difference(piece.name for piece in pieces):
            raise InvalidError(f"`dtype` names {unknown.pop()!r}, which is not among the tensors")
    else:
        asked = [_dtype_name(dtype)] * len(pieces)
    found: list[str] = []
    for piece, cast in zip(pieces, asked, strict=True):
        own = piece.memory.layout.dtype
        found.append(cast if cast and own in binding.FLOATS else own)
        if found[-1] not in (own, *_CASTS):
            raise InvalidError(
                f"{piece.name!r} cannot be cast from {own} to {cast}: only to bfloat16 or float16"
            )
        if found[-1] != found[piece.twin]:
            raise InvalidError(
                f"{piece.name!r} is tied to {pieces[piece.twin].name!r}, and so needs its dtype"
            )
    return found


def _by_device(pieces: Sequence[Piece], dtype: Any) -> dict[int, tuple[list[Piece], Table]]:
    """Empty pieces go with the most others, since only their names count."""
    _passes.check_walkable(pieces)
    dtypes = _published_dtypes(pieces, dtype)
    devices = [None if 0 in p.memory.layout.shape else _passes.device_of(p) for p in pieces]
    counts = collections.Counter(device for device in devices if device is not None)
    usual = max(counts, key=counts.__getitem__, default=_passes.HOST)
    found = {}
    for device in sorted(counts or [usual]):
        rows = [n for n, its in enumerate(devices) if (usual if its is None else its) == device]
        table = Table.of([pieces[n] for n in rows], [dtypes[n] for n in rows])
        table = table._replace(twin=np.searchsorted(rows, table.twin))
        found[device] = [pieces[n] for n in rows], table
    return found


def _first_difference(old: Table, new: Table) -> str | None:
    if (
        old.names == new.names
        and old.dtypes == new.dtypes
        and all(map(np.array_equal, old[2:], new[2:]))
    ):
        return None
    rows = [
        zip(table.names, table.dtypes, *(column.tolist() for column in table[2:]), strict=True)
        for table in (old, new)
    ]
    if odd := set(old.names).symmetric_difference(new.names):
        return min(odd)
    return next((str(a[0]) for a, b in zip(*rows, strict=False) if a != b), old.names[-1])


class Publisher:
    """Keeps a copy of this rank's tensors for subscribers to pull, until it or its agent is closed.

    tensors: a torch.nn.Module, whose state_dict() is looked up at each publish(). Or a mapping,
             with for each name a whole tensor or array, a DTensor, a pair (tensor, slices) with
             its place in the whole, or a list of such pairs.
    dtype:   "bfloat16" or "float16", to which floating-point tensors of 16 bits or more are cast.
             A mapping gives it for some names.
    """

    def __init__(self, agent: Agent, tensors: Any, dtype: Any = None) -> None:
        if not isinstance(agent, Agent):
            raise InvalidError(f"expected an Agent, not {type(agent).__name__}")
        self._agent, self._dtype = agent, dtype
        self._lock = threading.Lock()
        self._servers: list[Server] = []
        self.version = 0  # the last that publish() has returned
        self._published = 0  # how many versions
        self._has_made_ticket = False
        self._whereabouts = Whereabouts(tensors)
        groups = _by_device(_shards.pieces(self._whereabouts.tensors), dtype)
        try:
            for device, (pieces, table) in groups.items():
                store = Store(agent, device, table)
                store.bind(pieces)
                self._servers.append(Server(agent, store))
        except BaseException:
            self.close()
            raise

    def _check_open(self) -> None:
        self._agent._check()
        if not self._servers or not self._servers[0].mailbox.is_open:
            raise ClosedError("the publisher or its agent has been closed")

    def ticket(self) -> bytes:
        """What subscribers need of this rank. It is a secret: its holder can read these weights."""
        self._check_open()
        name, blob = self._agent.name, self._agent.blob([], after=False)
        moment = self._published, self._has_made_ticket
        self._has_made_ticket = True
        return _ticket.write(
            [
                _ticket.Source(name, blob, mailbox, store.ordinal >= 0, store.table, *moment)
                for mailbox, store in ((each.mailbox.address, each.store) for each in self._servers)
            ]
        )

    def _rebind(self, now: Whereabouts) -> None:
        groups = _by_device(_shards.pieces(now.tensors), self._dtype)
        stores = [server.store for server in self._servers]
        if list(groups) != [store.ordinal for store in stores]:
            raise InvalidError(
                "the tensors are on other devices than when the publisher was made: move them "
                "back before publish()"
            )
        for store in stores:
            if (name := _first_difference(store.table, groups[store.ordinal][1])) is not None:
                raise InvalidError(
                    f"{name!r} is not as when the publisher was made: the names, their order, "
                    "shapes, dtypes and ties must stay"
                )
        for store in stores:
            store.bind(groups[store.ordinal][0])
        self._whereabouts = now

    def _checked(self, version: int) -> int:
        try:
            number = operator.index(version)
        except TypeError:
            number = 0
        if number < 1:
            raise InvalidError(f"a version is an integer from 1 on, not {version!r}")
        if number <= self.version:
            raise InvalidError(
                f"version {number} is not above the last, {self.version}: to go back, make a new "
                "Publisher on every rank"
            )
        return number

    def publish(self, tensors: Any = None, *, version: int | None = None) -> int:
        """Makes the tensors' values the next version, and returns its number: 1, 2 and so on.

        Every rank calls it once for each version. It follows the current CUDA stream, and waits for
        no subscriber. When it returns, the tensors may change.

        tensors: take the place of the earlier ones, if the same pieces now lie in other memory.
        version: its number, such as the training step: the same on all ranks, and above the last.
                 With it, the other ranks can keep their publishers when one restarts.
        """
        with self._lock:
            self._check_open()
            number = self.version + 1 if version is None else self._checked(version)
            now = Whereabouts(self._whereabouts.given if tensors is None else tensors)
            if tensors is not None or now.first_moved(self._whereabouts) is not None:
                self._rebind(now)
            for server in self._servers:
                server.publish(number, is_given=version is not None)
            self.version = number
            self._published += 1
            return number

    def close(self) -> None:
        """Fails the pulls that still run, frees the copy and lets go of the tensors."""
        with self._lock:
            while self._servers:
                self._servers[-1].close()
                self._servers.pop()
            self._whereabouts = Whereabouts({})

    def __repr__(self) -> str:
        return f"<haulway.weights.Publisher at version {self.version}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "send its ticket()")

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close()
