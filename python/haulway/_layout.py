"""Where the elements of a view lie, and NumPy's indexing on that. Nothing here touches memory."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._library import binding
from .errors import InvalidError, RangeError

Pages = bytes  # page numbers as uint32
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_MOST_PAGES = 1 << 31


class Layout(NamedTuple):
    """An element lies at `address` plus each index times its stride, in bytes.

    Layers that are separate tensors have no stride. On their axis the index picks one of the
    uint64 addresses in `layers`, which is added.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    layer_axis: int = -1
    layers: bytes = b""

    def span(self) -> int:
        """The bytes from the first element of a layer to the end of its last."""
        if 0 in self.shape:
            return 0
        steps = zip(self.shape, self.strides, strict=True)
        return sum((size - 1) * stride for size, stride in steps) + self.itemsize

    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def has_gaps(self) -> bool:
        """Whether a byte within a layer's span belongs to no element."""
        extent = self.itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride > extent:
                return 0 not in self.shape
            extent += (size - 1) * stride
        return False


class Axis(NamedTuple):
    """Index i adds `table[i] * stride`, or `i * stride` without a table.

    A table of uint32 holds page numbers. One of uint64 holds layers' addresses, with a stride of 1.
    """

    size: int
    stride: int
    table: NDArray[Any] | None = None
    pool: int = 0  # with page numbers: how many pages there are to choose from

    def has_pages(self) -> bool:
        return self.table is not None and self.table.itemsize == 4

    def has_layers(self) -> bool:
        return self.table is not None and self.table.itemsize == 8

    def offset(self, index: int) -> int:
        return (index if self.table is None else int(self.table[index])) * self.stride

    def offsets(self) -> NDArray[np.uint64]:
        steps = np.arange(self.size) if self.table is None else self.table
        return steps.astype(np.uint64) * np.uint64(self.stride)


class Place(NamedTuple):
    """A view taken apart into its axes, the form in which it is changed."""

    address: int
    axes: list[Axis]

    @staticmethod
    def of(layout: Layout, page_axis: int, pages: Pages | None) -> "Place":
        axes = [Axis(*axis) for axis in zip(layout.shape, layout.strides, strict=True)]
        if layout.layer_axis >= 0:
            layers = np.frombuffer(layout.layers, np.uint64)
            axes[layout.layer_axis] = Axis(len(layers), 1, layers)
        if pages is not None:
            table = np.frombuffer(pages, np.uint32)
            axes[page_axis] = Axis(len(table), axes[page_axis].stride, table, axes[page_axis].size)
        return Place(layout.address, axes)

    def pack(self, dtype: str, itemsize: int) -> tuple[Layout, int, Pages | None]:
        """The inverse of of()."""
        shape = tuple(axis.pool if axis.has_pages() else axis.size for axis in self.axes)
        strides = tuple(0 if axis.has_layers() else axis.stride for axis in self.axes)
        layout = Layout(self.address, shape, strides, dtype, itemsize)
        page_axis, pages = -1, None
        for number, axis in enumerate(self.axes):
            if axis.table is not None and axis.has_layers():
                layout = layout._replace(layer_axis=number, layers=axis.table.tobytes())
            elif axis.table is not None:
                page_axis, pages = number, axis.table.tobytes()
        return layout, page_axis, pages


def index_array(numbers: Any, what: str) -> NDArray[Any]:
    """Any sequence of integers as a contiguous array of int32 or int64."""
    if type(numbers) is not np.ndarray:
        # PyTorch's and CuPy's copies from a GPU follow the work that writes the numbers.
        if getattr(numbers, "is_cuda", False):
            numbers = numbers.cpu()
        elif type(numbers).__module__.partition(".")[0] == "cupy":
            numbers = numbers.get()
        try:
            numbers = np.asarray(numbers)
        except (TypeError, ValueError) as error:
            raise InvalidError(f"{what} must be integers: {error}") from None
    if numbers.ndim != 1:
        raise InvalidError(f"{what} must have one dimension, not the shape {numbers.shape}")
    dtype = numbers.dtype
    if dtype is _INT64 or dtype is _INT32:
        return np.ascontiguousarray(numbers)
    if dtype.kind not in "iu" and len(numbers):
        raise InvalidError(f"{what} must be integers, not {dtype}")
    return np.ascontiguousarray(numbers, _INT64)


def checked_pages(numbers: Any, axis: int, size: int) -> Pages:
    """A copy, so that the caller may reuse its array. Negative numbers are refused: in a block
    table they mark empty slots, and must not reach the last page."""
    given = index_array(numbers, "page numbers")
    if (pages := binding.pack_pages(given, size)) is not None:
        return pages
    limit = min(size, _MOST_PAGES)
    bad = int(((given < 0) | (given > limit - 1)).argmax())
    raise RangeError(
        f"page number {given[bad]}, at position {bad}, is outside axis {axis}, "
        f"whose pages are 0 to {limit - 1}"
    )


def _as_integer(item: Any) -> int | None:
    if isinstance(item, bool | np.bool_):
        raise InvalidError("a view cannot be indexed with True or False")
    if getattr(item, "ndim", 0) or isinstance(item, Sequence):
        return None
    try:
        return operator.index(item)
    except TypeError:
        raise InvalidError(f"a view cannot be indexed with {item!r}") from None


def _sliced(axis: Axis, item: slice) -> tuple[int, Axis]:
    """The offset of the slice, and what is left of the axis."""
    try:
        chosen = range(axis.size)[item]
    except (TypeError, ValueError) as error:
        raise InvalidError(f"bad {item}: {error}") from None
    if axis.table is not None:
        return 0, axis._replace(size=len(chosen), table=axis.table[item])
    if len(chosen) < 2:
        return (chosen.start * axis.stride if chosen else 0), Axis(len(chosen), axis.stride)
    if chosen.step < 0:
        raise InvalidError(f"{item} would give a negative stride; list the pages instead")
    return chosen.start * axis.stride, Axis(len(chosen), axis.stride * chosen.step)


def index(place: Place, key: tuple[Any, ...]) -> Place:
    ellipses = sum(item is Ellipsis for item in key)
    used = sum(item is not None for item in key) - ellipses
    if ellipses > 1:
        raise InvalidError("an index can have only one ellipsis")
    if used > len(place.axes):
        raise RangeError(f"{used} indices for a view of {len(place.axes)} dimensions")

    address, old = place.address, iter(enumerate(place.axes))
    axes: list[Axis] = []
    arrays: list[int] = []  # the new axes that arrays made
    picks: list[int] = []  # where the key has integers and arrays
    for position, item in enumerate(key if ellipses else (*key, ...)):
        if item is None:
            axes.append(Axis(1, 0))
        elif item is Ellipsis:
            axes += [next(old)[1] for _ in range(len(place.axes) - used)]
        elif isinstance(item, slice):
            offset, axis = _sliced(next(old)[1], item)
            address += offset
            axes.append(axis)
        else:
            number, axis = next(old)
            picks.append(position)
            if (chosen := _as_integer(item)) is None:
                pages = np.frombuffer(checked_pages(item, number, axis.size), np.uint32)
                arrays.append(len(axes))
                table = pages if axis.table is None else axis.table[pages]
                axes.append(Axis(len(pages), axis.stride, table, axis.pool or axis.size))
            elif -axis.size <= chosen < axis.size:
                address += axis.offset(chosen % axis.size)
            else:
                raise RangeError(f"index {chosen} is outside axis {number}, of size {axis.size}")
    if len(arrays) > 1 or sum(axis.has_pages() for axis in axes) > 1:
        raise InvalidError("a view can have at most one array of page numbers")
    # NumPy's rule: an array that a slice separates from an integer becomes the first axis.
    if arrays and picks[-1] - picks[0] >= len(picks):
        axes.insert(0, axes.pop(arrays[0]))
    return Place(address, axes)


def transpose(place: Place, order: Sequence[int]) -> Place:
    count = len(place.axes)
    order = [axis + count if axis < 0 else axis for axis in order] or range(count)[::-1]
    if sorted(order) != list(range(count)):
        raise InvalidError(
            f"{tuple(order)} is no order of the view's {count} axes: name them all, as for "
            "PyTorch's permute()"
        )
    return Place(place.address, [place.axes[axis] for axis in order])


def _completed(shape: Sequence[int], elements: int) -> list[int]:
    known = math.prod(size for size in shape if size != -1)
    sizes = [elements // known if size == -1 and known else size for size in shape]
    if list(shape).count(-1) > 1 or min(sizes, default=0) < 0 or math.prod(sizes) != elements:
        raise InvalidError(f"a view of {elements} elements cannot have the shape {tuple(shape)}")
    return sizes


def reshape(place: Place, shape: Sequence[int]) -> Place:
    sizes = _completed(shape, math.prod(axis.size for axis in place.axes))
    if 0 in sizes:
        return Place(place.address, [Axis(size, 0) for size in sizes])
    address = place.address + sum(axis.offset(0) for axis in place.axes if axis.size == 1)
    old = [axis for axis in place.axes if axis.size != 1]
    axes: list[Axis] = []
    # From the inside out, each new axis is cut from the innermost old one. That first takes in
    # its outer neighbours until it is a multiple, which needs them to continue it in memory.
    for size in reversed(sizes):
        if size == 1:
            axes.append(Axis(1, 0))
            continue
        inner = old.pop()
        if inner.size == size:
            axes.append(inner)
            continue
        while inner.table is None and inner.size % size:
            if old[-1].table is not None or old[-1].stride != inner.size * inner.stride:
                break
            inner = Axis(inner.size * old.pop().size, inner.stride)
        if inner.table is not None or inner.size % size:
            raise InvalidError(f"the view cannot take the shape {tuple(sizes)} without a copy")
        axes.append(Axis(size, inner.stride))
        if inner.size > size:
            old.append(Axis(inner.size // size, inner.stride * size))
    return Place(address, axes[::-1])


def retype(place: Place, old_itemsize: int, itemsize: int) -> Place:
    if itemsize == old_itemsize:
        return place
    last = place.axes[-1] if place.axes else None
    if not last or last.table is not None or (last.size > 1 and last.stride != old_itemsize):
        raise InvalidError("another size of element needs a last axis that is contiguous")
    length = last.size * old_itemsize
    if length % itemsize:
        raise InvalidError(f"the last axis has {length} bytes, no multiple of {itemsize}")
    return Place(place.address, [*place.axes[:-1], Axis(length // itemsize, itemsize)])
