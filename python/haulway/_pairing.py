"""Turns pairs of views into the ABI's groups: bases, pages, inner dimensions and a row length.

Axes that are contiguous on both sides fold into the row, or into each other. An axis with page
numbers becomes the pages, and layers become the bases. All but the page numbers is the same from
one request to the next, and is cached.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ._layout import Axis, Layout, Pages, Place
from ._library import binding
from .errors import InvalidError, LimitError
from .view import View

_MOST_BASES = 1 << 22
# Up to this many bases, an axis outside the pages is treated as layers. Often no dimension is left
# then, and adjacent pages can merge.
_FEW_BASES = 1024
_ANY_PAGES = bytes(8)  # stands for a request's own while the rest is worked out

Pair = tuple[Axis, Axis]  # local, remote
# A shape, the local and the remote strides, and the size of an element.
Strided = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]


class Shape(NamedTuple):
    """What all layers of a group have in common, but for their pages."""

    length: int
    strides: tuple[int, int]  # of the pages
    dims: tuple[tuple[int, int, int], ...]  # count, local stride, remote stride


class Form(NamedTuple):
    """One group."""

    shape: Shape
    bases: tuple[bytes, ...]  # of each side, as uint64
    pages: tuple[Pages, ...]  # of each side
    regions: tuple[bytes, ...] = ()  # of each side, the id for each base; or found by address


def _bases(address: int, axes: list[Axis]) -> bytes:
    # The usual cases go without NumPy, whose code is slow until the CPU has cached it.
    if not axes:
        return address.to_bytes(8, "little")
    if len(axes) == 1 and not address and axes[0].has_layers() and axes[0].table is not None:
        return axes[0].table.tobytes()
    bases = np.array([address], np.uint64)
    for axis in axes:
        bases = np.add.outer(bases, axis.offsets()).ravel()
    return bases.tobytes()


def _check_no_overlap(place: Place, itemsize: int) -> None:
    """Each axis must step over all that the axes with shorter strides span."""
    steps = [
        (axis.stride, axis.pool or axis.size, number)
        for number, axis in enumerate(place.axes)
        if axis.size > 1 and not axis.has_layers()
    ]
    extent = itemsize
    for stride, size, number in sorted(steps):
        if stride < extent:
            raise InvalidError(
                f"the destination overlaps itself: axis {number} has a stride of {stride} bytes, "
                f"and what lies inside it spans {extent}"
            )
        extent += (size - 1) * stride


def _fold(pairs: list[Pair], itemsize: int, write: bool) -> tuple[int, list[Pair]]:
    """The row length, and the axes that are left, the outermost first. None has a table."""
    folded = [(Axis(itemsize, 1), Axis(itemsize, 1))]
    for pair in sorted(pairs, key=lambda pair: pair[write].stride):
        mine, theirs = folded[-1]
        if (pair[0].stride, pair[1].stride) == (mine.size * mine.stride, mine.size * theirs.stride):
            size = mine.size * pair[0].size
            folded[-1] = Axis(size, mine.stride), Axis(size, theirs.stride)
        else:
            folded.append(pair)
    return folded[0][0].size, folded[:0:-1]


def _count(pairs: list[Pair]) -> int:
    return math.prod(pair[0].size for pair in pairs)


def _assign(pairs: list[Pair], itemsize: int, write: bool) -> tuple[Shape, list[Pair], Pair]:
    """Shares the axes out: gives the shape, those that make up the bases, and that of the pages."""
    plain = [pair for pair in pairs if pair[0].table is None and pair[1].table is None]
    layers = [pair for pair in pairs if pair[0].table is not None or pair[1].table is not None]
    length, dims = _fold(plain, itemsize, write)
    left = len(dims) + len(layers)
    # Pages cannot span layers, which are regions of their own.
    pageable = [i for i, pair in enumerate(layers) if not any(a.has_layers() for a in pair)]
    paged = layers.pop(max(pageable, key=lambda i: layers[i][0].size)) if pageable else None
    while (
        paged
        and dims
        and all(dims[0][side].stride > paged[side].stride for side in (0, 1))
        and _count([*layers, dims[0]]) <= _FEW_BASES
    ):
        layers.append(dims.pop(0))
    if len(dims) > binding.MAX_DIMS and not layers:
        layers.append(dims.pop(0))
    if len(dims) > binding.MAX_DIMS and not paged:
        paged = dims.pop(0)
    if len(dims) > binding.MAX_DIMS:
        raise LimitError(
            f"{left} axes remain after those that are contiguous on both sides were folded; a "
            f"transfer takes layers, pages and {binding.MAX_DIMS} more"
        )
    paged = paged or (Axis(1, length), Axis(1, length))
    inner = tuple((mine.size, mine.stride, theirs.stride) for mine, theirs in dims)
    return Shape(length, (paged[0].stride, paged[1].stride), inner), layers, paged


def _page_numbers(axis: Axis) -> Pages:
    """The ABI reads a stride of 0 as the row length, so a source that repeats gets page 0."""
    if not axis.stride:
        return bytes(4 * axis.size)
    return (np.arange(axis.size, dtype=np.uint32) if axis.table is None else axis.table).tobytes()


def form_of(
    local: Place, remote: Place, itemsize: int, write: bool, layered: bool = False
) -> Form | None:
    """For places of equal shape. None if they are empty.

    With `layered`, the bases go through the first axis in order, and it folds into nothing.
    """
    pairs = list(zip(local.axes, remote.axes, strict=True))
    if not _count(pairs):
        return None
    _check_no_overlap(remote if write else local, itemsize)
    addresses = [
        place.address + sum(axis.offset(0) for axis in place.axes if axis.size == 1)
        for place in (local, remote)
    ]
    first = pairs[:1] if layered and pairs[0][0].size > 1 else []
    rest = [pair for pair in pairs[len(first) :] if pair[0].size > 1]
    shape, layers, paged = _assign(rest, itemsize, write)
    layers = first + layers
    if _count(layers) > _MOST_BASES:
        raise LimitError(f"the views have {_count(layers)} layers, and the limit is {_MOST_BASES}")
    bases = tuple(_bases(addresses[side], [pair[side] for pair in layers]) for side in (0, 1))
    return Form(shape, bases, tuple(map(_page_numbers, paged)))


def _check_alike(local: View, remote: View) -> None:
    if local.dtype != remote.dtype:
        raise InvalidError(f"the dtype is {local.dtype} here and {remote.dtype} at the peer")
    if local.shape != remote.shape:
        raise InvalidError(f"the shape is {local.shape} here and {remote.shape} at the peer")


def _form_of_a_cache(local: Layout, remote: Layout, axis: int) -> Form | None:
    """What form_of() finds for contiguous pages, of one tensor or of a list of layers; or None.

    It is a short cut: form_of() would add over 100 us to a peer's first request.
    """
    if local.layer_axis != axis - 1 or remote.layer_axis != axis - 1 or not 0 <= axis <= 1:
        return None
    if axis and (local.address or remote.address or len(local.layers) != len(remote.layers)):
        return None
    sizes, steps = local.shape[axis + 1 :], local.strides[axis + 1 :]
    if sizes != remote.shape[axis + 1 :] or steps != remote.strides[axis + 1 :]:
        return None
    length = local.itemsize
    for size, step in zip(sizes[::-1], steps[::-1], strict=True):
        if step != length:
            return None
        length *= size
    strides = local.strides[axis], remote.strides[axis]
    bases = local.layers, remote.layers
    if not axis:
        bases = _bases(local.address, []), _bases(remote.address, [])
    if not bases[0] or not 0 < length <= min(strides):
        return None
    return Form(Shape(length, strides, ()), bases, ())


@functools.lru_cache(maxsize=4096)
def _cached_form(
    local: Layout, remote: Layout, axis: int, write: bool, layered: bool
) -> Form | None:
    """For views with page numbers on this axis, or with none if it is -1. None for odd cases."""
    if local.dtype != remote.dtype:
        return None
    if not layered and (form := _form_of_a_cache(local, remote, axis)):
        return form
    pages = _ANY_PAGES if axis >= 0 else None
    places = Place.of(local, axis, pages), Place.of(remote, axis, pages)
    shapes = [[each.size for each in place.axes] for place in places]
    if shapes[0] != shapes[1]:
        return None
    if pages and not (local.strides[axis] and remote.strides[axis]):
        return None
    return form_of(*places, local.itemsize, write, layered)


def _form_of_views(
    local: View, remote: View, write: bool, layered: bool = False
) -> tuple[Form | None, bool]:
    """Also whether it holds for any page numbers in place of the views' own."""
    axis, mine, theirs = local._page_axis, local._pages, remote._pages
    if layered and not local.ndim:
        raise InvalidError("it has no axis to be the layer")
    alike = axis < 0 or (mine and theirs and len(mine) == len(theirs) and (axis or not layered))
    form = None
    if axis == remote._page_axis and alike:
        form = _cached_form(local._layout, remote._layout, axis, write, layered)
    is_reusable = form is not None
    if form:
        pages = (mine, theirs) if mine and theirs else form.pages
    else:
        _check_alike(local, remote)
        if not (form := form_of(local._place(), remote._place(), local.itemsize, write, layered)):
            return None, False
        pages = form.pages
    regions = local._owner.region_ids(form.bases[0]), remote._owner.region_ids(form.bases[1])
    return Form(form.shape, form.bases, pages, regions), is_reusable


def _joined(sides: Iterable[tuple[bytes, ...]]) -> tuple[bytes, ...]:
    return tuple(map(b"".join, zip(*sides, strict=True)))


def describe_forms(forms: Iterable[Form], apart: bool = False) -> binding.Groups:
    """Forms that differ only in their bases become one group, unless `apart`."""
    alike: dict[object, list[Form]] = {}
    for form in forms:
        alike.setdefault(len(alike) if apart else (form.shape, form.pages), []).append(form)
    rows = []
    for group in alike.values():
        (length, strides, dims), pages = group[0].shape, group[0].pages
        rows.append((length, dims, strides, _joined(form.bases for form in group), pages))
    regions = _joined(form.regions for group in alike.values() for form in group)
    return binding.Groups(rows, *(regions or (None, None)))


def describe(local: View, remote: View, write: bool) -> tuple[binding.Groups, bool]:
    """Also whether the result holds for any page numbers in place of the views' own."""
    form, is_reusable = _form_of_views(local, remote, write)
    if not form:
        return describe_forms([]), False
    length, strides, dims = form.shape
    row = length, dims, strides, form.bases, form.pages
    return binding.Groups([row], *form.regions), is_reusable


def describe_many(
    pairs: Iterable[tuple[View, View]], write: bool, layered: bool = False
) -> binding.Groups:
    """For one transfer of several pairs of views."""
    forms = []
    for number, (local, remote) in enumerate(pairs):
        try:
            forms.append(_form_of_views(local, remote, write, layered)[0])
        except (InvalidError, LimitError) as error:
            raise type(error)(f"view {number}: {error}") from None
    return describe_forms(filter(None, forms), layered)


def describe_reads(
    alike: Mapping[Strided, Sequence[tuple[int, ...]]], pairs: Iterable[tuple[View, View]]
) -> binding.Groups:
    """For one read of some pairs of views, and of very many places that differ only in where they
    lie. Each of those has its local and remote address, and the ids of both regions."""
    forms = [_form_of_views(local, remote, False)[0] for local, remote in pairs]
    for (shape, mine, theirs, itemsize), rows in alike.items():
        local, remote = (Place(0, list(map(Axis, shape, side))) for side in (mine, theirs))
        if form := form_of(local, remote, itemsize, False):
            columns = np.array(rows, np.uint64).T
            offsets = [np.frombuffer(side, np.uint64) for side in form.bases]
            bases = tuple(np.add.outer(columns[n], offsets[n]).tobytes() for n in (0, 1))
            regions = tuple(ids.repeat(len(offsets[0])).tobytes() for ids in columns[2:])
            forms.append(form._replace(bases=bases, regions=regions))
    return describe_forms(filter(None, forms))
