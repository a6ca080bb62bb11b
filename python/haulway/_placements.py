"""Which elements of a DTensor each rank holds. It knows placements by name, without PyTorch."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .errors import InvalidError


class _Cut(NamedTuple):
    """One dimension of a mesh that shards an axis."""

    ranks: int
    rank: int
    split_factor: int  # the axis is first split in so many, and the rank gets a chunk of each


def _chunk(runs: list[range], count: int, index: int) -> list[range]:
    """As torch.chunk() of the runs laid end to end: the last chunks may be shorter, or empty."""
    size = -(-sum(map(len, runs)) // count)
    start, stop, taken = index * size, (index + 1) * size, []
    for run in runs:
        taken.append(run[max(start, 0) : max(stop, 0)])
        start, stop = start - len(run), stop - len(run)
    return [run for run in taken if run] or [range(runs[-1].stop, runs[-1].stop)]


def _in_order_of_cutting(cuts: list[_Cut]) -> list[_Cut]:
    """FSDP2 shards what tensor parallelism has already sharded, though it comes first in the mesh.
    Its split factor says so: it is the number of ranks that have cut before it."""
    ordered: list[_Cut] = []
    for cut in reversed(cuts):
        before = [math.prod(each.ranks for each in ordered[:n]) for n in range(len(ordered) + 1)]
        if cut.split_factor not in before:
            return cuts
        ordered.insert(before.index(cut.split_factor), cut._replace(split_factor=1))
    return ordered


def _runs(size: int, cuts: list[_Cut]) -> list[range]:
    runs = [range(size)]
    for ranks, rank, split_factor in _in_order_of_cutting(cuts):
        splits = [_chunk(runs, split_factor, index) for index in range(split_factor)]
        chunks = [run for split in splits for run in _chunk(split, ranks, rank)]
        runs = []
        for run in filter(None, chunks):
            if runs and runs[-1].stop == run.start:
                run = range(runs.pop().start, run.stop)
            runs.append(run)
        runs = runs or chunks[-1:]
    return runs


def runs_for(
    shape: Sequence[int], mesh: Sequence[int], coordinate: Sequence[int], placements: Sequence[Any]
) -> list[list[range]]:
    """For each axis, the runs of the whole that the rank at `coordinate` holds, in its order."""
    if not len(mesh) == len(coordinate) == len(placements):
        raise InvalidError(
            f"the mesh has {len(mesh)} dimensions, the coordinate {len(coordinate)}, and there are "
            f"{len(placements)} placements"
        )
    cuts: list[list[_Cut]] = [[] for _ in shape]
    for ranks, rank, placement in zip(mesh, coordinate, placements, strict=True):
        kind = type(placement).__name__
        if not 0 <= rank < ranks:
            raise InvalidError(f"the coordinate {tuple(coordinate)} is outside {tuple(mesh)}")
        if kind in ("Shard", "_StridedShard") and -len(shape) <= placement.dim < len(shape):
            cuts[placement.dim].append(_Cut(ranks, rank, getattr(placement, "split_factor", 1)))
        elif kind != "Replicate":
            raise InvalidError(
                f"the placement {placement!r} gives no slice of the shape {tuple(shape)}: "
                "redistribute the tensor to Shard and Replicate first"
            )
    return [_runs(size, its_cuts) for size, its_cuts in zip(shape, cuts, strict=True)]
