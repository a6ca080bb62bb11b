"""Pulls the slices of named tensors that one rank wants from the peers that hold them.

    plan = reshard.Plan(
        {"w": (agent.register(my_columns), np.s_[:, 512:1024])},
        {trainer0: {"w": np.s_[:2048]}, trainer1: {"w": np.s_[2048:]}},
    )
    for step in steps:
        plan.run()

Slices are positions in the whole tensor. A sender registers each of its shards under the tensor's
name, and takes no other part.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arguments, _pairing, _placements, _regions, _shards
from ._arguments import Seconds
from ._layout import Layout
from ._shards import Bounds, Numbers, Row, Table
from ._waiting import Deadline
from .errors import InvalidError, NotFoundError
from .lease import LeaseId
from .peer import Peer
from .transfer import Transfer
from .view import View

Slices = _shards.Slices


def slices_for(
    shape: Sequence[int], mesh: Sequence[int], coordinate: Sequence[int], placements: Sequence[Any]
) -> tuple[slice, ...]:
    """What the rank at `coordinate` of a mesh of that shape holds, by DTensor's placements."""
    runs = _placements.runs_for(shape, mesh, coordinate, placements)
    if any(len(each) > 1 for each in runs):
        raise InvalidError(
            f"the placements {tuple(placements)} give a rank several slices of the shape "
            f"{tuple(shape)}: redistribute the tensor, or use haulway.weights"
        )
    return tuple(slice(run.start, run.stop) for (run,) in runs)


def slices_of(dtensor: Any) -> tuple[slice, ...]:
    """What `dtensor.to_local()` holds on this rank."""
    mesh = dtensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        raise InvalidError("this rank is not in the DTensor's mesh")
    return slices_for(dtensor.shape, mesh.shape, coordinate, dtensor.placements)


class _Wanted(NamedTuple):
    view: View
    row: Row


@functools.lru_cache(maxsize=4096)
def _lies_outside(given: Bounds, start: Numbers, shape: Numbers) -> bool:
    return any(
        max(low, first) >= (first + size if high is None else min(high, first + size))
        for (low, high), first, size in zip(given, start, shape, strict=False)
    )


_place = functools.lru_cache(maxsize=4096)(_shards.place)


def _wanted(views: Mapping[str, tuple[View, Slices]]) -> Iterator[_Wanted]:
    filled = ((name, pair) for name, pair in views.items() if pair[0].size)
    for number, (name, (view, slices)) in enumerate(filled):
        try:
            start, whole = _place(view.shape, _shards.bounds(slices))
        except InvalidError as error:
            raise InvalidError(f"{name!r}: {error}") from None
        yield _Wanted(view, Row(name, view.dtype, start, view.shape, whole, number))


def _look_up(
    peer: Peer, names: Mapping[str, Slices], wanted: Sequence[_Wanted], timeout: Seconds
) -> tuple[Table, list[_regions.Remote]]:
    """A sender's shards of the wanted tensors, but for those known to lie outside our slices."""
    rows: list[Row] = []
    found: list[_regions.Remote] = []
    peer.agent._check()
    for _, mine in wanted:
        if mine.name not in names:
            continue
        try:
            given = _shards.bounds(names[mine.name])
            if _lies_outside(given, mine.start, mine.shape):
                continue
            if not found:
                _regions.sync(peer, Deadline(timeout))
            found.append(_regions.look_up(peer, mine.name, Deadline(timeout)))
            layout = found[-1].layout
            start, whole = _place(layout.shape, given)
        except InvalidError as error:
            raise InvalidError(f"{mine.name!r} of {peer}: {error}") from None
        rows.append(Row(mine.name, layout.dtype, start, layout.shape, whole, len(rows)))
    return Table.of_rows(rows), found


def _part(view: View, start: Sequence[int], shape: Sequence[int]) -> View:
    return view[
        tuple(slice(a, a + size) for a, size in zip(start, shape, strict=True))[: view.ndim]
    ]


def _address(layout: Layout, start: Sequence[int]) -> int:
    offset: int = sum(map(operator.mul, start, layout.strides))
    return layout.address + offset


def _prepare(
    peer: Peer,
    wanted: Sequence[_Wanted],
    found: Sequence[_regions.Remote],
    parts: Sequence[_shards.Column],
) -> Transfer:
    """One read of all the parts that this sender has. Most need no view of their own."""
    alike: dict[_pairing.Strided, list[Numbers]] = {}
    others: list[tuple[View, View]] = []
    used = set()
    for row, _, held, shape, in_mine, in_theirs in zip(*(c.tolist() for c in parts), strict=True):
        view, remote = wanted[row].view, found[held]
        mine, theirs = view._layout, remote.layout
        used.add(view._owner)
        if mine.layers or theirs.layers or len(view._owner.layers) > 1 or view._pages is not None:
            others.append(
                (_part(view, in_mine, shape), _part(peer._view(remote), in_theirs, shape))
            )
        else:
            kind = tuple(shape), mine.strides, theirs.strides, mine.itemsize
            addresses = _address(mine, in_mine), _address(theirs, in_theirs)
            regions = view._owner.layers[0][1], remote.layers[0][1]
            alike.setdefault(kind, []).append(addresses + regions)
    return peer._prepare_read(_pairing.describe_reads(alike, others), used)


class Plan:
    """One prepared read from each peer that has something for this rank.

    wanted:  for each name, this rank's view and the slices of the whole tensor that it is to hold.
    held:    for each sender, the slices that it holds of each name.
    timeout: for each lookup of a sender's shard.
    """

    def __init__(
        self,
        wanted: Mapping[str, tuple[View, Slices]],
        held: Mapping[Peer, Mapping[str, Slices]],
        timeout: Seconds = 10,
    ) -> None:
        self.bytes_from: dict[Peer, int] = dict.fromkeys(held, 0)
        self._transfers: dict[Peer, Transfer] = {}
        mine = list(_wanted(wanted))
        for agent in {peer.agent for peer in held}:
            for view, _ in mine:
                agent._check_own(view)
        theirs = [_look_up(peer, names, mine, timeout) for peer, names in held.items()]
        touched = set().union(*(table.names for table, _ in theirs))
        for _, row in mine:
            if row.name not in touched:
                box = _shards.text(row.start, row.shape)
                raise NotFoundError(f"no sender holds {box} of {row.name!r}")
        # Ids are random, so ranks do not all ask the same replica.
        seed = sum(peer.agent.id for peer in list(held)[:1])
        table = Table.of_rows([row for _, row in mine])
        overlaps = _shards.match(table, [table for table, _ in theirs], seed, list(held))
        itemsizes = np.array([view.itemsize for view, _ in mine], np.int64)
        sizes = overlaps.shape.prod(axis=1) * itemsizes[overlaps.wanted]
        for number, (peer, (_, found)) in enumerate(zip(held, theirs, strict=True)):
            if (its := np.flatnonzero(overlaps.sender == number)).size:
                self.bytes_from[peer] = int(sizes[its].sum())
                parts = [column[its] for column in overlaps]
                self._transfers[peer] = _prepare(peer, mine, found, parts)

    @property
    def nbytes(self) -> int:
        return sum(self.bytes_from.values())

    def run(
        self,
        timeout: Seconds = None,
        *,
        lease: LeaseId | Mapping[Peer, LeaseId] | None = None,
        notify: _arguments.Message | None = None,
    ) -> None:
        """Reads from all senders at once, and returns when every byte is placed.

        If that fails, times out or is interrupted, all reads are stopped before it raises.

        lease:  the id of a lease that each sender has opened, or each one's own. A sender that
                revokes it before it changes its shards fails the run, which so never mixes steps.
        notify: a message for every sender in `held`, also one that had nothing for this rank. It
                is sent once all reads have succeeded.
        """
        deadline = Deadline(timeout)
        message = None if notify is None else _arguments.message(notify)
        leases = lease if isinstance(lease, Mapping) else dict.fromkeys(self._transfers, lease)
        if lacking := [peer for peer in self._transfers if peer not in leases]:
            raise InvalidError(f"`lease` has none for {lacking[0]}")
        with contextlib.ExitStack() as on_failure:
            for peer, transfer in self._transfers.items():
                on_failure.callback(transfer.cancel)
                transfer.post(lease=leases[peer])
            for transfer in self._transfers.values():
                transfer.wait(None if timeout is None else deadline.left())
            on_failure.pop_all()
        if message is not None:
            for peer in self.bytes_from:
                peer.notify(message, after=False)

    def close(self) -> None:
        for transfer in self._transfers.values():
            transfer.close()

    def __enter__(self) -> "Plan":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close()
