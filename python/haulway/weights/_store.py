"""A publisher's copy of its pieces on one device, with their digests and deltas."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._library import binding
from .._shards import Piece, Table
from ..agent import Agent
from ..errors import ResourceError
from ._buffers import Buffer, Retired
from ._grid import Grid, Parts
from ._history import History
from ._mailbox import Message
from ._passes import Boxes, Device, Tensors
from ._ticket import Packing


class Copy:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.version = 0  # also while it is being written
        self.digests: NDArray[np.uint64] = np.zeros(0, np.uint64)  # of the store's cells


class Store:
    """One thread at a time uses it."""

    def __init__(self, agent: Agent, ordinal: int, table: Table) -> None:
        self._agent, self.ordinal, self.table = agent, ordinal, table
        self._packing = Packing.of(table)
        is_first = table.twin == np.arange(len(table.names))
        self._grid = Grid(table.shape * is_first[:, None])
        self._cells: Boxes | None = None  # in the tensors; made anew when those or the grid change
        self._history: History | None = None
        self._retired = Retired()
        self._warned = False
        self.keeps_deltas = False
        self.spare: Copy | None = None  # an earlier version, which a slow subscriber still reads

    def bind(self, pieces: Sequence[Piece]) -> None:
        """Takes the memory that publish() reads."""
        self._tensors = Tensors(pieces, self.table.shape.shape[1])
        self._device = self._tensors.devices.get(self.ordinal, Device(self.ordinal))
        pairs = zip((piece.memory.layout.dtype for piece in pieces), self.table.dtypes, strict=True)
        casts = [(binding.FLOATS[a], binding.FLOATS[b]) if a != b else (0, 0) for a, b in pairs]
        self._casts = np.array(casts, np.uint16).reshape(-1, 2)
        self._cells = None

    def open(self) -> None:
        self.current = self._new_copy()

    def _new_copy(self) -> Copy:
        return Copy(Buffer(self._agent, self._device, self._packing.nbytes))

    def _boxes(self, grid: Grid, copy: Copy | None = None) -> Boxes:
        """The cells in the tensors, or in that copy."""
        piece, start, shape = grid.cells
        in_copy = self._packing.strides[piece]
        offset = self._packing.offset[piece] + (start * in_copy).sum(axis=1)
        itemsize = self._packing.itemsize[piece]
        if copy:
            return Boxes.of(copy.buffer.address + offset, offset, itemsize, shape, in_copy, in_copy)
        strides = self._tensors.strides[piece]
        address = self._tensors.address[piece] + (start * strides).sum(axis=1)
        boxes = Boxes.of(address, offset, itemsize, shape, strides, in_copy)
        boxes.rows["from"], boxes.rows["to"] = self._casts[piece].T
        return boxes

    def copies(self) -> list[Copy]:
        """The copies that hold a version, the older first."""
        return [copy for copy in (self.spare, self.current) if copy and copy.version]

    def admit(self, parts: Parts) -> None:
        """Cuts the pieces for a new sharding."""
        self._grid.check(parts)
        if (grid := self._grid.cut_for(parts)) is self._grid:
            return
        any_stream = Device(self.ordinal, "cuda")  # no work is queued for a copy
        digests = [self._boxes(grid, copy).digests(any_stream) for copy in self.copies()]
        for copy, its in zip(self.copies(), digests, strict=True):
            copy.digests = its
        self._grid, self._cells = grid, None

    def _do_without(self, what: str, error: ResourceError) -> None:
        if not self._warned:
            logging.getLogger("haulway").warning(
                "a publisher has no memory for %s: %s", what, error
            )
        self._warned = True

    def set_aside(self) -> bool:
        """Makes the current copy the spare one, which must be free. False without memory."""
        try:
            fresh = self.spare or self._new_copy()
        except ResourceError as error:
            self._do_without(
                "a second copy, so pulls that are slower than a step start again", error
            )
            return False
        old, fresh.version = self.current, 0
        if self.keeps_deltas:
            whole = Boxes.of_bytes(old.buffer.address, 0, old.buffer.nbytes)
            whole.update(self._device, fresh.buffer.address)
            fresh.digests, fresh.version = old.digests, old.version
        self.spare, self.current = old, fresh
        return True

    def drop_spare(self) -> None:
        spare, self.spare = self.spare, None
        if spare:
            self._retired.add(spare.buffer)

    def _history_for(self, cells: Boxes) -> History | None:
        """Also gives the cells room for their deltas."""
        cell_bytes = cells.dims[:, :, 0].prod(axis=1) * cells.rows["element_size"]
        room = History.room_for(cell_bytes)
        if self._history and self._history.nbytes < room.sum():
            self._retired.add(self._history.ring)
            self._history = None
        try:
            self._history = self._history or History(self._agent, self._device, cell_bytes)
        except ResourceError as error:
            self._do_without("deltas, so it sends whole tensors", error)
            return None
        self._history.give_room(cells, room)
        return self._history

    def publish(self, version: int) -> None:
        copy, base = self.current, self.current.version
        cells = self._cells = self._cells or self._boxes(self._grid)
        cells.rows["delta_length"] = 0
        follows = self.keeps_deltas and 0 < base < version
        history = self._history_for(cells) if follows else None
        if self._history and not history:
            self._history.forget()
        self._tensors.wait_for_pinned(self._agent)
        copy.version = 0
        copy.digests, lengths = cells.update(self._device, copy.buffer.address)
        if history:
            history.keep(base, version, self._grid, cells, lengths)
        copy.version = version
        self._retired.sweep()

    def describe(self, copy: Copy, key: str, parts: Parts, base: int, known_grid: int) -> Message:
        """All that a subscriber needs to get these admitted parts, from its version `base` or 0."""
        found = self._grid.cells_of(key, parts)
        assert found
        digests = np.zeros(len(parts.piece), np.uint64)
        np.add.at(digests, found[0], copy.digests[found[1]])
        buffer = copy.buffer
        fields: Message = {"version": copy.version, "digests": digests, "blob": buffer.blob}
        fields |= {"address": buffer.address, "region": buffer.region}
        if base and self._history:
            fields |= self._history.describe(key, parts, base, copy.version, known_grid)
        return fields

    def close(self) -> None:
        buffers = [copy.buffer for copy in (self.current, self.spare) if copy]
        for buffer in buffers + ([self._history.ring] if self._history else []):
            buffer.deregister()
