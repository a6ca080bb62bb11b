"""Suspends the KV cache's regions while vLLM 0.32 sleeps.

Sleep mode unmaps the cache, and maps new memory at the same addresses on waking. That release does
not tell its connector, so its worker's own methods are wrapped.
"""

import functools
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from vllm.v1.worker.gpu_worker import Worker


class Sleeper(Protocol):
    def suspend_gpu_memory(self) -> None: ...
    def resume_gpu_memory(self) -> None: ...


_TAG = "kv_cache"
_sleepers: "weakref.WeakSet[Sleeper]" = weakref.WeakSet()
_wrapped: set[type] = set()


def _suspend() -> None:
    for sleeper in list(_sleepers):
        sleeper.suspend_gpu_memory()


def _wrap(worker: "type[Worker]") -> None:
    sleep, wake_up, discard = worker.sleep, worker.wake_up, worker.discard

    @functools.wraps(sleep)
    def suspend_and_sleep(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _suspend()
        return sleep(self, *arguments, **keywords)

    @functools.wraps(wake_up)
    def wake_up_and_resume(self: Any, tags: list[str] | None = None) -> Any:
        result = wake_up(self, tags)
        if tags is None or _TAG in tags:
            for sleeper in list(_sleepers):
                sleeper.resume_gpu_memory()
        return result

    @functools.wraps(discard)
    def suspend_and_discard(self: Any, tags: tuple[str, ...]) -> Any:
        if _TAG in tags:
            _suspend()
        return discard(self, tags)

    worker.sleep, worker.wake_up = suspend_and_sleep, wake_up_and_resume
    worker.discard = suspend_and_discard


def follow(worker: "type[Worker]", sleeper: Sleeper) -> None:
    """Makes the sleeper's GPU memory sleep and wake with every worker of that class."""
    if worker not in _wrapped:
        _wrap(worker)
        _wrapped.add(worker)
    _sleepers.add(sleeper)
