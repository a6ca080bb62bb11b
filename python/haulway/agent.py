"""An endpoint: it owns registered memory, knows peers and hears events."""

import asyncio
import contextlib
import functools
import logging
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import _arguments, _awaiting, _memory, _regions, _threads, diagnostics
from ._arguments import Seconds
from ._endpoint import Endpoint
from ._handler import Handler
from ._library import binding
from ._waiting import Deadline, Stopping, refuse_pickling, undoing
from .cue import Cue
from .errors import (
    BusyError,
    ClosedError,
    Error,
    InvalidError,
    PeerLostError,
    StateError,
    TimeoutError,
)
from .event import Event, EventType
from .lease import Lease, LeaseId
from .peer import Peer
from .team import Spans, Team
from .view import View

Opened = TypeVar("Opened", Cue, Lease, Team)

# How long the end of a `with` block waits for a handler that is still running.
_HANDLER_SECONDS = 2
# connect() cannot be interrupted, so it tries for this long at a time, on a thread of its own.
_ATTEMPT_US = 5_000_000
# `async for` gives way to other tasks after this many events that were waiting.
_EVENTS_AT_ONCE = 16


@undoing  # Python 3.10 also runs signal handlers when a Python function has just returned
def _opened(thing: Opened, *arguments: Any) -> Opened:
    try:
        thing._open(*arguments)
        return thing
    except BaseException:
        thing._undo()
        raise


class Agent(Endpoint):
    """An endpoint: it registers memory, connects to peers and receives events.

    Every method may be called from any thread, and none holds the GIL while it waits.

    name:           a label that peers see.
    peer_events:    also receive an event when a peer arrives or is lost.
    failure_events: also receive an event when a peer's transfer with a notification fails.
    options:        the library's options, such as timeout="30s" or engine=["local", "verbs"]. A
                    number for a time is in seconds.

    Its attributes are `name`, a random `id`, and `listen_port`: the port of the option `listen`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        peer_events: bool = False,
        failure_events: bool = False,
        **options: object,
    ) -> None:
        super().__init__()
        self._closing = False
        self._handler: Handler | None = None
        self._peers: dict[int, weakref.ref[Peer]] = {}
        self._listeners: set[_awaiting.Future] = set()  # of events(), to be woken by close()
        title = None if name is None else _arguments.text(name, "the agent's name")
        try:
            self.name, self.id, port = self._create(
                title, peer_events, failure_events, _arguments.options(options)
            )
            self.listen_port: int | None = port or None  # of the option `listen`
        except BaseException:
            Deadline(None).insist(self._destroy)  # a traceback would keep its port
            raise

    def __repr__(self) -> str:
        return f"<haulway.Agent {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling(self, "create an Agent in the other process, and send it this one's blob()")

    def close(self, timeout: Seconds = None) -> None:
        """Sends queued notifications, stops all transfers and deregisters all memory.

        It waits while a frozen peer is in the middle of a copy or an on_event() handler runs, and
        raises BusyError after `timeout`. It raises PeerLostError if notifications could not be
        delivered, or the error of a failed hold(). In those two cases the agent is closed anyway.
        """
        deadline = Deadline(timeout)
        self._end(deadline)
        if self._handler and not self._handler.stop(deadline):
            raise BusyError("the agent is closed, but its on_event() handler has not returned")
        if self._has_failed_hold():
            self._check()

    def _end(self, deadline: Deadline) -> None:
        self._closing, lost = True, None
        try:
            deadline.insist(self._destroy)
        except PeerLostError as error:
            lost = error.args
            deadline.insist(self._destroy)
        self._has_handler = False
        for memory in list(self._regions):
            memory.forget()
        for future in list(self._listeners):
            with contextlib.suppress(RuntimeError):  # its loop has been closed
                future.get_loop().call_soon_threadsafe(_awaiting.resolve, future)
        _threads.join(self._handle, min(deadline.left(), _threads.JOIN_SECONDS))
        if lost:
            raise PeerLostError(*lost)

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """As close(), but it hides no exception that is on its way, and no handler hangs it."""
        with contextlib.suppress(PeerLostError if error else ()):  # type: ignore[arg-type]
            self._end(Deadline(None))
        if self._handler and not self._handler.stop(Deadline(_HANDLER_SECONDS)):
            logging.getLogger("haulway").warning("%r is closed, but its handler still runs", self)
        if not error and self._has_failed_hold():
            self._check()

    def progress(self) -> None:
        """Runs one pass of the progress loop. It is needed only with progress_thread=False."""
        self._check()
        self._progress()

    # Memory

    @undoing
    def register(
        self, memory: Any, name: str | None = None, *, read_only: bool = False, after: Any = None
    ) -> View:
        """Registers a tensor or buffer, and keeps it alive and in place until its view is closed.

        memory:    anything with DLPack or the buffer protocol. A list of equal tensors becomes one
                   view, whose first axis is the list's.
        name:      publishes the memory for Peer.lookup().
        read_only: refuse writes to it. Memory that Python marks read-only always refuses them.
        after:     the CUDA stream whose queued work this call first waits for. The default is the
                   current stream of the memory's GPU, and False waits for none.
        """
        self._check()
        layers = [
            layer._replace(read_only=True) if read_only else layer
            for layer in _memory.inspect(memory)
        ]
        return self._register(_regions.Local(layers, isinstance(memory, list | tuple), name), after)

    @undoing
    def register_address(
        self,
        address: int,
        length: int,
        name: str | None = None,
        *,
        read_only: bool = False,
        on_gpu: bool | None = None,
        keep: object = None,
        after: Any = None,
    ) -> View:
        """Registers `length` bytes at an address, as register() does a tensor.

        The caller keeps them mapped until the view is closed.

        on_gpu: if given, the call fails unless the address is of that kind of memory.
        keep:   an object that owns the bytes. It is kept alive until the view is closed.
        """
        self._check()
        layout = _regions.bytes_layout(
            _arguments.unsigned(address, "the address"), _arguments.unsigned(length, "the length")
        )
        kind = 0 if on_gpu is None else binding.MEMORY_CUDA if on_gpu else binding.MEMORY_HOST
        memory = _memory.Memory(layout, _memory.kept_in_place(keep), read_only, kind, None)
        return self._register(_regions.Local([memory], False, name), after)

    @undoing
    def _register(self, memory: _regions.Local, after: Any) -> View:
        view = View(self, memory, memory.layout)
        view._undo = memory.close
        try:
            memory.register(self, self._order, after)
            return view
        except BaseException:
            memory.close()
            raise

    def suspend_gpu_memory(self, timeout: Seconds = None) -> None:
        """Calls View.suspend() on all of this agent's GPU memory."""
        deadline = Deadline(timeout)
        with Stopping(self):
            for memory in self._gpu_memory():
                memory.suspend(deadline)

    def resume_gpu_memory(self) -> None:
        """Calls View.resume() on all of this agent's GPU memory."""
        self._check()
        self._order.wait(self, self._order.sources)
        for memory in self._gpu_memory():
            memory.resume()

    def _gpu_memory(self) -> list[_regions.Local]:
        return [memory for memory in list(self._regions) if memory.device >= 0]

    # Peers

    def blob(self, views: Iterable[View] | None = None, *, after: Any = None) -> bytes:
        """Returns the bytes that a peer passes to load() to reach this agent. Keep them secret.

        views: the only memory that the blob gives access to, each a whole registration without
               gaps. By default it gives access to all memory, also what is registered later.
        after: as for register().
        """
        self._check()
        handles = None
        if views is not None:
            chosen = [views] if isinstance(views, View) else views
            handles = [handle for view in chosen for handle in self._selectable(view).handles]
        self._order.wait(self, self._order.sources, after)
        return binding.export_blob(self, handles)

    def _selectable(self, view: View) -> _regions.Local:
        owner = self._check_own(view)
        if owner.has_gaps or view._pages is not None or view.nbytes < owner.layout.nbytes():
            raise InvalidError(
                f"a blob for {view} would also reach the memory between or beside its elements: "
                "register a contiguous tensor that holds only what the peer may reach"
            )
        return owner

    def revoke_blobs(self, timeout: Seconds = None) -> None:
        """Makes every earlier blob useless, and disconnects the peers that have loaded one."""
        with Stopping(self):
            Deadline(timeout).insist(binding.revoke_blobs, self)

    def load(self, blob: bytes) -> Peer:
        """Returns the peer whose blob() this is, and starts to connect without waiting.

        Loading the blob of a lost peer reconnects to it.
        """
        self._check()
        return self._loaded(binding.load_peer(self, _arguments.data(blob, "a blob")))

    def connect(self, address: str, timeout: Seconds = 30) -> Peer:
        """Returns the peer whose option `listen` is this "host:port". Retries until `timeout`."""
        self._check()
        where, deadline = _arguments.text(address, "the address"), Deadline(timeout)
        outcome: Future[int] = Future()

        def attempt() -> None:
            with contextlib.suppress(InvalidStateError):  # the caller has been interrupted
                while not outcome.done():
                    try:
                        limit = min(deadline.left_us(), _ATTEMPT_US)
                        outcome.set_result(binding.connect(self, where, limit))
                    except Error as error:
                        if not isinstance(error, TimeoutError) or not deadline.left_us():
                            outcome.set_exception(error)

        try:
            threading.Thread(target=attempt, name="haulway-connect", daemon=True).start()
            return self._loaded(outcome.result())
        finally:
            outcome.cancel()

    def _loaded(self, handle: int) -> Peer:
        info = binding.PeerInfo(handle)
        return self._peer_for(handle, info.name, info.id)

    def _peer_for(self, handle: int, name: str, peer_id: int) -> Peer:
        """Returns the one Peer for a handle, for as long as the program keeps it. Its entry is
        removed by a C function, since an interrupt in a callback of Python's would be swallowed."""
        peer = Peer(self, handle, name, peer_id)
        ours = weakref.ref(peer, functools.partial(self._peers.pop, handle))
        known = self._peers.setdefault(handle, ours)()
        del ours
        return known or peer

    def revoke(self, peer_id: int, timeout: Seconds = None) -> None:
        """Fails that agent's transfers to and from this one's memory, until restore()."""
        number = _arguments.unsigned(peer_id, "the peer's id")
        with Stopping(self):
            Deadline(timeout).insist(binding.peer_set_revoked, self, number, True)

    def restore(self, peer_id: int) -> None:
        """Gives a revoked peer its access back."""
        self._check()
        binding.peer_set_revoked(self, _arguments.unsigned(peer_id, "the peer's id"), False)

    @undoing
    def lease(self, seconds: Seconds, id: LeaseId | None = None) -> Lease:
        """Opens a lease that expires after `seconds`, or with None never.

        Peers' transfers that name the lease stop when it is revoked or expires. After an expiry, a
        LEASE_ENDED event comes once none of them touches memory any more. `id` may be a request's
        own number or text. By default the library chooses one.
        """
        self._check()
        return _opened(Lease(self), seconds, id)

    @undoing
    def cue(self, status: Any, layers: int = 1, timeout: Seconds = None) -> Cue:
        """Opens a cue, with which a CUDA stream or graph releases transfers and waits for them.

        status:  a tensor of one int32, in GPU or pinned memory, that gets the outcome of each wait.
        timeout: the longest wait for one layer, in place of the option `timeout`.
        """
        self._check()
        return _opened(Cue(self, layers), status, timeout)

    @undoing
    def team(
        self,
        local: Spans,
        remote: Mapping[Peer, Spans],
        *,
        timeout: Seconds = None,
        queue_depth: int = 4096,
        sm_budget: int | None = None,
        host: bool = False,
    ) -> Team:
        """Opens a team, through which kernels put from `local` into each peer's `remote` spans.

        A span is a contiguous view; None leaves a position empty.

        timeout:     the longest wait of a kernel's call, in place of the option `timeout`.
        queue_depth: the commands that may wait for each peer, a power of two.
        host:        CPU threads write the commands, so it needs no GPU.
        """
        self._check()
        budget = -1 if sm_budget is None else _arguments.unsigned(sm_budget, "sm_budget", 32)
        depth = _arguments.unsigned(queue_depth, "queue_depth", 32)
        settings = binding.TEAM_HOST if host else 0, budget, depth
        return _opened(Team(self, list(remote)), local, remote, settings, timeout)

    # Events

    if TYPE_CHECKING:

        def next_event(self, timeout: Seconds = None) -> Event | None:
            """Takes the oldest event. Returns None if none came within `timeout`."""

    # For the binding
    _us = staticmethod(_arguments.microseconds)
    _event_class, _event_types = Event, {kind.value: kind for kind in EventType}

    def fileno(self) -> int:
        """Returns a descriptor that is readable while an event waits. Do not read or close it."""
        return self._event_fd()

    async def events(self) -> AsyncIterator[Event]:
        """Yields each event until the agent is closed. `async for event in agent` does the same."""
        fd = os.dup(self.fileno())  # a loop takes one reader for a descriptor
        try:
            while True:
                for _ in range(_EVENTS_AT_ONCE):
                    try:
                        event = self.next_event(0)
                    except (ClosedError, StateError):
                        if not self._closing:
                            raise
                        return
                    if not event:
                        break
                    yield event
                await (asyncio.sleep(0) if event else self._until_readable(fd))
        finally:
            os.close(fd)

    async def _until_readable(self, fd: int) -> None:
        loop = asyncio.get_running_loop()
        future: _awaiting.Future = loop.create_future()
        try:
            self._listeners.add(future)
            if not self._closing:
                loop.add_reader(fd, _awaiting.resolve, future)
                await future
        finally:
            self._listeners.discard(future)
            loop.remove_reader(fd)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def on_event(self, handler: Callable[[Event], object] | None) -> None:
        """Hands all events to `handler`, in order, on a thread of its own. None stops that.

        It first waits until the previous handler has returned. An agent with a handler is not
        garbage-collected, so close it.
        """
        if handler is not None and not callable(handler):
            raise InvalidError(f"a handler is a function or None, not {type(handler).__name__}")
        self._check()
        if self._handler is threading.current_thread():
            raise StateError("a handler cannot replace itself")
        if self._handler:
            self._handler.stop(Deadline(None))
        self._handler, self._has_handler = None, False
        if handler is not None:
            self._progress()  # which raises if the agent is closed
            self._handler, self._has_handler = Handler(self, handler), True
            self._handler.start()

    # Counters: views of one int64 or uint64 of this agent's, which peers' signals change

    def read_counter(self, counter: View) -> int:
        """Returns the value of a counter: a local view of one int64 or uint64 that peers signal."""
        return self._read_counter(self._counter(counter, 0)[0])

    def wait_counter(self, counter: View, value: int, timeout: Seconds = None) -> None:
        """Waits until the counter is at least `value`."""
        poll = functools.partial(self._wait_counter, *self._counter(counter, value))
        if not Deadline(timeout).wait(poll):
            raise TimeoutError(f"the counter has not reached {value} within {timeout} s")

    async def counter_reached(self, counter: View, value: int) -> None:
        """Waits, in a coroutine, until the counter is at least `value`."""
        await _awaiting.until_reached(self, *self._counter(counter, value))

    def hold(self, stream: Any, counter: View, value: int, timeout: Seconds = None) -> None:
        """Makes later work on a CUDA stream wait until the counter is at least `value`.

        The caller does not wait. After `timeout` the stream goes on, and this agent's next call
        raises TimeoutError, unless the program has already taken the STREAM_FAILED event.
        """
        goal, timeout_us = self._counter(counter, value), _arguments.microseconds(timeout)
        where = _arguments.gpu_of_stream(stream), _arguments.cuda_stream(stream)
        hold, is_short = binding.Hold(), self._is_short(counter, goal[1])

        def place() -> Callable[[], bool]:
            self._hold(hold, *where, 0, *goal, timeout_us)
            return lambda: hold.pending and is_short()

        self._order.block(self, stream, place)

    # Diagnostics

    def describe(self) -> list[diagnostics.Fact]:
        """Returns the options, engines, NICs, GPUs and NUMA nodes, as haulway-info prints them."""
        self._check()
        return diagnostics.facts_of(self._handle)

    def metrics(self) -> list[diagnostics.Metric]:
        """Returns the counts of bytes, transfers and errors for each engine, rail and peer."""
        self._check()
        return diagnostics.metrics_of(self._handle)

    def metrics_text(self) -> str:
        """Returns the metrics in Prometheus's text format."""
        self._check()
        return binding.metrics_text(self)
