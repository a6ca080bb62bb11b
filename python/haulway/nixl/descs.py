"""Descriptor lists: rows of (address, length, device) in one kind of memory."""

import enum
import logging
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .errors import nixlNotFoundError

logger = logging.getLogger("haulway.nixl")


class nixl_mem_t(enum.IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG = nixl_mem_t
MEMORY_TYPES = {
    "DRAM": DRAM_SEG,
    "VRAM": VRAM_SEG,
    "BLOCK": BLK_SEG,
    "OBJ": OBJ_SEG,
    "FILE": FILE_SEG,
    "cpu": DRAM_SEG,
    "cuda": VRAM_SEG,
}


def integer_table(rows: Any, columns: int) -> NDArray[np.uint64]:
    """A copy, since the caller may reuse its array."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind not in "iu":
        raise TypeError(f"descriptors must be integers, not {rows.dtype}")
    table = np.array(rows, np.uint64, order="C")
    if table.size and table.shape[1:] != (columns,):
        raise ValueError(f"descriptors must be N x {columns}, not {table.shape}")
    return table.reshape(-1, columns)


class _DescList:
    FIELDS = 3  # of a row that is given as a tuple

    def __init__(self, type: nixl_mem_t, descs: Any = (), init_size: int = 0) -> None:
        """A number in place of `descs` is `init_size`: so many rows of zeros."""
        self.type = nixl_mem_t(int(type))
        if init_size or isinstance(descs, int):
            descs = np.zeros((init_size or descs, 3), np.uint64)
        rows = descs if isinstance(descs, np.ndarray) else [row[:3] for row in descs]
        self.table = self._room = integer_table(rows, 3)  # the table is the start of the room
        self.tensors: Sequence[object] = ()  # what the rows were taken from, if anything

    def getType(self) -> nixl_mem_t:
        return self.type

    def descCount(self) -> int:
        return len(self.table)

    def isEmpty(self) -> bool:
        return not len(self.table)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return (*self.table[index].tolist(), b"")[: self.FIELDS]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _DescList) or type(other) is not type(self):
            return NotImplemented
        return self.type == other.type and np.array_equal(self.table, other.table)

    def __setitem__(self, index: int, desc: Sequence[Any]) -> None:
        self.table[index] = integer_table([desc[:3]], 3)[0]

    def addDesc(self, desc: Sequence[Any]) -> None:
        count = len(self.table)
        if count == len(self._room):
            self._room = np.concatenate([self.table, np.empty((count + 8, 3), np.uint64)])
        self._room[count] = integer_table([desc[:3]], 3)[0]
        self.table = self._room[: count + 1]

    append = addDesc

    def index(self, desc: Sequence[Any]) -> int:
        matches = (self.table == integer_table([desc[:3]], 3)).all(axis=1)
        if not matches.any():
            raise nixlNotFoundError(f"the list has no descriptor {tuple(desc)}")
        return int(matches.argmax())

    def remDesc(self, index: int) -> None:
        if not 0 <= index < len(self.table):
            raise IndexError(f"descriptor {index} is outside a list of {len(self.table)}")
        self.table[index:-1] = self.table[index + 1 :]
        self.table = self.table[:-1]

    def clear(self) -> None:
        self.table, self.tensors = self.table[:0], ()

    def print(self) -> None:
        print(f"{type(self).__name__} of {self.type.name}:")
        for address, length, device in self.table.tolist():
            print(f"  {address:#x}+{length} on device {device}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.type, self.table)


class nixlXferDList(_DescList):
    """The blocks of one side of a transfer."""


class nixlRegDList(_DescList):
    """Ranges to register. The fourth field of a row is for storage, and is ignored."""

    FIELDS = 4

    def trim(self) -> nixlXferDList:
        return nixlXferDList(self.type, self.table)


List = TypeVar("List", nixlXferDList, nixlRegDList)


def _from_tensors(kind: type[List], tensors: Sequence[Any]) -> List | str:
    if len({tensor.device for tensor in tensors}) > 1:
        return "the tensors are on several devices"
    if not all(tensor.is_contiguous() for tensor in tensors):
        return "a tensor is not contiguous"
    device = tensors[0].get_device()
    rows = [(tensor.data_ptr(), tensor.nbytes, max(device, 0)) for tensor in tensors]
    made = kind(VRAM_SEG if device >= 0 else DRAM_SEG, rows)
    made.tensors = tensors
    return made


def _convert(kind: type[List], descs: Any, memory: nixl_mem_t | None = None) -> List | str:
    """The list, or what is wrong with `descs`."""
    torch = sys.modules.get("torch")
    if isinstance(descs, kind):
        return descs
    if torch and isinstance(descs, torch.Tensor):
        return _from_tensors(kind, [descs])
    if not isinstance(descs, np.ndarray | list | tuple):
        return f"it is a {type(descs).__name__}"
    if torch and len(descs) and isinstance(descs[0], torch.Tensor):
        return _from_tensors(kind, list(descs))
    if memory is None:
        return "addresses need a mem_type"
    if isinstance(descs, np.ndarray):
        if descs.ndim != 2 or descs.shape[1] != 3:
            return f"the array is {descs.shape}, not N x 3"
    elif not all(isinstance(row, tuple) and len(row) == kind.FIELDS for row in descs):
        return f"each row must be a tuple of {kind.FIELDS}"
    return kind(memory, descs)


def make_list(kind: type[List], descs: Any, memory: nixl_mem_t | None = None) -> List | None:
    """As in NIXL, what cannot be converted gives None, and the reason is logged."""
    made = _convert(kind, descs, memory)
    if isinstance(made, str):
        logger.error("cannot make a %s: %s", kind.__name__, made)
        return None
    return made


def require_list(kind: type[List], descs: Any, memory: nixl_mem_t | None = None) -> List:
    made = _convert(kind, descs, memory)
    if isinstance(made, str):
        raise TypeError(f"cannot make a {kind.__name__}: {made}")
    return made
