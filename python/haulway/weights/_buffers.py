"""Memory for copies and deltas, which peers may read and never write."""

import contextlib
import sys
from typing import Any

from .. import _memory
from .._library import binding
from .._threads import Thread
from ..agent import Agent
from ..errors import Error, ResourceError
from ..view import View
from ._passes import HOST, Boxes, Device, rounded_up


def allocate(device: Device, nbytes: int) -> tuple[int, Any]:
    """The address of zeroed memory, and what keeps it alive."""
    if device.ordinal == HOST:
        array = _memory.empty(nbytes)
        return array.ctypes.data, array
    try:
        memory = binding.GpuAllocation(device.ordinal, nbytes)
    except ResourceError:
        if not (torch := sys.modules.get("torch")):
            raise
        torch.cuda.empty_cache()
        memory = binding.GpuAllocation(device.ordinal, nbytes)
    Boxes.of_bytes(memory.address, 0, nbytes).clear(device)
    return memory.address, memory


def region_id(view: View) -> int:
    number: int = view._owner.layers[0][1]
    return number


class Buffer:
    def __init__(
        self, agent: Agent, device: Device, nbytes: int, *, receives: bool = False
    ) -> None:
        """One that `receives` can also be the destination of this agent's reads."""
        self.agent = agent
        self.nbytes: int = rounded_up(max(nbytes, 1), 256)
        self.address, self._memory = allocate(device, self.nbytes)
        self._views = [
            agent.register_address(
                self.address, self.nbytes, read_only=read_only, keep=self._memory, after=False
            )
            for read_only in ((True, False) if receives else (True,))
        ]
        self.region = region_id(self._views[0])
        self.blob = agent.blob(self._views[:1], after=False)

    def deregister(self) -> None:
        for view in self._views:
            with contextlib.suppress(Error):
                view._owner.close()


class Retired:
    """Buffers that are needed no more. A frozen peer can hold up their deregistration, so a thread
    does that. Freeing GPU memory waits for all kernels, so it is left to sweep()."""

    def __init__(self) -> None:
        self._buffers: list[tuple[Buffer, Thread]] = []

    def add(self, buffer: Buffer) -> None:
        thread = Thread("haulway-weights", buffer.agent._handle, buffer.deregister)
        thread.start()
        self._buffers.append((buffer, thread))

    def sweep(self) -> None:
        """Call it when the caller's stream is idle."""
        self._buffers = [pair for pair in self._buffers if pair[1].is_alive()]
