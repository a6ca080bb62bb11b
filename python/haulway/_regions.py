"""The regions behind a view, and the metadata that carries its shape and dtype to a peer.

Each layer of a list is a region. A name belongs to the first, which is registered last, so that
its metadata can list the others. That is JSON: the `shape`, `strides`, `dtype` and `itemsize` of
one layer, and for a list the address and id of each further layer. A region without it is bytes.
"""

import functools
import json
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _streams
from ._arguments import Seconds
from ._layout import Layout
from ._library import binding
from ._memory import PINNED, Memory
from ._waiting import Deadline
from .errors import BlobError, NotFoundError, TimeoutError

_MAGIC = b'{"haulway":'


def bytes_layout(address: int, length: int) -> Layout:
    return Layout(address, (length,), (1,), "uint8", 1)


def _stacked(layer: Layout, starts: Sequence[int]) -> Layout:
    return layer._replace(
        address=0,
        shape=(len(starts), *layer.shape),
        strides=(0, *layer.strides),
        layer_axis=0,
        layers=np.array(starts, np.uint64).tobytes(),
    )


def _metadata(layer: Layout, others: list[tuple[int, int]] | None) -> bytes:
    record = {"haulway": 1, "shape": layer.shape, "strides": layer.strides, "dtype": layer.dtype}
    return json.dumps(record | {"itemsize": layer.itemsize, "layers": others}).encode()


@functools.lru_cache(maxsize=1024)
def _parse(metadata: bytes, length: int) -> tuple[Layout, list[tuple[int, int]] | None]:
    """The inverse of _metadata(), for a region at address 0."""
    if not metadata.startswith(_MAGIC):
        return bytes_layout(0, length), None
    try:
        given = json.loads(metadata)
        shape, strides = (tuple(map(int, given[key])) for key in ("shape", "strides"))
        layer = Layout(0, shape, strides, str(given["dtype"]), int(given["itemsize"]))
        others = given["layers"] and [(int(start), int(id)) for start, id in given["layers"]]
        numbers = layer.itemsize - 1, *shape, *strides, *(n for pair in others or () for n in pair)
        if not all(0 <= number < 1 << 63 for number in numbers) or layer.span() > length:
            raise ValueError("its sizes do not fit the region")
        return layer, others
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise BlobError(f"the peer's description of the tensor is unreadable: {error}") from None


@functools.cache
def _spare_page() -> NDArray[np.uint8]:
    """What an empty tensor's name points to. A NIC may keep the whole page from forked children."""
    return np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)


class Owner:
    """One registration, here or at a peer."""

    name: str | None
    device: int
    read_only: bool
    closed = False
    layers: list[tuple[int, int]]  # the address and id of each region
    _of_layout = b"", b""  # the addresses of the layout's layers, and region_ids() of them

    def note_layout(self, layout: Layout) -> None:
        """Finds the regions of all layers now, so that the first request need not."""
        if layout.layers and self.layers:
            self._of_layout = layout.layers, self.region_ids(layout.layers)

    def region_ids(self, addresses: bytes) -> bytes:
        """The region for each of these uint64. Layers are equally long and close together, so
        where they overlap, the last that starts at or before an address will do."""
        if len(self.layers) == 1:
            return self.layers[0][1].to_bytes(8, "little") * (len(addresses) // 8)
        if addresses == self._of_layout[0]:
            return self._of_layout[1]
        starts, ids = np.array(sorted(self.layers), np.uint64).T
        found = np.searchsorted(starts, np.frombuffer(addresses, np.uint64), "right") - 1
        return bytes(ids[found].tobytes())

    def region_id(self, address: int) -> int:
        return int.from_bytes(self.region_ids(address.to_bytes(8, "little")), "little")


class Local(Owner, _streams.Written):
    """This agent's memory. The agent keeps it alive until it is closed."""

    def __init__(self, layers: list[Memory], is_list: bool, name: str | None) -> None:
        first = layers[0].layout
        starts = [layer.layout.address for layer in layers]
        super().__init__([tensor for layer in layers for tensor in layer.tensors])
        self.name = name
        self.device = -1
        self.read_only = any(layer.read_only for layer in layers)
        self.layers = []
        self.layout = _stacked(first, starts) if is_list else first
        self.has_gaps = first.has_gaps()
        self.handles: list[int] = []
        self._memory = layers
        self._registry: dict[Any, None] = {}

    def register(self, agent: binding.Agent, order: _streams.Order, after: Any) -> None:
        """The caller closes it if this fails. Peers learn of a name at once, so the streams that
        write its memory are awaited first."""
        name = None if self.name is None else _arguments.text(self.name, "the name")
        self._registry = agent._regions
        self._registry[self] = None
        first, *others = self._memory
        if 0 in first.layout.shape:
            self._register_empty(agent, name)
            return
        layout = first.layout
        described = _metadata(layout, None) if self.has_gaps else b""
        for layer in others:
            self._add(agent, layer, None, described, name is not None)
        if name is not None and after is not False:
            if first.device is None:  # only a registration tells where an address lies
                self._add(agent, first, None, b"")
                self._drop_last()
            elif first.device != -1:
                self.add_source(first.device, first.library)
            order.admit(agent, self, after)
        if name is not None:
            described = _metadata(layout, self.layers if self.layout.layers else None)
        self._add(agent, first, name, described)
        self.note_layout(self.layout)
        order.admit(agent, self, after if name is None else False)

    def _add(
        self,
        agent: binding.Agent,
        layer: Memory,
        name: bytes | None,
        metadata: bytes,
        published: bool = False,
    ) -> None:
        place = layer.layout.address, layer.layout.span(), layer.kind
        info = binding.register(
            agent, self.handles, *place, self.read_only, published, name, metadata
        )
        self.layers.append((info.address, info.id))
        self.device = info.device
        if info.device >= 0 or info.pinned:
            self.add_source(PINNED if info.device < 0 else info.device, layer.library)

    def _drop_last(self) -> None:
        Deadline(None).insist(binding.deregister, self.handles[-1])
        del self.handles[-1], self.layers[-1]

    def _register_empty(self, agent: binding.Agent, name: bytes | None) -> None:
        first, *others = self._memory
        self.device = max(first.device or 0, -1) if first.kind == binding.MEMORY_CUDA else -1
        if name is not None:
            layers = [(0, 0)] * len(others) if self.layout.layers else None
            place = _spare_page().ctypes.data, 1, 0
            metadata = _metadata(first.layout, layers)
            binding.register(agent, self.handles, *place, True, False, name, metadata)

    def close(self, timeout: Seconds = None) -> None:
        """The name goes first, so that no peer finds it without its other layers."""
        self.closed = True
        deadline = Deadline(timeout)
        for handle in reversed(self.handles):
            deadline.insist(binding.deregister, handle)
        self.forget()

    def suspend(self, deadline: Deadline) -> None:
        for handle in self.handles:
            deadline.insist(binding.suspend, handle)

    def resume(self) -> None:
        for handle in self.handles:
            binding.resume(handle)

    def forget(self) -> None:
        """Nothing can touch the memory any more."""
        self.closed = True
        self._memory, self.tensors = [], []
        self._registry.pop(self, None)


class Remote(Owner):
    """A peer's memory."""

    def __init__(self, peer: Any, region: binding.RegionInfo, whole: bool) -> None:
        """With `whole` it is all the layers that the region's metadata lists, in their shape. Else
        it is the region's bytes, unless some of those are not the tensor's."""
        self.peer = peer
        self.name = region.name or None
        self.device = region.device
        self.read_only = region.read_only
        self.layers = [(region.address, region.id)]
        layout, others = _parse(region.metadata, region.length)
        self.layout = Layout(region.address, *layout[1:])
        if whole and others is not None:
            self.layers += others
            self.layout = _stacked(self.layout, [start for start, _ in self.layers])
            self.note_layout(self.layout)
        elif not (whole or self.layout.has_gaps() or 0 in self.layout.shape):
            self.layout = bytes_layout(region.address, region.length)


def sync(peer: Any, deadline: Deadline) -> None:
    """Asks the peer for its names. Even a lookup that must not wait for one waits for this."""
    request = binding.Sync()
    if not Deadline(max(deadline.left(), 1)).wait(functools.partial(request.wait, peer._handle)):
        raise TimeoutError(f'peer "{peer.name}" did not say in time what it has published')


def look_up(peer: Any, name: str, deadline: Deadline) -> Remote:
    title = _arguments.text(name, "the name")
    while True:
        region = binding.look_up(peer._handle, title, min(deadline.left_us(), binding.SLICE_US))
        if region:
            return Remote(peer, region, True)
        if not deadline.left_us():
            raise NotFoundError(f'peer "{peer.name}" has published nothing named "{name}"')
