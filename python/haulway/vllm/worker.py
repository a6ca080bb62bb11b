# mypy: allow-subclassing-any
"""What vLLM's workers need to run on Haulway, whether they pull or push."""

import contextlib
from collections.abc import Callable, Iterator

from typing_extensions import override
from vllm.config.vllm import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.metrics import KVConnectorStats
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker
from vllm.v1.kv_cache_interface import KVCacheConfig

from .. import nixl
from .agent import LeasingAgent
from .metrics import Increases, Stats
from .releases import SINCE_33, SINCE_36, refusal

# What the worker takes from NIXL while it is built. Each release has some of these names.
_STAND_INS = {
    "NixlWrapper": LeasingAgent,
    "nixl_agent_config": nixl.nixl_agent_config,
    "nixl_thread_sync_t": nixl.nixl_thread_sync_t,
    "check_nixl_version": lambda version: None,
}


@contextlib.contextmanager
def _standing_in_for_nixl() -> Iterator[None]:
    """vLLM has no hook for the agent's class. Its other uses of NIXL keep the real one."""
    names = vars(base_worker)
    theirs = {name: names[name] for name in _STAND_INS if name in names}
    names.update({name: _STAND_INS[name] for name in theirs})
    try:
        yield
    finally:
        names.update(theirs)


def withhold(finished: set[str], withheld: set[str], is_safe: Callable[[str], bool]) -> None:
    """The scheduler may reuse the blocks of a request in `finished`. Moves the requests for which
    that is not safe yet from there to `withheld`, and back once it is."""
    withheld |= finished
    finished.clear()
    finished.update(filter(is_safe, withheld))
    withheld -= finished


class Worker(base_worker.NixlBaseConnectorWorker):
    def __init__(
        self, vllm_config: VllmConfig, engine_id: str, kv_cache_config: KVCacheConfig
    ) -> None:
        if not hasattr(base_worker, "NixlWrapper"):
            raise refusal("makes its NIXL agent in another way")
        with _standing_in_for_nixl():
            super().__init__(vllm_config, engine_id, kv_cache_config)
        self.xfer_stats = Stats()
        self._increases: Increases | None = None
        self._suspended = False
        self._withheld_sends: set[str] = set()

    @property
    def agent(self) -> LeasingAgent:
        """A checkpoint's restore makes a new one. Before the first there may be none."""
        if not isinstance(self.nixl_wrapper, LeasingAgent):
            raise refusal("did not take Haulway's agent")
        return self.nixl_wrapper

    @override
    def get_kv_connector_stats(self) -> KVConnectorStats | None:
        if (stats := super().get_kv_connector_stats()) is not None:
            if not self._increases or self._increases.agent is not self.agent.haulway:
                self._increases = Increases(self.agent.haulway)
            self._increases.add_to(stats.data)
        return stats

    def suspend_gpu_memory(self) -> None:
        """For sleep mode. Peers keep their metadata, but what was held for them is lost."""
        if self._registered_descs and not self._suspended:
            self.agent.end_all_leases()
            self.agent.haulway.suspend_gpu_memory()
            self._suspended = True

    def resume_gpu_memory(self) -> None:
        if self._suspended:
            self.agent.haulway.resume_gpu_memory()
            self._suspended = False
        elif SINCE_33:
            self.restore_kv_caches()  # registers it with the agent of a restored checkpoint

    if SINCE_36:

        @override
        def checkpoint_restore(self) -> None:
            """Takes the cache from the old agent, so that waking gives it to the new one."""
            self.unregister_kv_caches()
            self._suspended = False
            super().checkpoint_restore()
