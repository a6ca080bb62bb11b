"""What a subscriber takes from each source, and where that lies on both sides."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _pairing, _shards
from .._layout import Place
from .._shards import Column, Piece, Table
from ..errors import InvalidError
from . import _passes
from ._grid import Parts
from ._passes import Boxes, Device, Tensors
from ._ticket import Packing, Source

_ADVICE = _shards.Advice(
    absent=". A ticket may be missing: pass that of each trainer rank",
    dtype=". Convert the subscriber's tensors to the published dtype, or choose that with the "
    "Publisher's `dtype`",
)


def fingerprint(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()[:32]


def _check_writable(pieces: Sequence[Piece]) -> None:
    checked = set()
    for piece in pieces:
        layout = piece.memory.layout
        if 0 in layout.shape:
            continue
        if piece.memory.read_only:
            raise InvalidError(f"{piece.name!r} is read-only")
        if (form := layout[1:]) not in checked:
            try:
                _pairing._check_no_overlap(Place.of(layout, -1, None), layout.itemsize)
            except InvalidError as error:
                raise InvalidError(f"{piece.name!r}: {error}") from None
            checked.add(form)


def _wanted_table(pieces: Sequence[Piece], sources: Sequence[Source]) -> Table:
    """NumPy lacks bfloat16, so an array of uint16 may stand for it."""
    table = Table.of(pieces)
    if "uint16" not in table.dtypes:
        return table
    rows = (zip(source.table.names, source.table.dtypes, strict=True) for source in sources)
    names = {name for each in rows for name, dtype in each if dtype == "bfloat16"}
    dtypes = [
        "bfloat16" if dtype == "uint16" and name in names else dtype
        for name, dtype in zip(table.names, table.dtypes, strict=True)
    ]
    return table._replace(dtypes=dtypes)


class Plan:
    """A part is a box that lies in one of this rank's pieces and in one piece of one source.

    The parts are sorted by source. `piece`, `source` and `boxes` have a row for each.
    """

    def __init__(self, pieces: Sequence[Piece], offered: Sequence[Source]) -> None:
        _passes.check_walkable(pieces)
        _check_writable(pieces)
        table = _wanted_table(pieces, offered)
        # Subscribers with equal tables choose the same replicas, and so can relay to each other.
        seed = int(fingerprint(table.start, table.shape), 16)
        labels = [f"publisher {source.name!r}" for source in offered]
        found = _shards.match(table, [source.table for source in offered], seed, labels, _ADVICE)
        order = np.argsort(found.sender, kind="stable")
        self.piece, sender, held, shape, in_mine, in_held = (column[order] for column in found)
        axes = shape.shape[1]
        self.tensors = Tensors(pieces, axes)

        # Even a rank that wants nothing needs a source to tell it the version.
        used = np.unique(sender).tolist() or [0]
        self.sources = [offered[number] for number in used]
        self.source = np.searchsorted(used, sender)
        edges = np.searchsorted(self.source, np.arange(len(used) + 1)).tolist()
        self.rows = [slice(*edges[n : n + 2]) for n in range(len(used))]
        self.parts: list[Parts] = []
        offset, itemsize, in_copy = np.empty_like(held), np.empty_like(held), np.empty_like(shape)
        for source, rows in zip(self.sources, self.rows, strict=True):
            packing, its_axes = Packing.of(source.table), source.table.shape.shape[1]
            self.parts.append(Parts(held[rows], in_held[rows, :its_axes], shape[rows, :its_axes]))
            in_copy[rows] = _shards.padded(packing.strides[held[rows]], axes, 0)
            offset[rows], itemsize[rows] = packing.offset[held[rows]], packing.itemsize[held[rows]]
        offset += (in_held * in_copy).sum(axis=1)
        strides = self.tensors.strides[self.piece]
        in_piece = (in_mine * strides).sum(axis=1)
        address = self.tensors.address[self.piece] + in_piece
        self.boxes = Boxes.of(address, offset, itemsize, shape, strides, in_copy)

        sizes = shape.prod(axis=1) * itemsize
        self.nbytes = int(sizes.sum())
        self.device: Column = self.tensors.device[self.piece]
        weights = {at: sizes[self.device == at].sum() for at in np.unique(self.device).tolist()}
        self._devices = [self.tensors.devices[at] for at in weights]
        # Deltas go to the device that has the most. The parts on others are read whole.
        self.main = max(self._devices, key=lambda at: weights[at.ordinal], default=Device(-1))
        self.has_gaps = np.array([piece.memory.layout.has_gaps() for piece in pieces], bool)
        mailboxes = np.array([source.mailbox for source in self.sources], np.uint64)
        # Equal for subscribers that take the same parts into tensors of the same layout.
        self.group = fingerprint(
            mailboxes, self.source, self.piece, offset, in_piece, self.boxes.dims, self.has_gaps
        )

    def _on_each_device(self, chosen: NDArray[np.bool_]) -> list[tuple[Device, Any, Boxes]]:
        if len(self._devices) == 1 and chosen.all():
            return [(self.main, chosen, self.boxes)]
        masks = [(device, chosen & (self.device == device.ordinal)) for device in self._devices]
        return [(device, mask, self.boxes.take(mask)) for device, mask in masks]

    def wrong(self, expected: NDArray[np.uint64], chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which of the chosen parts have another digest."""
        found = np.zeros_like(chosen)
        for device, mask, boxes in self._on_each_device(chosen):
            found[mask] = boxes.digests(device) != expected[mask]
        return found

    def clear(self, chosen: NDArray[np.bool_]) -> None:
        for device, _, boxes in self._on_each_device(chosen):
            boxes.clear(device)

    def name_of(self, part: int) -> str:
        return self.tensors.pieces[int(self.piece[part])].name
