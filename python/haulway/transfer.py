"""A prepared transfer, and what can follow its data."""

from collections.abc import Generator
from typing import Any, Literal, NamedTuple, NoReturn, TypedDict

from . import _arguments, _awaiting
from ._arguments import Seconds
from ._library import binding
from ._waiting import Deadline, Stopping, refuse_pickling
from .errors import InvalidError, TimeoutError
from .lease import LeaseId, number_of
from .view import View

Priority = Literal["urgent", "normal", "background"]

_PRIORITIES = {"urgent": binding.POST_URGENT, "normal": 0, "background": binding.POST_BACKGROUND}


class Add(NamedTuple):
    """A signal that adds to a counter of the peer's: a view of one int64 or uint64."""

    counter: View
    value: int = 1


class Set(NamedTuple):
    """A signal that stores a value in a counter of the peer's."""

    counter: View
    value: int


class PostOptions(TypedDict, total=False):
    """The keywords of Transfer.post()."""

    notify: _arguments.Message | None
    signal: Add | Set | View | None
    fence: bool
    after: Any
    tag: int | None
    priority: Priority
    lease: LeaseId | None


class _Info(NamedTuple):
    nbytes: int
    segments: int  # blocks, after adjacent ones were merged
    path: str  # such as "local/cuda-ipc"; "" until a post has chosen it
    why: str  # each faster path that was refused, with its reason


class TransferInfo(_Info):
    """The size and the path of a transfer. It is a tuple of the first four fields.

    nbytes:   the bytes that one post moves.
    segments: its blocks, after adjacent ones were merged.
    path:     such as "local/cuda-ipc". It is empty until a post has chosen one.
    why:      each faster path that was refused, with the reason.
    """

    duration: float  # the seconds from the last post to its end
    encryption: str | None  # "on" or "off" across a network, "local" on one host; None if no path


class Transfer(binding.Transfer):
    """A prepared transfer. It comes from Peer.read(), write() or prepare().

    Wait for it, or await it. Once it has ended it can be posted again. It keeps running if the
    program drops it, but the end of a `with` block stops it.
    """

    __slots__ = ()

    def post(
        self,
        *,
        notify: _arguments.Message | None = None,
        signal: Add | Set | View | None = None,
        fence: bool = False,
        after: Any = None,
        tag: int | None = None,
        priority: Priority = "normal",
        lease: LeaseId | None = None,
        _round: tuple[int, int] | None = None,
    ) -> "Transfer":
        """Starts the transfer, and never waits. A failure that is known at once is raised here.

        notify: a message that the peer gets as an event, after the data and the signal.
        signal: changes a counter of the peer's after the data. A view alone adds 1.
        fence:  start after all earlier transfers to this peer are placed, or fail if one failed.
        after:  the CUDA stream whose queued work must end first, or a CUDA event. The default is
                the current stream of the local memory's GPU. False starts at once.
        tag:    a number that comes back in a TRANSFER_DONE event of this agent's.
        priority: "urgent" passes the other transfers to this peer; "background" gives way to them.
        lease:  the id of a lease of the peer's. The transfer fails once that has ended.
        """
        flags, event, counter = binding.POST_FENCE if fence else 0, 0, None
        marks: list[int] | tuple[()] = ()
        if priority != "normal":
            if not isinstance(priority, str) or priority not in _PRIORITIES:
                raise InvalidError(f"the priority is {priority!r}, not one of {list(_PRIORITIES)}")
            flags |= _PRIORITIES[priority]
        if signal is not None:
            flags |= binding.POST_SIGNAL_SET if isinstance(signal, Set) else binding.POST_SIGNAL_ADD
            counter = self._aim(signal if isinstance(signal, Add | Set) else Add(signal))
        message = None if notify is None else _arguments.message(notify)
        if tag is not None:
            tag = _arguments.unsigned(tag, "the tag")
        number = 0 if lease is None else number_of(lease)
        if after is None or after is True or (after is not False and _arguments.is_stream(after)):
            agent = self._peer.agent
            announces = notify is not None or signal is not None
            marks = agent._order.marks(agent, self._memory, after, announces)
        elif after is not False:
            event = _arguments.cuda_event(after)
        self._post(flags, message, counter, tag, number, event, marks, _round)
        return self

    def _aim(self, signal: Add | Set) -> tuple[int, int, int]:
        owner = self._peer._remote_owner(signal.counter)
        address = signal.counter._counter_address()
        value = _arguments.unsigned(signal.value, "the signal's value")
        return owner.region_id(address), address, value

    def done(self) -> bool:
        """Returns whether every byte is placed. Raises the transfer's error if it failed."""
        return self._wait(0)

    def wait(self, timeout: Seconds = None) -> "Transfer":
        """Returns once every byte is placed. After TimeoutError or Ctrl-C the transfer goes on."""
        if timeout is None and self._wait(binding.SLICE_US):
            return self
        if not Deadline(timeout).wait(self._wait):
            raise TimeoutError(f"the transfer has not ended within {timeout} s")
        return self

    def __await__(self) -> Generator[Any, None, "Transfer"]:
        """As wait(). When the awaiting task is cancelled, the transfer goes on."""
        yield from _awaiting.until_done(self).__await__()
        return self

    def hold(self, stream: Any) -> "Transfer":
        """Makes later work on a CUDA stream wait for the transfer. The caller does not wait.

        If the transfer fails, the stream goes on, and the agent's next call raises the error,
        unless the program has already seen it on this transfer or as a STREAM_FAILED event.
        """
        where = _arguments.gpu_of_stream(stream), _arguments.cuda_stream(stream)
        self._peer.agent._hold(binding.Hold(), *where, self._handle, 0, 0, 0)
        return self

    def cancel(self, timeout: Seconds = None) -> None:
        """Stops the transfer: afterwards it touches no memory on either side.

        It waits while a frozen peer could still be copying, and raises BusyError after `timeout`.
        """
        with Stopping(self._peer.agent):
            Deadline(timeout).insist(self._cancel)

    def close(self, timeout: Seconds = None) -> None:
        """Cancels the transfer, and frees it."""
        with Stopping(self._peer.agent):
            Deadline(timeout).insist(self._release)

    @property
    def info(self) -> TransferInfo:
        """The transfer's size, and the path and duration of its last post."""
        nbytes, segments, path, why, duration, encryption = self._info()
        info = TransferInfo(nbytes, segments, path, why)
        info.duration, info.encryption = duration, encryption
        return info

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "post it with notify= to tell another process of its end")

    def __enter__(self) -> "Transfer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:
            Deadline(None).insist(self._release)
        else:
            self.close()
