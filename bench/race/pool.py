"""The memory of one end: 2N pages in each layer, of which a transfer takes N in a random order."""

import ctypes
import importlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from work import Shape

# Odd, so that each word of a source differs from all the others, and from zero.
SPREAD = np.uint64(0x9E3779B97F4A7C15)
STEP = 1 << 22  # words at a time, which bounds the temporary arrays


Indices = NDArray[np.int32]


def pages(shape: Shape, initiator: bool, turn: int = 0) -> Indices:
    """Each turn takes other pages, but a page always has the same partner at the other end."""
    order = np.random.default_rng(int(initiator)).permutation(2 * shape.pages)
    chosen = np.random.default_rng(2 + turn).permutation(2 * shape.pages)[: shape.pages]
    return order[chosen].astype(np.int32)


def in_every_layer(shape: Shape, numbers: Indices) -> Indices:
    """Page numbers as slots of the whole pool, layer after layer."""
    starts = np.arange(shape.layers, dtype=np.int32) * np.int32(2 * shape.pages)
    return np.ravel(np.add.outer(starts, numbers))


def slots(shape: Shape, initiator: bool, turn: int = 0) -> Indices:
    return in_every_layer(shape, pages(shape, initiator, turn))


class Pool:
    def __init__(
        self, memory: str, size: int, address: int | None, content: str | None = None
    ) -> None:
        """`address` is host memory that the library allocated itself.

        A source in host memory can have a `content`: "random", or a file, which is repeated.
        """
        self.size, self.content = size, content
        self.on_gpu = memory == "cuda"
        self.arrays: Any = importlib.import_module("cupy") if self.on_gpu else np
        if self.on_gpu:
            self.words = self.arrays.zeros(size // 8, np.uint64)
            self.address: int = self.words.data.ptr
            return
        # What malloc does, and so haulway-bench. NumPy's own arrays would ask for huge pages.
        buffer: Any = (
            (ctypes.c_char * size).from_address(address)
            if address
            else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        )
        self.words = np.frombuffer(buffer, np.uint64)
        self.address = self.words.ctypes.data

    def synchronize(self) -> None:
        if self.on_gpu:
            self.arrays.cuda.Device().synchronize()

    def content_words(self) -> NDArray[np.uint64]:
        assert self.content
        if self.content == "random":
            return np.random.PCG64(0).random_raw(len(self.words))
        return np.resize(np.fromfile(self.content, np.uint64, len(self.words)), len(self.words))

    def fill(self) -> None:
        """Makes it a source."""
        if self.content:
            self.words[:] = self.content_words()
            return
        for start in range(0, len(self.words), STEP):
            part = self.words[start : start + STEP]
            numbers = self.arrays.arange(start + 1, start + 1 + len(part), dtype=np.uint64)
            self.arrays.multiply(numbers, SPREAD, out=part)
        self.synchronize()

    def clear(self, shape: Shape) -> None:
        self.words[: 2 * shape.total // 8] = 0
        self.synchronize()

    def layers(self, shape: Shape) -> Any:
        """The pool as layers x pages x words."""
        return self.words[: 2 * shape.total // 8].reshape(shape.layers, 2 * shape.pages, -1)

    def bad_bytes(self, shape: Shape, initiator: bool, turns: int = 1) -> int:
        """Checks a destination: the slots that those turns wrote, and that the others are zero."""
        width = shape.size // 8
        rows = self.words[: 2 * shape.blocks * width].reshape(-1, width)
        partners = np.full(2 * shape.pages, -1, np.int32)
        for turn in range(turns):
            partners[pages(shape, initiator, turn)] = pages(shape, not initiator, turn)
        mine = np.flatnonzero(partners >= 0).astype(np.int32)
        written = in_every_layer(shape, mine)
        sources = in_every_layer(shape, partners[mine]).astype(np.uint64)
        if self.content:
            wrong = rows.copy()
            wrong[written] ^= self.content_words()[: rows.size].reshape(rows.shape)[sources]
            return int(np.count_nonzero(wrong.view(np.uint8))) if wrong.any() else 0

        # Word i of a slot must be first + i * step; both are zero where nothing was written.
        first, step = np.zeros((2, len(rows), 1), np.uint64)
        first[written, 0] = (sources * np.uint64(width) + np.uint64(1)) * SPREAD
        step[written, 0] = SPREAD
        first, step = self.arrays.asarray(first), self.arrays.asarray(step)

        bad = 0
        height = max(1, STEP // width)
        for column in range(0, width, STEP):
            index = self.arrays.arange(column, min(width, column + STEP), dtype=np.uint64)
            for row in range(0, len(rows), height):
                band = slice(row, row + height)
                errors = step[band] * index
                errors += first[band]
                errors ^= rows[band, column : column + STEP]
                if errors.any():
                    bad += int(self.arrays.count_nonzero(errors.view(np.uint8)))
        return bad
