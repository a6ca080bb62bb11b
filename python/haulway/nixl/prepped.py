"""Prepared descriptor lists, and requests that select from two of them by index."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._layout import index_array
from .._library import binding
from .._pairing import Form, describe_forms
from ..peer import Peer
from ..transfer import Transfer
from .errors import nixlBackendError, nixlInvalidParamError, nixlNotFoundError

Table = NDArray[np.uint64]
# Says what to read in place of blocks, which it gets as rows of (local, remote, length).
Rearrangement = Callable[[Table], Iterable[Form]]

# As in python/binding/indices.h, where a run is a row of (first, count, address, length, stride).
_BAD_LOCAL, _BAD_REMOTE, _UNEQUAL_LENGTHS = 1, 2, 3


class Coverage:
    """One agent's registered ranges of one kind of memory. They may overlap."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        table = np.array([(0, 0), *sorted(ranges)], np.uint64)
        self._starts = table[:, 0].copy()
        self._reaches = np.maximum.accumulate(table.sum(axis=1))

    def regions_of(self, addresses: Table, lengths: Table, whose: str) -> Table:
        """For each block, the end of a region that holds it: equal ends mean a common region."""
        ends: Table = self._reaches[np.searchsorted(self._starts, addresses, "right") - 1]
        outside = (lengths > 0) & ((addresses > ends) | (lengths > ends - addresses))
        if outside.any():
            row = int(outside.argmax())
            raise nixlNotFoundError(
                f"descriptor {row}, {addresses[row]:#x}+{lengths[row]}, is outside {whose}"
            )
        return ends


def runs_of_blocks(table: Table, coverage: Coverage, whose: str) -> Table:
    """From rows of (address, length, device)."""
    regions = coverage.regions_of(table[:, 0], table[:, 1], whose)
    return binding.find_runs(np.ascontiguousarray(table), regions)


def runs_of_strides(table: Table, coverage: Coverage, whose: str) -> Table:
    """From rows of (address, length, device, stride, count)."""
    addresses, lengths, _, strides, counts = table.T
    steps = np.maximum(counts, 1) - np.uint64(1)
    reach = steps.astype(float) * strides + lengths
    if len(table) and max(reach.max(), counts.sum(dtype=float)) >= 2.0**63:
        raise nixlInvalidParamError("a strided descriptor's count or stride wraps around")
    coverage.regions_of(addresses, np.where(counts > 0, steps * strides + lengths, 0), whose)
    runs = np.stack([np.cumsum(counts) - counts, counts, addresses, lengths, strides], axis=1)
    return np.ascontiguousarray(runs[counts > 0])


class nixl_prepped_dlist_handle:
    """`contact` owns the memory; it is None for a list of the local side."""

    def __init__(self, runs: Table, contact: Any, agent: object) -> None:
        self.contact = contact
        self.agent = agent
        self._runs: Table | None = runs
        self._count = int(runs[:, 1].sum())

    def release(self) -> None:
        self._runs = None


def _explain(fault: int, at: int, lists: Any, indices: Any) -> Exception:
    if fault == _UNEQUAL_LENGTHS:
        return nixlInvalidParamError(
            f"at position {at}, the local descriptor {indices[0][at]} and the remote one "
            f"{indices[1][at]} differ in length"
        )
    if fault in (_BAD_LOCAL, _BAD_REMOTE):
        side = fault == _BAD_REMOTE
        return nixlInvalidParamError(
            f"the {'remote' if side else 'local'} index {indices[side][at]}, at position {at}, "
            f"is outside its list of {lists[side]._count} descriptors"
        )
    return nixlBackendError(f"out of memory for a list of {len(indices[0])} blocks")


def _blocks(runs: Table, indices: NDArray[Any]) -> tuple[Table, Table]:
    """The addresses and lengths that valid indices select."""
    wanted = indices.astype(np.uint64)
    first, _, address, length, stride = runs[np.searchsorted(runs[:, 0], wanted, "right") - 1].T
    return address + (wanted - first) * stride, length


def _prepare_rearranged(
    peer: Peer, runs: tuple[Table, Table], indices: Any, rearrange: Rearrangement
) -> tuple[Transfer, int, int, int]:
    for table, numbers in zip(runs, indices, strict=True):
        count = int(table[:, 1].sum())
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < count:
            raise nixlInvalidParamError(f"an index is outside its list of {count} descriptors")
    (local, lengths), (remote, remote_lengths) = map(_blocks, runs, indices)
    if (lengths != remote_lengths).any():
        raise nixlInvalidParamError("a local descriptor and its remote one differ in length")
    groups = describe_forms(rearrange(np.stack([local, remote, lengths], axis=1)))
    transfer = Transfer(peer)
    transfer._prepare(binding.READ, 0, -1, groups)
    return transfer, len(local), int(lengths.sum()), 0


def prepare(
    peer: Peer,
    is_read: bool,
    lists: tuple[nixl_prepped_dlist_handle, nixl_prepped_dlist_handle],
    local_indices: Any,
    remote_indices: Any,
    rearrange: Rearrangement | None = None,
) -> tuple[Transfer, int, int, int]:
    """The transfer, its blocks and bytes, and its layers or 0 if it is a list."""
    held = lists[0]._runs, lists[1]._runs  # against a release by another thread
    if held[0] is None or held[1] is None:
        raise nixlInvalidParamError("the descriptor list has been released")
    mine = index_array(local_indices, "the local indices")
    theirs = index_array(remote_indices, "the remote indices")
    if len(mine) != len(theirs):
        raise nixlInvalidParamError(f"{len(mine)} local indices and {len(theirs)} remote ones")
    if rearrange:
        return _prepare_rearranged(peer, (held[0], held[1]), (mine, theirs), rearrange)
    transfer, op = Transfer(peer), binding.READ if is_read else binding.WRITE
    nbytes, layers, fault, at = transfer._prepare_indices(op, held[0], mine, held[1], theirs)
    if fault:
        raise _explain(fault, at, lists, (mine, theirs))
    return transfer, len(mine), nbytes, layers
