"""Waits that Ctrl-C can end, and calls that an interrupt leaves nothing of."""

import functools
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

from ._arguments import Seconds, microseconds
from ._library import binding
from .errors import BusyError, ClosedError

Function = TypeVar("Function", bound=Callable[..., Any])


class Deadline:
    """The end of a wait of `timeout` seconds, or None for no end."""

    __slots__ = ("_end",)

    def __init__(self, timeout: Seconds) -> None:
        self._end = time.monotonic_ns() // 1000 + microseconds(timeout)

    def left_us(self) -> int:
        return max(0, self._end - time.monotonic_ns() // 1000)

    def left(self) -> float:
        return self.left_us() / 1e6

    def wait(self, poll: Callable[[int], object]) -> bool:
        """Polls in slices of microseconds until that says True, or the time is up."""
        while not poll(min(self.left_us(), binding.SLICE_US)):
            if not self.left_us():
                return False
        return True

    def insist(self, stop: Callable[..., object], *arguments: object) -> None:
        """Repeats a call that stops or frees something while it is busy. What is gone has
        stopped."""
        while True:
            try:
                stop(*arguments)
                return
            except ClosedError:
                return
            except BusyError:
                if not self.left_us():
                    raise
            time.sleep(0.001)  # the call itself waits, unless the option busy_timeout is 0


class Stopping:
    """`with Stopping(agent):` around a call that closes or revokes. That must not be refused, so
    a hold that had failed before is raised only afterwards."""

    __slots__ = ("_agent", "_failed")

    def __init__(self, agent: binding.Agent) -> None:
        self._agent, self._failed = agent, agent._has_failed_hold()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._failed and not error:
            self._agent._check()


class _Undoing(binding.Undoing):
    """Unlike its base, it can take the function's name and docstring."""


def undoing(method: Function) -> Function:
    """For a method whose result has a callable `_undo`, which must not refer to the result. That is
    called if an interrupt keeps the result from reaching the caller."""
    return cast(Function, functools.update_wrapper(_Undoing(method), method))


def refuse_pickling(thing: object, remedy: str) -> NoReturn:
    raise TypeError(
        f"a haulway.{type(thing).__name__} belongs to its process and cannot be pickled: {remedy}"
    )
