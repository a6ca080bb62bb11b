"""The thread that hands an agent's events to its on_event() handler."""

import threading
from collections.abc import Callable
from typing import Any

from . import _threads
from ._library import binding
from ._waiting import Deadline
from .errors import ClosedError, StateError


class Handler(_threads.Thread):
    """A daemon, so that a handler which never returns does not keep the process from ending."""

    def __init__(self, agent: binding.Agent, handler: Callable[[Any], object]) -> None:
        super().__init__("haulway-events")
        self._agent, self._handler = agent, handler
        self._stopping = False
        self._ended = threading.Event()

    def run(self) -> None:
        while not self._stopping:
            try:
                event = self._agent._take_event(binding.SLICE_US)
            except (ClosedError, StateError):
                break
            try:
                if event:
                    self._handler(event)
            except BaseException as error:
                details = type(error), error, error.__traceback__, self
                threading.excepthook(threading.ExceptHookArgs(details))
        del self._agent, self._handler
        self._ended.set()

    def stop(self, deadline: Deadline) -> bool:
        """Whether the handler's last call has ended. It does not wait for itself."""
        self._stopping = True
        if self is threading.current_thread() or not self.is_alive():
            return True
        # Ctrl-C in join() can leave a thread that still runs marked as ended.
        return deadline.wait(lambda us: self._ended.wait(us / 1e6))
