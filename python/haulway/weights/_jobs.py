"""The two things that a pull reads, deltas and whole parts, each as a list of chunks.

A chunk comes from one source, or from another subscriber that has it already. Subscribers of one
group cut the same chunks, and read them in the same order.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _pairing
from .._shards import Column
from ..errors import BlobError
from ..peer import Peer
from ..transfer import Transfer
from ._grid import spread
from ._mailbox import Message
from ._passes import DELTA_ALIGNMENT, Boxes, starts_of
from ._plan import Plan, fingerprint

DENSE = "dense"
# Each subscriber of a chain ends a chunk or two after the one before it, so there are many.
_CHUNKS = 256
_LEAST_BYTES, _MOST_BYTES = 256 << 10, 32 << 20


def _chunk_bytes(total: int) -> int:
    return min(max(total // _CHUNKS // 4096 * 4096, _LEAST_BYTES), _MOST_BYTES)


class Chunks:
    """Puts rows together, and takes the sources in turn."""

    def __init__(self, kinds: Column, sizes: Column, limit: int, seed: int) -> None:
        """The rows are sorted by kind, and a chunk has only one."""
        is_first = np.diff(kinds, prepend=-1) != 0
        starts = starts_of(sizes)
        turn = (starts - np.maximum.accumulate(starts * is_first)) // limit
        first = np.flatnonzero(is_first | (np.diff(turn, prepend=-1) != 0))
        order = np.lexsort(((kinds[first] + seed) % (kinds.max(initial=0) + 1), turn[first]))
        self.first: Column = first[order]
        self.end: Column = np.append(first[1:], len(kinds))[order]
        self.limit = limit

    def sums(self, values: NDArray[np.generic]) -> Column:
        running = np.concatenate([[0], np.cumsum(values)])
        found: Column = running[self.end] - running[self.first]
        return found

    def rows(self, chunks: list[int]) -> Column:
        return np.concatenate([np.arange(self.first[n], self.end[n]) for n in chunks])


class Job(Protocol):
    key: str  # equal where subscribers have the same chunks
    chunks: Chunks
    nbytes: Column  # for each chunk, what is to be read of it
    source: Column
    relayable: NDArray[np.bool_]

    def prepare(self, chunks: list[int], peer: Peer, relay: Message | None) -> Transfer:
        """A read from the chunks' one source, or from a relay that has told where it has them."""


class DenseJob:
    """Parts, read straight into the tensors. Large ones are cut into several rows."""

    key = DENSE

    def __init__(self, plan: Plan, regions: Column) -> None:
        """`regions` has the id of each piece's."""
        self._plan, self._regions = plan, regions
        limit = _chunk_bytes(plan.nbytes)
        is_private = plan.has_gaps[plan.piece]  # what lies in the gaps is not for others to read
        kinds = plan.source * 2 + is_private
        part = np.argsort(kinds, kind="stable")
        rows, dims = plan.boxes.take(part)
        for axis in range(dims.shape[1]):
            counts = dims[:, axis, 0]
            sizes = dims[:, :, 0].prod(axis=1) * rows["element_size"]
            if sizes.max(initial=0) <= limit:
                break
            step = np.maximum(limit // (sizes // counts), 1)
            row, index = spread(-(-counts // step)[:, None])
            part, rows, dims, first = part[row], rows[row], dims[row], index[:, 0] * step[row]
            dims[:, axis, 0] = np.minimum(step[row], counts[row] - first)
            rows["tensor"] += first * dims[:, axis, 1]
            rows["offset"] += first * dims[:, axis, 2]
        self._part, self._boxes = part, Boxes(rows, dims)
        self._sizes = dims[:, :, 0].prod(axis=1) * rows["element_size"]
        self.chunks = Chunks(kinds[part], self._sizes, limit, int(plan.group[:7], 16))
        self.source = plan.source[part[self.chunks.first]]
        self.relayable = ~is_private[part[self.chunks.first]]
        self._piece = plan.piece[part]
        self._in_piece = rows["tensor"] - plan.tensors.address[self._piece]
        # A chunk whose rows are contiguous on both sides is a list, which is quicker to prepare.
        inside = self._sizes[:, None] // np.cumprod(dims[:, :, 0], axis=1)
        is_strided = (dims[:, :, 1:] != inside[:, :, None]).any(axis=2) & (dims[:, :, 0] > 1)
        self._is_list = self.chunks.sums(is_strided.any(axis=1)) == 0
        self._blocks = np.column_stack([rows["tensor"], rows["offset"], self._sizes])

    def choose(self, parts: NDArray[np.bool_], offers: Sequence[Message]) -> "DenseJob":
        """Reads only these parts, from the copies that the sources have offered."""
        self._chosen, self._offers = parts[self._part], offers
        self.nbytes = self.chunks.sums(self._sizes * self._chosen)
        return self

    def prepare(self, chunks: list[int], peer: Peer, relay: Message | None) -> Transfer:
        chosen = self.chunks.rows(chunks)
        chosen = chosen[self._chosen[chosen]]
        blocks, piece, offer = (
            self._blocks[chosen],
            self._piece[chosen],
            self._offers[self.source[chunks[0]]],
        )
        if relay:
            blocks[:, 1] = relay["addresses"][piece] + self._in_piece[chosen]
        else:
            blocks[:, 1] += offer["address"]
        if self._is_list[chunks].all():
            return peer.prepare_blocks("read", blocks)
        rows, dims = self._boxes.take(chosen)
        if relay:
            dims[:, :, 2] = dims[:, :, 1]
        regions = relay["regions"][piece] if relay else np.full_like(piece, offer["region"])
        places = np.column_stack([blocks[:, :2], self._regions[piece], regions]).tolist()
        forms = np.column_stack([rows["element_size"], dims.reshape(len(rows), -1)]).tolist()
        by_form: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for form, place in zip(map(tuple, forms), places, strict=True):
            by_form.setdefault(form, []).append(place)
        alike = {(form[1::3], form[2::3], form[3::3], form[0]): v for form, v in by_form.items()}
        return peer._prepare_read(_pairing.describe_reads(alike, ()), ())


def cell_boxes(plan: Plan, source: int, cells: Column) -> tuple[Boxes, NDArray[np.bool_]]:
    """The tensors' boxes for a source's list of cells, and which of them are on the main device."""
    parts, axes = plan.parts[source], plan.parts[source].shape.shape[1]
    part, start, shape = cells[:, 0], cells[:, 1 : 1 + axes], cells[:, 1 + axes :]
    if (
        cells.dtype != np.int64
        or ((part < 0) | (part >= len(parts.piece))).any()
        or ((start < 0) | (shape < 1) | (shape > parts.shape[part] - start)).any()
    ):
        raise BlobError("a publisher has sent changes that lie outside this rank's tensors")
    row = part + plan.rows[source].start
    rows, dims = plan.boxes.take(row)
    dims[:, :axes, 0] = shape
    rows["tensor"] += (start * dims[:, :axes, 1]).sum(axis=1)
    return Boxes(rows, dims), plan.device[row] == plan.main.ordinal


class DeltaJob:
    """The deltas of one or more versions, read into a buffer."""

    def __init__(self, deltas: Sequence[tuple[int, int, Boxes, Column]], seed: int) -> None:
        """Each is a source, the number of a step, cells with their deltas' lengths, and those
        deltas' addresses. They are sorted by source."""
        self._steps = np.concatenate([np.full(len(at), step) for _, step, _, at in deltas])
        source = np.concatenate([np.full(len(at), source) for source, _, _, at in deltas])
        remote = np.concatenate([at for _, _, _, at in deltas])
        self._cells = Boxes(*map(np.concatenate, zip(*(each[2] for each in deltas), strict=True)))
        lengths = self._cells.rows["delta_length"]
        self._offsets = starts_of(lengths)
        self.total = int(lengths.sum())
        self.key = fingerprint(source, remote, lengths)
        self.address = 0  # of the buffer

        # Neighbours merge into ranges, and long ranges are cut.
        limit = _chunk_bytes(self.total) // DELTA_ALIGNMENT * DELTA_ALIGNMENT
        continues = (np.diff(source) == 0) & (np.diff(remote) == lengths[:-1])
        first = np.flatnonzero(np.append(True, ~continues))
        sizes = np.add.reduceat(lengths, first)
        row, index = spread(-(-sizes // limit)[:, None])
        within, first = index[:, 0] * limit, first[row]
        self._ranges = np.column_stack(
            [
                self._offsets[first] + within,
                remote[first] + within,
                np.minimum(limit, sizes[row] - within),
            ]
        )
        self.chunks = Chunks(source[first], self._ranges[:, 2], limit, seed)
        self.nbytes = self.chunks.sums(self._ranges[:, 2])
        self.source = source[first[self.chunks.first]]
        self.relayable = np.ones(len(self.source), bool)

    def prepare(self, chunks: list[int], peer: Peer, relay: Message | None) -> Transfer:
        blocks = self._ranges[self.chunks.rows(chunks)]
        if relay:
            blocks[:, 1] = relay["address"] + blocks[:, 0]
        blocks[:, 0] += self.address
        return peer.prepare_blocks("read", blocks)

    def steps(self) -> list[Boxes]:
        """One pass for each version, since two may change the same element."""
        self._cells.rows["delta"] = self.address + self._offsets
        return [self._cells.take(self._steps == step) for step in np.unique(self._steps)]
