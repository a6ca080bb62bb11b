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
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple

from ._arguments import Seconds
from ._waiting import Deadline
from .errors import InvalidError, NotFoundError
from .peer import Peer
from .transfer import Transfer
from .view import View

Slices = slice | Sequence[slice]
_Box = tuple[range, ...]
# A piece is shared out among its replicas if each then sends at least this many bytes.
_LEAST_SHARE = 256 << 10


def slices_for(
    shape: Sequence[int], mesh: Sequence[int], coordinate: Sequence[int], placements: Sequence[Any]
) -> tuple[slice, ...]:
    """What the rank at `coordinate` of a mesh of that shape holds, by DTensor's placements."""
    if not len(mesh) == len(coordinate) == len(placements):
        raise InvalidError(
            f"the mesh has {len(mesh)} dimensions, the coordinate {len(coordinate)}, and there are "
            f"{len(placements)} placements"
        )
    box = [range(size) for size in shape]
    for ranks, rank, placement in zip(mesh, coordinate, placements, strict=True):
        kind = type(placement).__name__
        if not 0 <= rank < ranks:
            raise InvalidError(f"the coordinate {tuple(coordinate)} is outside {tuple(mesh)}")
        if kind == "Shard" and -len(box) <= placement.dim < len(box):
            whole = box[placement.dim]
            chunk = -(-len(whole) // ranks)  # as torch.chunk(): the last ranks may get less
            box[placement.dim] = whole[rank * chunk : (rank + 1) * chunk]
        elif kind != "Replicate":
            raise InvalidError(
                f"the placement {placement!r} gives no slice of the shape {tuple(shape)}: "
                "redistribute the tensor to Shard and Replicate first"
            )
    return tuple(slice(part.start, part.stop) for part in box)


def slices_of(dtensor: Any) -> tuple[slice, ...]:
    """What `dtensor.to_local()` holds on this rank."""
    mesh = dtensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        raise InvalidError("this rank is not in the DTensor's mesh")
    return slices_for(dtensor.shape, mesh.shape, coordinate, dtensor.placements)


class _Shard(NamedTuple):
    view: View
    box: _Box

    def part(self, box: _Box) -> View:
        pairs = zip(box, self.box, strict=True)
        return self.view[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)]

    def holds(self, box: _Box) -> bool:
        pairs = zip(box, self.box, strict=True)
        return all(b.start <= a.start and a.stop <= b.stop for a, b in pairs)


def _text(box: _Box) -> str:
    return f"[{', '.join(f'{part.start}:{part.stop}' for part in box)}]"


def _listed(slices: Slices, what: str) -> list[slice]:
    listed = list(slices) if isinstance(slices, Sequence) else [slices]
    for each in listed:
        if not isinstance(each, slice) or each.step not in (None, 1):
            raise InvalidError(f"{what}: {each!r} is not a slice without a step")
        if min(each.start or 0, each.stop or 0) < 0:
            raise InvalidError(f"{what}: {each!r} counts from the end, which is not known here")
    return listed


def _shard(view: View, slices: list[slice], what: str) -> _Shard:
    """The view's shape gives the ends that the slices leave open."""
    if len(slices) > view.ndim:
        raise InvalidError(f"{what}: {len(slices)} slices for the shape {view.shape}")
    box = []
    for each, size in itertools.zip_longest(slices, view.shape, fillvalue=slice(None)):
        assert isinstance(each, slice) and isinstance(size, int)
        box.append(range(each.start or 0, (each.start or 0) + size))
        if each.stop not in (None, box[-1].stop):
            raise InvalidError(f"{what}: {each!r} does not fit the shape {view.shape}")
    return _Shard(view, tuple(box))


def _cells(wanted: _Box, shards: Sequence[_Shard]) -> Iterator[_Box]:
    """Cuts the box at every shard's edges, so that a shard holds a cell whole or not at all."""
    axes = []
    for axis, whole in enumerate(wanted):
        edges = {edge for shard in shards for edge in (shard.box[axis].start, shard.box[axis].stop)}
        cuts = sorted({whole.start, whole.stop} | {edge for edge in edges if edge in whole})
        axes.append([range(*ends) for ends in itertools.pairwise(cuts)])
    return itertools.product(*axes)


def _shares(cell: _Box, itemsize: int, replicas: int) -> list[_Box]:
    axis = next((axis for axis, part in enumerate(cell) if len(part) > 1), None)
    if axis is None:
        return [cell]
    whole, nbytes = cell[axis], math.prod(map(len, cell)) * itemsize
    count = max(1, min(replicas, len(whole), nbytes // _LEAST_SHARE))
    cuts = [len(whole) * share // count for share in range(count + 1)]
    return [(*cell[:axis], whole[a:b], *cell[axis + 1 :]) for a, b in itertools.pairwise(cuts)]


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
        self._transfers: list[Transfer] = []
        pairs: dict[Peer, list[tuple[View, View]]] = {peer: [] for peer in held}
        for name, (view, slices) in wanted.items():
            if not view.size:  # FSDP gives the last ranks empty shards
                continue
            mine = _shard(view, _listed(slices, repr(name)), repr(name))
            theirs = self._look_up(name, mine, held, timeout)
            for cell in _cells(mine.box, list(theirs.values())):
                holders = [peer for peer, shard in theirs.items() if shard.holds(cell)]
                if not holders:
                    raise NotFoundError(f"no sender holds {_text(cell)} of {name!r}")
                for share in _shares(cell, view.itemsize, len(holders)):
                    peer = min(holders, key=self._load)
                    pairs[peer].append((mine.part(share), theirs[peer].part(share)))
                    self.bytes_from[peer] += pairs[peer][-1][0].nbytes
        for peer, its_pairs in pairs.items():
            if its_pairs:
                self._transfers.append(peer.prepare("read", *zip(*its_pairs, strict=True)))

    def _load(self, peer: Peer) -> tuple[int, int]:
        """Ids are random, so ranks break ties in different ways and do not all ask one replica."""
        return self.bytes_from[peer], peer.id ^ peer.agent.id

    @staticmethod
    def _look_up(
        name: str, mine: _Shard, held: Mapping[Peer, Mapping[str, Slices]], timeout: Seconds
    ) -> dict[Peer, _Shard]:
        """The senders' shards of one tensor, but for those that are known to lie outside ours."""
        shards = {}
        for peer, names in held.items():
            what = f"{name!r} of {peer}"
            slices = _listed(names[name], what) if name in names else None
            if slices is None or any(
                max(each.start or 0, part.start)
                >= min(part.stop if each.stop is None else each.stop, part.stop)
                for each, part in zip(slices, mine.box, strict=False)
            ):
                continue
            view = peer.lookup(name, timeout)
            if (view.dtype, view.ndim) != (mine.view.dtype, mine.view.ndim):
                raise InvalidError(
                    f"{what} is {view.shape} of {view.dtype}, and this rank's is "
                    f"{mine.view.shape} of {mine.view.dtype}"
                )
            if view.size:
                shards[peer] = _shard(view, slices, what)
        return shards

    @property
    def nbytes(self) -> int:
        return sum(self.bytes_from.values())

    def run(self, timeout: Seconds = None) -> None:
        """Reads from all senders at once, and returns when every byte is placed.

        If that fails, times out or is interrupted, all reads are stopped before it raises.
        """
        deadline = Deadline(timeout)
        with contextlib.ExitStack() as on_failure:
            for transfer in self._transfers:
                on_failure.callback(transfer.cancel)
                transfer.post()
            for transfer in self._transfers:
                transfer.wait(None if timeout is None else deadline.left())
            on_failure.pop_all()

    def close(self) -> None:
        for transfer in self._transfers:
            transfer.close()

    def __enter__(self) -> "Plan":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
