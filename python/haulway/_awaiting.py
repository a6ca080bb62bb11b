"""Waits for coroutines. They sleep on a descriptor, which the library makes readable."""

import asyncio
import bisect
import contextlib
import itertools
import os
from collections.abc import Iterator

from ._library import binding
from .errors import Error

Future = asyncio.Future[None]

_tokens = itertools.count(1)
# Without the progress thread, only the polls move anything.
_POLL_SECONDS = 0.001


def resolve(future: Future, failure: Error | None = None) -> None:
    if future.done():
        return
    if failure:
        future.set_exception(type(failure)(*failure.args))
    else:
        future.set_result(None)


class _Watches:
    """One event loop's. It lasts for as long as any is awaited."""

    def __init__(self) -> None:
        self.queue = binding.Queue()
        self.futures: dict[int, Future] = {}

    def wake(self) -> None:
        while token := self.queue.take():
            if future := self.futures.get(token):
                resolve(future)


_watches: dict[asyncio.AbstractEventLoop, _Watches] = {}


@contextlib.contextmanager
def _watch() -> Iterator[tuple[binding.Queue, int, Future]]:
    """A queue and a token for the library, and the future that the token's arrival resolves."""
    loop, token = asyncio.get_running_loop(), next(_tokens)
    watches = _watches.get(loop) or _Watches()
    try:
        future = watches.futures[token] = loop.create_future()
        if loop not in _watches:
            loop.add_reader(watches.queue, watches.wake)
            _watches[loop] = watches
        yield watches.queue, token, future
    finally:
        watches.futures.pop(token, None)
        if not watches.futures:
            _watches.pop(loop, None)
            loop.remove_reader(watches.queue)


async def until_done(transfer: binding.Transfer) -> None:
    while not transfer._wait(0):
        with _watch() as (queue, token, ended):
            if transfer._watch(queue, token):
                await ended
            elif not transfer._wait(0):
                await asyncio.sleep(_POLL_SECONDS)


class _Counters:
    """What one event loop awaits of one agent's counters. One task reads each for all waiters."""

    def __init__(self, agent: binding.Agent) -> None:
        self.agent = agent
        self.goals: dict[int, list[tuple[int, int, Future]]] = {}  # by address, sorted
        self.task = asyncio.ensure_future(self._run())

    def _look(self) -> None:
        for address, goals in self.goals.items():
            try:
                reached = bisect.bisect(goals, (self.agent._read_counter(address) + 1,))
                failure = None
            except Error as error:
                reached, failure = len(goals), error
            for _, _, future in goals[:reached]:
                resolve(future, failure)

    async def _run(self) -> None:
        while True:
            with _watch() as (queue, token, changed):
                try:
                    poll_seconds = self.agent._watch_counters(queue, token)
                except Error:
                    poll_seconds = _POLL_SECONDS  # the look fails each waiter with the cause
                while not changed.done():
                    self._look()
                    await asyncio.wait([changed], timeout=poll_seconds)


_counters: dict[tuple[asyncio.AbstractEventLoop, binding.Agent], _Counters] = {}


async def until_reached(agent: binding.Agent, address: int, value: int) -> None:
    if agent._wait_counter(address, value, 0):
        return
    loop = asyncio.get_running_loop()
    if (loop, agent) not in _counters:
        _counters[loop, agent] = _Counters(agent)
    counters, goal = _counters[loop, agent], (value, next(_tokens), loop.create_future())
    goals = counters.goals.setdefault(address, [])
    bisect.insort(goals, goal)
    try:
        await goal[2]
    finally:
        del goals[bisect.bisect_left(goals, goal[:2])]
        if not goals:
            del counters.goals[address]
        if not counters.goals:
            _counters.pop((loop, agent)).task.cancel()


os.register_at_fork(after_in_child=_watches.clear)
os.register_at_fork(after_in_child=_counters.clear)
