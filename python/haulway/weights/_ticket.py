"""What a publisher tells its subscribers once: how to reach it, and which pieces it has."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .. import _arguments, _memory
from .._shards import Column, Table
from ..errors import BlobError, InvalidError, VersionError
from . import _mailbox
from ._passes import rounded_up, starts_of

_MAGIC, _FORMAT = b"haulway.weights", b"\x01"
_PIECE_ALIGNMENT = 256

Tickets = bytes | Iterable[bytes]


class Packing(NamedTuple):
    """Where a table's pieces lie in the publisher's copy. Each is contiguous, and twins are one."""

    offset: Column
    strides: Column
    itemsize: Column
    nbytes: int

    @staticmethod
    def of(table: Table) -> "Packing":
        known = {dtype: _memory.dtype_of(dtype)[1] for dtype in set(table.dtypes)}
        itemsize = np.array([known[dtype] for dtype in table.dtypes], np.int64)
        spans = np.cumprod(np.column_stack([itemsize, table.shape[:, ::-1]]), axis=1)[:, ::-1]
        is_first = table.twin == np.arange(len(itemsize))
        sizes = rounded_up(spans[:, 0], _PIECE_ALIGNMENT) * is_first
        return Packing(starts_of(sizes)[table.twin], spans[:, 1:], itemsize, int(sizes.sum()))


class Source(NamedTuple):
    """A publisher's pieces on one device."""

    name: str  # its agent's
    blob: bytes  # which reaches no memory: that comes with each version
    mailbox: int
    on_gpu: bool
    table: Table
    published: int  # how many versions, when the ticket was made
    is_repeat: bool  # the publisher had made a ticket before


def write(sources: Sequence[Source]) -> bytes:
    fields: _mailbox.Message = {"name": sources[0].name, "blob": sources[0].blob}
    fields |= {"published": sources[0].published, "is_repeat": sources[0].is_repeat}
    fields["sources"] = [[source.mailbox, source.on_gpu] for source in sources]
    fields |= {f"table{n}": source.table.to_bytes() for n, source in enumerate(sources)}
    return _MAGIC + _FORMAT + _mailbox.encode(fields)


def _read_one(ticket: bytes, number: int) -> list[Source]:
    if not ticket.startswith(_MAGIC):
        raise BlobError(f"ticket {number} did not come from Publisher.ticket()")
    if not ticket.startswith(_MAGIC + _FORMAT):
        raise VersionError(f"ticket {number} has a format that this release does not know")
    try:
        fields = _mailbox.decode(ticket[len(_MAGIC + _FORMAT) :])
        name, blob = fields["name"], fields["blob"]
        moment = int(fields["published"]), bool(fields["is_repeat"])
        return [
            Source(name, blob, mailbox, on_gpu, Table.from_bytes(table), *moment)
            for n, (mailbox, on_gpu) in enumerate(fields["sources"])
            for table in [fields[f"table{n}"]]
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise BlobError(f"ticket {number} is damaged: {error}") from None


def read(tickets: Tickets) -> list[Source]:
    """Each source once, in an order that does not depend on that of the tickets."""
    is_one = isinstance(tickets, bytes | bytearray | memoryview | str)
    given = list(tickets) if isinstance(tickets, Iterable) and not is_one else [tickets]
    if not given:
        raise InvalidError("there is no ticket: pass that of each trainer rank")
    found = {
        source.mailbox: source
        for number, ticket in enumerate(given)
        for source in _read_one(_arguments.data(ticket, "a ticket"), number)
    }
    return [found[mailbox] for mailbox in sorted(found)]


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def describe(tickets: Tickets) -> dict[str, TensorInfo]:
    """The whole shape and the dtype of each tensor that these tickets publish."""
    found: dict[str, TensorInfo] = {}
    for source in read(tickets):
        table = source.table
        ends = np.maximum(table.whole, table.start + table.shape).tolist()
        rows = zip(table.names, table.dtypes, table.ndim.tolist(), ends, strict=True)
        for name, dtype, ndim, end in rows:
            shape = tuple(end[:ndim])
            if (known := found.get(name)) and known.shape != shape:
                shape = tuple(map(max, shape, known.shape))
            found[name] = TensorInfo(shape, dtype)
    return found
