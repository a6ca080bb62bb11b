"""The library's passes over boxes of tensors, with one row of arrays for each box."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _memory, _shards, _streams
from .._library import binding
from .._shards import Column
from ..agent import Agent
from ..errors import InvalidError

HOST = -1  # in place of a GPU's ordinal
DELTA_ALIGNMENT = 16
# struct haul_box and struct haul_box_result
_BOX = np.dtype(
    [(name, "i8") for name in ("tensor", "offset", "delta", "delta_length")]
    + [("element_size", "u4"), ("from", "u2"), ("to", "u2")]
)
_RESULT = np.dtype([("digest", "u8"), ("delta_length", "i8")])
_MOST_AXES = 5  # that the library walks, once those that continue each other are folded


class Device(NamedTuple):
    ordinal: int
    library: str = ""  # whose current stream a pass follows; with "cuda", the default stream

    def stream(self) -> int:
        current = None if self.ordinal == HOST else _streams._current(self.ordinal, self.library)
        return current[1] if current else 0


def device_of(piece: _shards.Piece) -> int:
    device = piece.memory.device
    return HOST if device is None else max(device, HOST)


def rounded_up(sizes: Any, unit: int) -> Any:
    return -(-sizes // unit) * unit


def starts_of(sizes: Column) -> Column:
    """Where each lies when they follow one another."""
    starts: Column = np.cumsum(sizes) - sizes
    return starts


class Boxes(NamedTuple):
    """Elements of tensors, and their places in a publisher's copy."""

    rows: NDArray[Any]  # of _BOX
    dims: Column  # for each box and axis: the count, and the strides in the tensor and in the copy

    @staticmethod
    def of(
        tensor: ArrayLike,
        offset: ArrayLike,
        itemsize: ArrayLike,
        shape: Column,
        strides: Column,
        copy_strides: Column,
    ) -> "Boxes":
        rows = np.zeros(len(shape), _BOX)
        rows["tensor"], rows["offset"], rows["element_size"] = tensor, offset, itemsize
        return Boxes(rows, np.stack([shape, strides, copy_strides], axis=2))

    @staticmethod
    def of_bytes(address: ArrayLike, offset: ArrayLike, length: ArrayLike) -> "Boxes":
        """Ranges of an even length."""
        shape = np.reshape(length, (-1, 1)) // 2
        step = np.full_like(shape, 2)
        return Boxes.of(address, offset, 2, shape, step, step)

    def take(self, chosen: NDArray[Any]) -> "Boxes":
        return Boxes(self.rows[chosen], self.dims[chosen])

    def _run(self, op: int, device: Device, copy: int = 0) -> NDArray[Any]:
        results = np.zeros(len(self.rows), _RESULT)
        if len(results):
            binding.weights_pass(op, device.ordinal, device.stream(), copy, *self, results)
        return results

    def update(self, device: Device, copy: int) -> tuple[NDArray[np.uint64], Column]:
        """Casts the tensors into the copy. Gives each box's digest, and its delta's length."""
        results = self._run(binding.WEIGHTS_UPDATE, device, copy)
        return results["digest"], results["delta_length"]

    def apply(self, device: Device) -> None:
        self._run(binding.WEIGHTS_APPLY, device)

    def digests(self, device: Device) -> NDArray[np.uint64]:
        return self._run(binding.WEIGHTS_DIGEST, device)["digest"]

    def clear(self, device: Device) -> None:
        self._run(binding.WEIGHTS_CLEAR, device)


class Tensors:
    """Where this rank's pieces lie in its memory, with one row for each."""

    def __init__(self, pieces: Sequence[_shards.Piece], axes: int) -> None:
        layouts = [piece.memory.layout for piece in pieces]
        self.pieces = pieces  # which keep the memory in place
        self.address = np.array([layout.address for layout in layouts], np.int64)
        self.device = np.array([device_of(piece) for piece in pieces], np.int64)
        strides = [(*layout.strides, *[0] * (axes - len(layout.strides))) for layout in layouts]
        self.strides = np.array(strides, np.int64).reshape(-1, axes)
        self._sources = {(piece.memory.device, piece.memory.library) for piece in pieces}
        self.devices = {device_of(p): Device(device_of(p), p.memory.library) for p in pieces}

    def wait_for_pinned(self, agent: Agent) -> None:
        """The CPU passes over pinned memory, which a CUDA stream may still use."""
        pinned = [(_memory.PINNED, name) for at, name in self._sources if at == _memory.PINNED]
        agent._order.wait(agent, pinned)


def check_walkable(pieces: Sequence[_shards.Piece]) -> None:
    """Refuses by name what a pass would refuse by number."""
    for piece in pieces:
        layout = piece.memory.layout
        steps = [
            stride for stride, size in zip(layout.strides, layout.shape, strict=True) if size > 1
        ]
        unit = min(layout.itemsize & -layout.itemsize, 8 if layout.dtype == "float64" else 4)
        if 0 not in layout.shape and any(number % unit for number in (layout.address, *steps)):
            raise InvalidError(f"the elements of {piece.name!r} are not aligned in memory")
        if len(steps) > _MOST_AXES:
            raise InvalidError(
                f"{piece.name!r} has {len(steps)} axes of more than one element, and the limit is "
                f"{_MOST_AXES}: reshape it"
            )
