"""Has vLLM's reads put each head and token in its place, where the two servers' pages differ.

A prefill server's pages are heads x tokens. If the decoder's are longer, or tokens x heads, vLLM
reads them as they are, one behind the other into its own page, and then copies the page into shape.
Here each of those reads becomes a pair of views instead, and the copy is left out.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._layout import Axis, Place
from .._pairing import Form, form_of
from ..nixl.prepped import Rearrangement, Table


class Geometry(NamedTuple):
    """Of the decoder's pages, in bytes."""

    starts: Table  # of the caches, sorted
    heads: int
    tokens: int
    row: int  # one token of one head
    head_stride: int
    token_stride: int

    @property
    def page(self) -> int:
        return self.heads * self.tokens * self.row


def geometry_of(caches: Sequence[Any], page_sizes: Sequence[int]) -> Geometry | None:
    """None unless every cache is dense pages x heads x tokens x values, and all are alike."""
    if not caches or any(getattr(cache, "ndim", 0) != 4 for cache in caches):
        return None
    found = set()
    for cache in caches:
        if not (cache.is_contiguous() or cache.transpose(1, 2).is_contiguous()):
            return None
        _, heads, tokens, values = cache.shape
        strides = (stride * cache.element_size() for stride in cache.stride()[1:3])
        found.add((heads, tokens, values * cache.element_size(), *strides))
    geometry = Geometry(np.sort(np.array([c.data_ptr() for c in caches], np.uint64)), *min(found))
    return geometry if len(found) == 1 and set(page_sizes) == {geometry.page} else None


def _forms(geometry: Geometry, ratio: int, blocks: Table) -> Iterator[Form]:
    """`blocks` are rows of (local, remote, length). Each is some heads of one remote page."""
    local, remote, lengths = blocks.T
    tokens = geometry.tokens // ratio
    head = tokens * geometry.row
    cache = geometry.starts[np.searchsorted(geometry.starts, local, "right") - 1]
    offset = (local - cache) % np.uint64(geometry.page)
    part, first_head = np.divmod(offset // np.uint64(head), np.uint64(geometry.heads))
    places = local - offset + first_head * np.uint64(geometry.head_stride)
    places += part * np.uint64(tokens * geometry.token_stride)
    for length in np.unique(lengths).tolist():
        if length % head:
            raise ValueError(f"a read of {length} bytes is no multiple of a head's {head}")
        chosen = lengths == length
        sides = (
            Place(
                0,
                [
                    Axis(int(chosen.sum()), 1, addresses[chosen]),
                    Axis(length // head, head_stride),
                    Axis(tokens, token_stride),
                ],
            )
            for addresses, head_stride, token_stride in (
                (places, geometry.head_stride, geometry.token_stride),
                (remote, head, geometry.row),
            )
        )
        if form := form_of(next(sides), next(sides), geometry.row, False):
            yield form


def rearrangement(geometry: Geometry, ratio: int, permutes: bool) -> Rearrangement | None:
    """For reads of pages that are `ratio` times shorter. None if they land in place anyway."""
    if permutes or (ratio > 1 and geometry.head_stride > geometry.token_stride):
        return functools.partial(_forms, geometry, ratio)
    return None
