"""Orders transfers, notifications and registrations after the current CUDA streams.

Each follows a mark at the end of the stream. But a stream that is held for a counter may be
waiting for the answer to this very transfer, so then the mark is one from ahead of that hold.
Only if PyTorch has counted a change to the tensor behind the hold does the transfer wait for that
too.
"""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import _arguments
from ._library import binding
from ._memory import PINNED
from ._waiting import Deadline

Source = tuple[int, str]  # a Memory's device and library
Stream = tuple[int, int]  # a GPU's ordinal and the driver's handle


class _Block(NamedTuple):
    """A stream's wait for a peer's signal."""

    number: int
    mark: int  # just ahead of it
    is_waiting: Callable[[], bool]


_numbers = itertools.count(1)
_blocks: dict[Stream, list[_Block]] = {}  # of all agents, the oldest first
os.register_at_fork(after_in_child=_blocks.clear)


class Written:
    """Memory that streams may write."""

    def __init__(self, tensors: list[Any]) -> None:
        self.sources: tuple[Source, ...] = ()
        self.tensors = tensors
        self.changes = self.count_changes()  # at the last block; -1 if it came after that
        self.ahead_of = 0  # the first block that came after its last change

    def add_source(self, device: int, library: str) -> None:
        if (device, library) not in self.sources:
            self.sources += ((device, library),)

    def count_changes(self) -> int:
        return sum(tensor._version for tensor in self.tensors)


def _current(device: int, library: str) -> Stream | None:
    """None for pinned memory in a process where no library has a current GPU."""
    torch: Any = sys.modules.get("torch") if library in ("torch", "") else None
    if (library == "torch" and device != PINNED) or (torch and torch.cuda.is_initialized()):
        device = torch._C._cuda_getDevice() if device == PINNED else device
        # The public call takes a few microseconds, to make an object of the same number.
        return device, torch._C._cuda_getCurrentRawStream(device)
    if library in ("cupy", "") and (cupy := sys.modules.get("cupy")):
        device = cupy.cuda.runtime.getDevice() if device == PINNED else device
        return device, cupy.cuda.get_current_stream(device).ptr
    return None if device == PINNED else (device, 0)


def _waiting_blocks(stream: Stream) -> list[_Block]:
    """A stream passes its blocks in order, so only those at the front are looked at."""
    blocks = _blocks.get(stream, [])
    while (front := blocks[:1]) and not front[0].is_waiting():
        if blocks[:1] == front:  # unless another thread was faster
            del blocks[:1]
    return blocks


def _mark(agent: binding.Agent, stream: Stream, memory: Sequence[Written]) -> int:
    blocks = _waiting_blocks(stream) if _blocks else None
    if blocks and all(each.changes == each.count_changes() for each in memory):
        first = max((each.ahead_of for each in memory), default=0)
        for block in blocks[:]:
            if block.number >= first and block.is_waiting():
                return block.mark
    return agent._mark(*stream)


class Order:
    """One agent's."""

    def __init__(self) -> None:
        self.sources: tuple[Source, ...] = ()  # of all memory that it has registered

    def marks(
        self, agent: binding.Agent, memory: Sequence[Written] | None, after: Any, announces: bool
    ) -> list[int]:
        """What a post of `memory` follows, for `after` of None, True or a stream. With None the
        memory is not known. A post that `announces` something may tell the peer to read any."""
        if memory is None:
            memory, announces = (), True
        if after is not None and after is not True:
            device, handle = _arguments.gpu_of_stream(after), _arguments.cuda_stream(after)
            mark = agent._mark(device if device >= 0 else self._any_gpu(memory), handle)
            return [mark] if mark else []
        marks = []
        if announces:
            sources: Iterable[Source] = self.sources
        elif len(memory) == 1:
            sources = memory[0].sources
        else:
            sources = {source for each in memory for source in each.sources}
        for source in sources:
            stream = _current(*source)
            if stream and (mark := _mark(agent, stream, memory)):
                marks.append(mark)
        return marks

    def _any_gpu(self, memory: Iterable[Written]) -> int:
        """For a stream that does not say which GPU it is on."""
        if stream := _current(PINNED, ""):
            return stream[0]
        sources = [source for each in memory for source in each.sources] or self.sources
        return max((device for device, _ in sources if device >= 0), default=0)

    def wait(self, agent: binding.Agent, sources: Iterable[Source], after: Any = None) -> None:
        """Makes the calling thread wait for those streams, or for the stream `after`."""
        if after is None or after is True:
            streams = filter(None, itertools.starmap(_current, sources))
            marks = [_mark(agent, stream, ()) for stream in streams]
        else:
            marks = [] if after is False else self.marks(agent, (), after, True)
        for mark in filter(None, marks):
            Deadline(None).wait(functools.partial(agent._wait_mark, mark))

    def admit(self, agent: binding.Agent, memory: Written, after: Any) -> None:
        """Takes in newly registered memory, and waits for the work that writes it."""
        for source in memory.sources:
            if source not in self.sources:
                self.sources += (source,)
            # A tensor that is registered behind a block was most likely made there.
            if _blocks and source[1] and (stream := _current(*source)) and _waiting_blocks(stream):
                memory.changes = -1
        self.wait(agent, memory.sources, after)

    def block(
        self, agent: binding.Agent, stream: Any, place: Callable[[], Callable[[], bool]]
    ) -> None:
        """Calls `place`, which makes the stream wait for a signal and returns how to tell whether
        it still does."""
        device, handle = _arguments.gpu_of_stream(stream), _arguments.cuda_stream(stream)
        key = device if device >= 0 else self._any_gpu(()), handle
        number, mark = next(_numbers), agent._mark(*key)
        for memory in list(agent._regions):
            if memory.sources and memory.changes != (changes := memory.count_changes()):
                memory.changes, memory.ahead_of = changes, number
        block = _Block(number, mark, place())
        for known in list(_blocks):
            if not _waiting_blocks(known) and known != key:
                _blocks.pop(known, None)
        _blocks.setdefault(key, []).append(block)
