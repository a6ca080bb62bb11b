"""Cuts a publisher's pieces into cells, so that each part that a subscriber wants is whole cells.

A cell has its own digest and delta. So one pass serves every sharding, and a subscriber reads only
the changes in its own parts.
"""

from typing import NamedTuple

import numpy as np

from .._shards import Column
from ..errors import InvalidError, LimitError
from ._passes import starts_of

_MOST_CELLS = 1 << 22


class Parts(NamedTuple):
    """Boxes within pieces, one in each row."""

    piece: Column
    start: Column
    shape: Column


def spread(counts: Column) -> tuple[Column, Column]:
    """Lists all indexes below each row of counts, in row-major order: the row, and the index."""
    totals = counts.prod(axis=1)
    owner = np.repeat(np.arange(len(counts)), totals)
    number = np.arange(len(owner)) - starts_of(totals)[owner]
    index = np.empty((len(owner), counts.shape[1]), np.int64)
    for axis in reversed(range(counts.shape[1])):
        number, index[:, axis] = np.divmod(number, counts[owner, axis])
    return owner, index


class Grid:
    """It never changes: new cuts give a new grid, with the next number.

    On each axis the pieces lie one behind the other, with a gap. A cut is a point on that line.
    """

    def __init__(self, shapes: Column, cuts: list[Column] | None = None, number: int = 0) -> None:
        """A piece with 0 in its shape has no cell."""
        self.number, self._shapes = number, shapes
        self._origins = np.cumsum(shapes + 1, axis=0) - (shapes + 1)
        ends = self._origins + shapes
        self._cuts = cuts or [
            np.union1d(*pair) for pair in zip(self._origins.T, ends.T, strict=True)
        ]
        self._first = self._find(self._origins)
        self._counts = self._find(ends) - self._first
        if self._counts.prod(axis=1, dtype=float).sum() > _MOST_CELLS:
            raise LimitError(f"the shardings cut a rank's tensors into over {_MOST_CELLS} boxes")
        piece, index = spread(self._counts)
        low = self._points(self._first[piece] + index)
        high = self._points(self._first[piece] + index + 1)
        self.cells = Parts(piece, low - self._origins[piece], high - low)
        self._found: dict[str, tuple[Column, Column] | None] = {}

    def _find(self, points: Column) -> Column:
        return np.column_stack(
            [np.searchsorted(*pair) for pair in zip(self._cuts, points.T, strict=True)]
        )

    def _points(self, found: Column) -> Column:
        return np.column_stack([cuts[at] for cuts, at in zip(self._cuts, found.T, strict=True)])

    def _edges(self, parts: Parts) -> tuple[Column, Column]:
        low = self._origins[parts.piece] + parts.start
        return low, low + parts.shape

    def check(self, parts: Parts) -> None:
        """For parts that a peer has sent."""
        piece, start, shape = parts
        fits = (
            all(column.dtype == np.int64 for column in parts)
            and start.shape == shape.shape == (*piece.shape, self._shapes.shape[1])
            and ((piece >= 0) & (piece < len(self._shapes))).all()
            and ((start >= 0) & (shape > 0) & (shape <= self._shapes[piece] - start)).all()
        )
        if not fits:
            raise InvalidError("the subscriber wants parts that this publisher does not have")

    def cut_for(self, parts: Parts) -> "Grid":
        """Itself, if it has the cuts already."""
        points = np.vstack(self._edges(parts))
        cuts = [np.union1d(*pair) for pair in zip(self._cuts, points.T, strict=True)]
        is_same = list(map(len, cuts)) == list(map(len, self._cuts))
        return self if is_same else Grid(self._shapes, cuts, self.number + 1)

    def cells_of(self, key: str, parts: Parts) -> tuple[Column, Column] | None:
        """For each cell within the parts, which `key` names: the part, and the cell. None if the
        grid lacks a cut for them."""
        if key not in self._found:
            self._found[key] = self._cells_of(parts)
        return self._found[key]

    def _cells_of(self, parts: Parts) -> tuple[Column, Column] | None:
        low, high = self._edges(parts)
        first, last = self._find(low), self._find(high)
        if (self._points(first) != low).any() or (self._points(last) != high).any():
            return None
        part, index = spread(last - first)
        piece = parts.piece[part]
        index += first[part] - self._first[piece]
        number = np.zeros(len(part), np.int64)
        for axis in range(index.shape[1]):
            number = number * self._counts[piece, axis] + index[:, axis]
        return part, starts_of(self._counts.prod(axis=1))[piece] + number
