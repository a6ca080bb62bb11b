"""Where each rank's pieces lie in the whole of their tensors, and who has what a rank wants.

A piece is a box: a range on each axis of the whole. A model has thousands of tensors, but they are
sharded in only a few ways, so each way is worked out once.
"""

import difflib
import itertools
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _memory, _placements
from .errors import BlobError, InvalidError, NotFoundError

Slices = slice | Sequence[slice]
Bounds = tuple[tuple[int, int | None], ...]  # the start and stop of each slice
Numbers = tuple[int, ...]
Column = NDArray[np.int64]
UNKNOWN = -1  # in place of the whole's size on an axis
# A part is shared out among its replicas if each then sends at least this many elements.
_LEAST_SHARE = 64 << 10


class Piece(NamedTuple):
    """Memory of this rank's, which holds one box of the tensor with that name."""

    name: str
    tensor: Any
    memory: _memory.Memory  # its shape is the box's
    start: Numbers
    whole: Numbers
    twin: int  # the first piece with the same memory, as tied weights have; or this one


def text(start: Sequence[int], shape: Sequence[int]) -> str:
    return f"[{', '.join(f'{a}:{a + size}' for a, size in zip(start, shape, strict=True))}]"


def bounds(slices: Slices) -> Bounds:
    found = []
    for each in (slices,) if type(slices) is slice or not isinstance(slices, Sequence) else slices:
        if not isinstance(each, slice) or each.step not in (None, 1):
            raise InvalidError(f"{each!r} is not a slice without a step")
        start, stop = each.start or 0, each.stop
        if not isinstance(start, int | np.integer) or not isinstance(stop, int | np.integer | None):
            raise InvalidError(f"{each!r} is not a slice of integers")
        if start < 0 or (stop or 0) < 0:
            raise InvalidError(f"{each!r} counts from the end, which is not known here")
        found.append((int(start), None if stop is None else int(stop)))
    return tuple(found)


def place(shape: Numbers, given: Bounds) -> tuple[Numbers, Numbers]:
    """The start of a box of this shape, and the whole's size where a slice runs to its end."""
    if len(given) > len(shape):
        raise InvalidError(f"{len(given)} slices for the shape {shape}")
    starts, whole = [], []
    tells_the_end = not (given and 0 in shape)  # an empty shard may be given any place
    for size, (start, stop) in zip(shape, (*given, *[(0, None)] * len(shape)), strict=False):
        if stop not in (None, start + size):
            raise InvalidError(f"the slice {start}:{stop} does not fit the shape {shape}")
        starts.append(start)
        whole.append(start + size if stop is None and tells_the_end else UNKNOWN)
    return tuple(starts), tuple(whole)


def _local_boxes(dtensor: Any) -> Iterator[tuple[Any, Numbers]]:
    """Each box that this rank holds of a DTensor, with its start."""
    mesh = dtensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        return
    runs = _placements.runs_for(dtensor.shape, mesh.shape, coordinate, dtensor.placements)
    local, shape = dtensor.detach().to_local(), tuple(sum(map(len, each)) for each in runs)
    if 0 in shape and not local.numel():
        local = local.reshape(shape)
    if local.shape != shape:
        raise InvalidError(
            f"this rank's shard has the shape {tuple(local.shape)}, but the placements "
            f"{dtensor.placements} give it {shape}"
        )
    ends = [itertools.accumulate(map(len, each)) for each in runs]
    for box in itertools.product(*map(zip, runs, ends)):
        within = tuple(slice(end - len(run), end) for run, end in box)
        yield local[within], tuple(run.start for run, _ in box)


def _pairs(value: Any) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [(value, ())]
    is_pair = len(value) == 2 and not isinstance(value[0], list | tuple)
    pairs = [value] if is_pair else value
    for pair in pairs:
        if (
            not isinstance(pair, list | tuple)
            or len(pair) != 2
            or isinstance(pair[0], list | tuple)
        ):
            raise InvalidError("expected a tensor, a pair (tensor, slices), or a list of pairs")
    return pairs


def _boxes(value: Any) -> Iterator[tuple[Any, _memory.Memory, Numbers, Numbers]]:
    for tensor, slices in _pairs(value):
        if hasattr(tensor, "device_mesh"):
            start, whole = place(tuple(tensor.shape), bounds(slices))
            for local, within in _local_boxes(tensor):
                moved = tuple(a + b for a, b in zip(start, within, strict=True))
                yield local, _memory.inspect(local)[0], moved, whole
        else:
            (memory,) = _memory.inspect(tensor)
            yield tensor, memory, *place(memory.layout.shape, bounds(slices))


def pieces(tensors: Mapping[str, Any]) -> list[Piece]:
    """A value is a whole tensor, a DTensor, either of them with its slices, or a list of those."""
    if not isinstance(tensors, Mapping):
        raise InvalidError(
            f"expected a mapping of names to tensors, such as a state_dict(), not "
            f"{type(tensors).__name__}"
        )
    found: list[Piece] = []
    first: dict[object, int] = {}
    for name, value in tensors.items():
        if not isinstance(name, str):
            raise InvalidError(f"a tensor's name is text, not {name!r}")
        try:
            for tensor, memory, start, whole in _boxes(value):
                twin = len(found)
                if 0 not in memory.layout.shape:
                    twin = first.setdefault((memory.layout, memory.device), twin)
                found.append(Piece(name, tensor, memory, start, whole, twin))
        except InvalidError as error:
            raise InvalidError(f"{name!r}: {error}") from None
    return found


def padded(rows: Column, axes: int, fill: int) -> Column:
    """With more columns, up to `axes`."""
    return np.pad(rows, ((0, 0), (0, axes - rows.shape[1])), constant_values=fill)


class Row(NamedTuple):
    """What a peer needs to know of a piece."""

    name: str
    dtype: str
    start: Numbers
    shape: Numbers
    whole: Numbers
    twin: int


class Table(NamedTuple):
    """One rank's rows, as columns. Pieces with fewer axes have further ones of size 1."""

    names: list[str]
    dtypes: list[str]
    ndim: Column
    twin: Column
    start: Column
    shape: Column
    whole: Column

    @staticmethod
    def of(pieces: Sequence[Piece], dtypes: Sequence[str] | None = None) -> "Table":
        """`dtypes` takes the place of the pieces' own."""
        dtypes = [piece.memory.layout.dtype for piece in pieces] if dtypes is None else dtypes
        return Table.of_rows(
            [
                Row(each.name, dtype, each.start, each.memory.layout.shape, each.whole, each.twin)
                for each, dtype in zip(pieces, dtypes, strict=True)
            ]
        )

    @staticmethod
    def of_rows(rows: Sequence[Row]) -> "Table":
        names, dtypes, starts, shapes, wholes, twins = zip(*rows, strict=True) if rows else [()] * 6
        ndim = np.array([len(shape) for shape in shapes], np.int64)
        is_used = np.arange(ndim.max(initial=1)) < ndim[:, None]
        columns = []
        for values, fill in (starts, 0), (shapes, 1), (wholes, 1):
            columns.append(np.full(is_used.shape, fill, np.int64))
            columns[-1][is_used] = list(itertools.chain.from_iterable(values))
        return Table(list(names), list(dtypes), ndim, np.array(twins, np.int64), *columns)

    def to_bytes(self) -> bytes:
        """JSON of the names and dtypes on one line, then the numbers, all compressed."""
        distance = np.arange(len(self.names)) - self.twin  # which is nearly always 0
        numbers = np.column_stack([self.ndim, distance, self.start, self.shape, self.whole])
        head = json.dumps([self.names, self.dtypes, self.start.shape[1]]).encode()
        return zlib.compress(head + b"\n" + numbers.astype("<i8").tobytes(), 1)

    @staticmethod
    def from_bytes(data: bytes) -> "Table":
        try:
            head, _, body = zlib.decompress(data).partition(b"\n")
            names, dtypes, axes = json.loads(head)
            numbers = np.frombuffer(body, "<i8").reshape(len(names), 2 + 3 * axes)
            ndim, twin = numbers[:, 0], np.arange(len(names)) - numbers[:, 1]
            start, shape, whole = np.split(numbers[:, 2:], 3, axis=1)
            lowest = min(part.min(initial=0) for part in (numbers[:, :2], twin, start, shape))
            if len(dtypes) != len(names) or lowest < 0 or ndim.max(initial=1) > axes:
                raise ValueError("its numbers do not fit together")
            return Table(names, dtypes, ndim, twin, start, shape, whole)
        except (zlib.error, ValueError, TypeError) as error:
            raise BlobError(f"the list of a peer's tensors is unreadable: {error}") from None


class Overlaps(NamedTuple):
    """Parts that cover each wanted piece exactly once, in the order of those pieces."""

    wanted: Column  # the piece's row in this rank's table
    sender: Column
    held: Column  # the piece's row in that sender's table; of twins, the first
    shape: Column
    in_wanted: Column  # the part's start within each of the two pieces
    in_held: Column


class Advice(NamedTuple):
    """What a caller adds to the errors of match()."""

    absent: str = ""  # no sender has a name or a slice
    dtype: str = ""


_NO_ADVICE = Advice()


class _Boxes(NamedTuple):
    """The pieces of one name: first one that is wanted, then all that are held."""

    name: str
    numbers: Column  # for each: its dtype's number, its number of axes, start, shape and whole
    owners: Sequence[str]
    dtypes: Sequence[str]
    advice: Advice

    def columns(self) -> list[Column]:
        return np.split(self.numbers[:, 2:], 3, axis=1)

    def describe(self, row: int) -> str:
        dtype, ndim = self.numbers[row, :2]
        start, shape, whole = (column[row, :ndim].tolist() for column in self.columns())
        if whole == shape:
            what = str(tuple(shape))
        else:
            sizes = ", ".join("?" if size == UNKNOWN else str(size) for size in whole)
            what = f"{text(start, shape)} of ({sizes})"
        return f"{what} of {self.dtypes[dtype]}"

    def refuse(self, row: int, other: int) -> InvalidError:
        row, other = max(row, other), min(row, other)
        return InvalidError(
            f"{self.name!r} of {self.owners[row]} is {self.describe(row)}, and "
            f"{self.owners[other]}'s is {self.describe(other)}"
            + (self.advice.dtype if self.numbers[row, 0] != self.numbers[other, 0] else "")
        )

    def check(self) -> None:
        """All must be boxes of one whole."""
        start, shape, whole = self.columns()
        if (differs := (self.numbers[:, :2] != self.numbers[0, :2]).any(axis=1)).any():
            raise self.refuse(int(differs.argmax()), 0)
        all_ends = (start + shape) * shape.all(axis=1, keepdims=True)
        for ends, sizes in zip(all_ends.T, whole.T, strict=True):
            knows = int((sizes != UNKNOWN).argmax())
            differs = (ends > sizes[knows]) | ((sizes != UNKNOWN) & (sizes != sizes[knows]))
            if sizes[knows] != UNKNOWN and differs.any():
                raise self.refuse(int(differs.argmax()), knows)

    def cells(self) -> tuple[Column, Column, NDArray[np.bool_]]:
        """Cuts the wanted box at the edges of all others, so that each holds a cell whole or not
        at all. Gives the cells' starts and shapes, and for each cell which pieces hold it."""
        start, shape, _ = self.columns()
        low, high = (
            np.clip(edge, start[0], start[0] + shape[0]) for edge in (start, start + shape)
        )
        touches = (low < high).all(axis=1)
        cuts = [np.union1d(a[touches], b[touches]) for a, b in zip(low.T, high.T, strict=True)]
        firsts, lasts = (
            np.stack(np.meshgrid(*(cut[part] for cut in cuts), indexing="ij"), -1)
            for part in (np.s_[:-1], np.s_[1:])
        )
        firsts, lasts = firsts.reshape(-1, len(cuts)), lasts.reshape(-1, len(cuts))
        holds: Any = ((low[1:] <= firsts[:, None]) & (firsts[:, None] < high[1:])).all(axis=2)
        if not (is_held := holds.any(axis=1)).all():
            cell, ndim = is_held.argmin(), self.numbers[0, 1]
            missing = text(firsts[cell, :ndim].tolist(), (lasts - firsts)[cell, :ndim].tolist())
            raise NotFoundError(f"no sender holds {missing} of {self.name!r}{self.advice.absent}")
        return firsts, lasts - firsts, holds


class _Way:
    """The parts of all wanted pieces that are sharded alike, here and at the senders."""

    def __init__(self, boxes: _Boxes) -> None:
        boxes.check()
        start, shape, holds = boxes.cells()
        replicas = holds.sum(axis=1)
        axis = (shape > 1).argmax(axis=1)
        length = shape[np.arange(len(shape)), axis]
        count = np.clip(shape.prod(axis=1) // _LEAST_SHARE, 1, np.minimum(replicas, length))
        cell = np.repeat(np.arange(len(count)), count)
        self.share = np.arange(len(cell)) - (np.cumsum(count) - count)[cell]
        first, last = (length[cell] * (self.share + n) // count[cell] for n in (0, 1))
        self.start, self.shape = start[cell], shape[cell]
        self.start[np.arange(len(cell)), axis[cell]] += first
        self.shape[np.arange(len(cell)), axis[cell]] = last - first
        self.holders = holds.nonzero()[1]  # of one cell after another
        self.first_holder, self.replicas = (np.cumsum(replicas) - replicas)[cell], replicas[cell]
        self.uses: list[tuple[int, int]] = []  # a wanted row, and the first held row of its name

    def parts(self, turn: int) -> list[Column]:
        """The wanted row, held row, start and shape of each. Replicas take turns."""
        wanted, first = np.array(self.uses, np.int64).T[:, :, None]
        turns = turn + np.arange(len(self.uses))[:, None] + self.share
        held = first + self.holders[self.first_holder + turns % self.replicas]
        boxes = (np.tile(column, (len(self.uses), 1)) for column in (self.start, self.shape))
        return [wanted.repeat(len(self.share)), held.ravel(), *boxes]


def _numbers(table: Table, axes: int, dtypes: dict[str, int]) -> Column:
    for dtype in set(table.dtypes):
        dtypes.setdefault(dtype, len(dtypes))
    numbered = np.fromiter(map(dtypes.__getitem__, table.dtypes), np.int64)
    boxes = padded(table.start, axes, 0), padded(table.shape, axes, 1), padded(table.whole, axes, 1)
    return np.column_stack([numbered, table.ndim, *boxes])


def _extra_prefix(names: Sequence[str], others: set[str]) -> str:
    """What all these names start with, and are among the others without; or ""."""
    parts = names[0].split(".") if names else []
    for count in range(1, len(parts)):
        prefix = ".".join(parts[:count]) + "."
        if all(name.startswith(prefix) and name[len(prefix) :] in others for name in names):
            return prefix
    return ""


def _why_missing(missing: Sequence[str], unused: set[str], advice: Advice) -> str:
    longer = sorted(name for name in unused if name.endswith("." + missing[0]))
    prefixes = (name.removesuffix(missing[0]) for name in longer)
    theirs = next((each for each in prefixes if all(each + n in unused for n in missing)), "")
    if prefix := (ours := _extra_prefix(missing, unused)) or theirs:
        whose = "this rank's" if ours else "the senders'"
        return (
            f". Only {whose} names start with {prefix!r}: remove that, or take them from the "
            f"module inside the wrapper, model.{prefix[:-1]}"
        )
    nearest = difflib.get_close_matches(missing[0], unused, 1)
    return (f"; the nearest name is {nearest[0]!r}" if nearest else "") + advice.absent


def _rows_to_fill(
    wanted: Table, is_held: list[bool], held: Sequence[Table], advice: Advice
) -> list[int]:
    """Of twins, the first whose name some sender has."""
    chosen: dict[int, int] = {}
    for row, twin in enumerate(wanted.twin.tolist()):
        if twin not in chosen or (is_held[row] and not is_held[chosen[twin]]):
            chosen[twin] = row
    missing = list({wanted.names[row]: None for row in chosen.values() if not is_held[row]})
    if missing:
        unused = set().union(*(table.names for table in held)).difference(wanted.names)
        raise NotFoundError(
            f"no sender has a tensor named {missing[0]!r}"
            + (f", or {len(missing) - 1} more of the wanted ones" if len(missing) > 1 else "")
            + _why_missing(missing, unused, advice)
        )
    return sorted(chosen.values())


def match(
    wanted: Table,
    held: Sequence[Table],
    seed: int = 0,
    senders: Sequence[object] | None = None,
    advice: Advice = _NO_ADVICE,
) -> Overlaps:
    """Finds a sender for every wanted element, or raises an error that names the tensor.

    Ranks with different seeds ask different replicas first. `senders` names them in errors.
    """
    labels = [str(each) for each in senders or (f"sender {n}" for n in range(len(held)))]
    axes = max(table.start.shape[1] for table in (wanted, *held))
    dtypes: dict[str, int] = {}
    mine, *each_senders = (_numbers(table, axes, dtypes) for table in (wanted, *held))

    # All senders' rows in one array, sorted by name. Names that are not wanted come last.
    ids = {name: number for number, name in enumerate(dict.fromkeys(wanted.names))}
    all_names = itertools.chain.from_iterable(table.names for table in held)
    name_ids = np.fromiter(map(ids.get, all_names, itertools.repeat(len(ids))), np.int64)
    order = np.argsort(name_ids, kind="stable")
    edges = np.searchsorted(name_ids[order], np.arange(len(ids) + 1)).tolist()
    theirs = np.concatenate([mine[:0], *each_senders])[order]
    sender = np.repeat(np.arange(len(held)), [len(table.names) for table in held])[order]
    twin = np.concatenate([wanted.twin[:0], *(table.twin for table in held)])[order]

    spans = [slice(*edges[ids[name] : ids[name] + 2]) for name in wanted.names]
    ways: dict[bytes, _Way] = {}
    for row in _rows_to_fill(wanted, [span.start < span.stop for span in spans], held, advice):
        span = spans[row]
        key = mine[row].tobytes() + theirs[span].tobytes()
        if key not in ways:
            numbers = np.vstack([mine[row], theirs[span]])
            owners = ["this rank", *(labels[number] for number in sender[span].tolist())]
            ways[key] = _Way(_Boxes(wanted.names[row], numbers, owners, list(dtypes), advice))
        ways[key].uses.append((row, span.start))

    parts = [[twin[:0], twin[:0], mine[:0, :axes], mine[:0, :axes]]]
    parts += [way.parts(seed % (1 << 31) + number) for number, way in enumerate(ways.values())]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    by_piece = np.argsort(columns[0], kind="stable")
    rows, found, start, shape = (column[by_piece] for column in columns)
    in_wanted, in_held = start - mine[rows, 2 : 2 + axes], start - theirs[found, 2 : 2 + axes]
    return Overlaps(rows, sender[found], twin[found], shape, in_wanted, in_held)
