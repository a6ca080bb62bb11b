"""What cues and teams share: a handle of the library's that lasts until it is closed."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._arguments import Seconds
from ._endpoint import Endpoint
from ._waiting import Deadline, Stopping

if TYPE_CHECKING:
    from typing_extensions import Self


def _close(call: Callable[[int], None], handles: list[int], timeout: Seconds = None) -> None:
    for handle in handles:
        Deadline(timeout).insist(call, handle)


class Closable:
    """Owns a handle, which `call` closes."""

    __slots__ = ("_agent", "_close", "_handles", "_undo")

    def __init__(self, agent: Endpoint, call: Callable[[int], None]) -> None:
        self._agent = agent
        self._handles: list[int] = []  # its handle, once it is open
        self._close = functools.partial(_close, call, self._handles)
        self._undo: Any = self._close

    @property
    def _handle(self) -> int:
        self._agent._check()
        return self._handles[0]

    def close(self, timeout: Seconds = None) -> None:
        """Fails its work that has not ended, and frees it. The end of a `with` block does too.

        No kernel or graph that uses it may be launched afterwards.
        """
        with Stopping(self._agent):
            self._close(timeout)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:
            self._close()
        else:
            self.close()
