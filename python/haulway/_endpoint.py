"""The part of an agent that its views, peers and transfers use."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from . import _arguments, _regions, _streams
from ._library import binding
from .errors import ClosedError, Error, InvalidError


class Endpoint(binding.Agent):
    name: str
    id: int

    def __init__(self) -> None:
        self._order = _streams.Order()

    def _check_own(self, view: Any) -> _regions.Local:
        if not isinstance(view, binding.View):
            raise InvalidError(f"expected a view from register(), not {type(view).__name__}")
        owner = view._owner
        if not isinstance(owner, _regions.Local):
            raise InvalidError(f"{view} is a peer's; this agent's own view comes first")
        if view._agent is not self:
            raise InvalidError(f"{view} is registered with {view._agent}, not with {self}")
        if owner.closed:
            raise ClosedError(f"{view} has been closed")
        return owner

    def _counter(self, counter: Any, value: int) -> tuple[int, int]:
        """The address of a counter of this agent's, and the checked value."""
        self._check()
        self._check_own(counter)
        return counter._counter_address(), _arguments.unsigned(value, "the counter's value")

    def _is_short(self, counter: Any, value: int) -> Callable[[], bool]:
        """Says whether a counter may still be below the value. One on a GPU is too slow to read."""
        if counter._owner.device >= 0:
            return lambda: True
        agent, address = weakref.ref(self), counter._counter_address()

        def is_short() -> bool:
            with contextlib.suppress(Error):
                return (alive := agent()) is not None and alive._read_counter(address) < value
            return False

        return is_short
