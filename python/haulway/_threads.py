"""Background threads that may hold the last reference to a tensor.

Python kills a daemon thread that runs during its exit, and if that thread is freeing a PyTorch
tensor, the process aborts. So they are joined first, once their agents have been closed.
"""

import threading
import time
from collections.abc import Callable

JOIN_SECONDS = 2.0  # the longest wait: a frozen peer or a program's handler can hold one up


class Thread(threading.Thread):
    """It must end by itself once its agent is closed.

    agent: the handle of the agent whose close() joins it. With None, only Python's exit does.
    """

    def __init__(
        self, name: str, agent: int | None = None, target: Callable[[], object] | None = None
    ) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self.agent = agent


def join(agent: int | None = None, seconds: float = JOIN_SECONDS) -> None:
    """Waits for the threads of the agent with that handle, or for all, but not for the caller."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        others = (each for each in threading.enumerate() if each is not threading.current_thread())
        ours = [each for each in others if isinstance(each, Thread) and agent in (None, each.agent)]
        if not ours:
            return
        if ours[0].is_alive():
            ours[0].join(left)
        else:
            time.sleep(0.001)  # it is just starting
