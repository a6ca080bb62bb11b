# mypy: allow-subclassing-any, no-warn-return-any
"""vLLM's own NIXL connector, with workers that run on Haulway."""

from typing import Any

from . import releases  # first, since it names the cause where the imports below would fail

# isort: split
from typing_extensions import override
from vllm.config.kv_transfer import KVTransferConfig
from vllm.config.vllm import VllmConfig, get_current_vllm_config_or_none
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorRole,
    KVConnectorTransferResults,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.connector import (
    NixlBaseConnector,
    NixlPullConnector,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import NixlConnectorMetadata
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_scheduler import (
    NixlPullConnectorScheduler,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.push_scheduler import (
    NixlPushConnectorScheduler,
)
from vllm.v1.engine.parallel_sampling import ParentRequest
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

from .. import __version__
from . import samples, sleep
from .claims import Claims
from .metrics import PromMetrics, Stats
from .pull import PullWorker
from .push import PushWorker

if releases.SINCE_34:
    from vllm.config.kv_transfer import KVCacheAccess
    from vllm.utils.vmm_driver import MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, vmm_unavailable_reason

samples.count_in(ParentRequest)


def _mode_of(config: KVTransferConfig) -> str:
    named = {"NixlPullConnector": "pull", "NixlPushConnector": "push"}.get(str(config.kv_connector))
    mode: str = config.get_from_extra_config("transfer_mode", named or "pull")
    if mode not in ("pull", "push"):
        raise ValueError(f'transfer_mode must be "pull" or "push", and is {mode!r}')
    if named and mode != named:
        raise ValueError(f"transfer_mode is {mode!r}, but the connector is {config.kv_connector}")
    return mode


class HaulwayConnector(NixlBaseConnector):
    """One class for both modes, since vLLM chooses among its own by their names only."""

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        mode = _mode_of(self.kv_transfer_config)
        pushes, arguments = mode == "push", (vllm_config, self.engine_id, kv_cache_config)
        shards_context = vllm_config.parallel_config.decode_context_parallel_size > 1
        if pushes and shards_context and not releases.SINCE_36:
            raise ValueError("push mode with decode_context_parallel_size > 1 needs vLLM 0.36")
        if role == KVConnectorRole.SCHEDULER:
            scheduler = NixlPushConnectorScheduler if pushes else NixlPullConnectorScheduler
            self.connector_scheduler = scheduler(*arguments)
            both_ways = self.connector_scheduler.is_bidirectional_kv_xfer_enabled
            caches_prefixes = bool(vllm_config.cache_config.enable_prefix_caching)
            self._claims = Claims(pushes, both_ways, caches_prefixes)
            return
        self._worker = PushWorker(*arguments) if pushes else PullWorker(*arguments)
        self.connector_worker = self._worker
        if not releases.SINCE_33 and vllm_config.model_config.enable_sleep_mode:
            from vllm.v1.worker import gpu_worker

            sleep.follow(gpu_worker.Worker, self._worker)
        releases.logger.info("Haulway %s moves this worker's KV cache (%s)", __version__, mode)

    # In the scheduler

    @override
    def on_new_request(self, request: Request) -> None:
        self._claims.admit(request)
        super().on_new_request(request)

    @override
    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        if self._claims.should_wait(request):
            return None, False  # vLLM asks again at its next step
        return super().get_num_new_matched_tokens(request, num_computed_tokens)

    # In a worker

    @override
    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        assert isinstance(self._connector_metadata, NixlConnectorMetadata)
        self._worker.start_load_kv(self._connector_metadata)

    @override
    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        if isinstance(self._worker, PushWorker):
            self._worker.withdraw_offers(finished_req_ids)
        return super().get_transfer_results(finished_req_ids)

    # Metrics

    @classmethod
    @override
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(data=data or {})

    @classmethod
    @override
    def build_prom_metrics(cls, *arguments: Any, **keywords: Any) -> PromMetrics:
        return PromMetrics(*arguments, **keywords)

    # The cache's memory

    if releases.SINCE_33:

        @classmethod
        @override
        def supports_sleep_mode(cls, kv_transfer_config: KVTransferConfig) -> bool:
            return True

        @override
        def unregister_kv_caches(self) -> None:
            self._worker.suspend_gpu_memory()

        @override
        def restore_kv_caches(self) -> None:
            self._worker.resume_gpu_memory()

    if releases.SINCE_34:

        @classmethod
        @override
        def kv_cache_access(cls, kv_transfer_config: KVTransferConfig) -> KVCacheAccess:
            """Peers on this host map an extensible cache through file descriptors. To ask for those
            is an error where vLLM has no such cache, so this asks only while it allocates one."""
            access = super().kv_cache_access(kv_transfer_config) & KVCacheAccess.REGISTERS
            config = get_current_vllm_config_or_none()
            extensible = config is not None and config.cache_config.enable_extensible_kv_cache
            if not (access and extensible):
                return access
            if vmm_unavailable_reason(MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR):
                return access
            return access | KVCacheAccess.EXPORTS_FD

    if releases.SINCE_36:

        @classmethod
        @override
        def supports_checkpoint(cls, vllm_config: VllmConfig) -> bool:
            assert vllm_config.kv_transfer_config is not None
            pulls = _mode_of(vllm_config.kv_transfer_config) == "pull"
            return pulls and NixlPullConnector.supports_checkpoint(vllm_config)
