"""A publisher's deltas: those of as many of the last versions as fit into a ring."""

from typing import NamedTuple

import numpy as np

from .._shards import Column
from ..agent import Agent
from . import _buffers
from ._grid import Grid, Parts
from ._mailbox import Message
from ._passes import DELTA_ALIGNMENT, Boxes, Device, rounded_up, starts_of

# A cell's delta has room for this share of the cell's bytes. With more changes it is sent whole.
_SHARE = 8
_SPARE_BYTES = 64  # and for this many more, since a small tensor's changes vary widely
_MOST_BYTES = 1 << 32


class _Delta(NamedTuple):
    """From the version before to this one."""

    base: int  # the number of the version before
    grid: Grid
    start: int  # in the ring
    end: int
    offsets: Column  # of each cell's delta in the ring
    lengths: Column  # -1 where it did not fit


class History:
    """A pass writes each cell's delta to a place of its own. keep() packs them into the ring."""

    def __init__(self, agent: Agent, device: Device, cell_bytes: Column) -> None:
        """It serves grids whose room is no more than that of cells of these sizes."""
        self._device = device
        self.nbytes = int(self.room_for(cell_bytes).sum()) * 17 // 16 + (64 << 10)
        self._scratch, self._scratch_memory = _buffers.allocate(
            device, rounded_up(self.nbytes, 256)
        )
        self.ring = _buffers.Buffer(agent, device, self.nbytes)
        self._deltas: dict[int, _Delta] = {}

    @staticmethod
    def room_for(cell_bytes: Column) -> Column:
        room: Column = rounded_up(cell_bytes // _SHARE + _SPARE_BYTES, DELTA_ALIGNMENT)
        return np.minimum(room, _MOST_BYTES)

    def give_room(self, cells: Boxes, room: Column) -> None:
        cells.rows["delta"], cells.rows["delta_length"] = self._scratch + starts_of(room), room

    def forget(self) -> None:
        self._deltas.clear()

    def keep(self, base: int, version: int, grid: Grid, cells: Boxes, lengths: Column) -> None:
        """Takes in the deltas that the pass over these cells has written."""
        fits = lengths <= cells.rows["delta_length"]
        sizes = rounded_up(lengths, DELTA_ALIGNMENT) * fits
        total = int(sizes.sum())
        start = self._deltas[base].end if base in self._deltas else 0
        start = start if start + total <= self.nbytes else 0
        end = start + total
        # A delta is of use only with all later ones. Unchanged versions take no room, so a count
        # of versions limits them.
        hit = [n for n, old in self._deltas.items() if old.start < end and start < old.end]
        oldest = max([0, *hit, *list(self._deltas)[:-255]])
        self._deltas = {n: old for n, old in self._deltas.items() if n > oldest}
        offsets = start + starts_of(sizes)
        moved = Boxes.of_bytes(cells.rows["delta"], offsets, sizes)
        moved.take(sizes > 0).update(self._device, self.ring.address)
        self._deltas[version] = _Delta(base, grid, start, end, offsets, np.where(fits, sizes, -1))

    def describe(self, key: str, parts: Parts, base: int, version: int, known_grid: int) -> Message:
        """Where a subscriber finds its deltas from `base` to `version`. Empty if one is missing.

        The cells of a grid that it does not know come with them.
        """
        deltas = [delta for n, delta in self._deltas.items() if base < n <= version]
        found = [pair for delta in deltas if (pair := delta.grid.cells_of(key, parts))]
        if not found or len(found) < len(deltas) or deltas[0].base != base:
            return {}
        is_dense = np.zeros(len(parts.piece), bool)
        for delta, (part, cell) in zip(deltas, found, strict=True):
            is_dense[part[delta.lengths[cell] < 0]] = True
        fields: Message = {"ring": self.ring.address, "ring_blob": self.ring.blob}
        fields["grids"] = [delta.grid.number for delta in deltas]
        for n, (delta, (part, cell)) in enumerate(zip(deltas, found, strict=True)):
            ranges = np.stack([delta.offsets[cell], delta.lengths[cell] * ~is_dense[part]])
            fields[f"ranges{n}"] = (ranges // DELTA_ALIGNMENT).astype(np.uint32)
            if delta.grid.number != known_grid:
                cells = delta.grid.cells
                within = cells.start[cell] - parts.start[part]
                fields[f"cells{delta.grid.number}"] = np.column_stack(
                    [part, within, cells.shape[cell]]
                )
        return fields
