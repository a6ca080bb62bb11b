# mypy: allow-subclassing-any, no-warn-return-any
"""Push mode: the decoder offers a request's blocks under a lease, and the prefill server writes.

Since the lease stops that write, the decoder can also take its blocks back from a request that was
aborted, or whose write does not come. Without one, vLLM keeps them for ever.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from typing_extensions import override
from vllm.config.vllm import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import (
    NixlConnectorMetadata,
    ReqMeta,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.push_worker import NixlPushConnectorWorker
from vllm.v1.kv_cache_interface import KVCacheConfig

from .releases import SINCE_36, logger
from .worker import Worker, withhold


class _Offer(NamedTuple):
    engine: str  # that is to write
    deadline: float


class PushWorker(Worker, NixlPushConnectorWorker):
    def __init__(
        self, vllm_config: VllmConfig, engine_id: str, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, engine_id, kv_cache_config)
        setting = self.kv_transfer_config.get_from_extra_config
        default = setting("decoder_kv_blocks_ttl", 480)  # as in vLLM's scheduler, which only warns
        self._offer_seconds = float(setting("push_registration_timeout", default))
        self._offers: dict[str, _Offer] = {}
        self._withheld_receives: set[str] = set()
        self._withheld_failures: set[str] = set()
        self._submitting: str | None = None  # the request that vLLM's writer thread is posting

    @override
    def get_transfer_results(self) -> KVConnectorTransferResults:
        self._withdraw_hopeless_offers()
        results = super().get_transfer_results()
        for request in results.finished_recving:
            self._offers.pop(request, None)
            self.consumer_notification_counts_by_req.pop(request, None)
        withhold(results.finished_recving, self._withheld_receives, self.agent.end_lease)
        withhold(
            results.failed_recving, self._withheld_failures, results.finished_recving.__contains__
        )
        withhold(results.finished_sending, self._withheld_sends, self._is_written)
        return results

    # The decoder

    @override
    def start_load_kv(self, metadata: NixlConnectorMetadata) -> None:
        deadline = time.monotonic() + self._offer_seconds
        for request, registration in metadata.push_registrations.items():
            self.agent.open_lease(request)
            self._offers[request] = _Offer(registration["remote_engine_id"], deadline)
        super().start_load_kv(metadata)

    def withdraw_offers(self, requests: Iterable[str]) -> None:
        """Fails those of the requests that still wait for their write."""
        for request in requests:
            if self._offers.pop(request, None):
                self._failed_recv_reqs.put(request)

    def _withdraw_hopeless_offers(self) -> None:
        now = time.monotonic()
        lost = set(filter(self._is_lost, {offer.engine for offer in self._offers.values()}))
        for request, offer in list(self._offers.items()):
            if offer.engine in lost or now > offer.deadline:
                cause = "is lost" if offer.engine in lost else "did not write in time"
                logger.warning("Request %s fails: engine %s %s", request, offer.engine, cause)
                self.withdraw_offers([request])

    def _is_lost(self, engine: str) -> bool:
        ranks = self._remote_agents.get(engine, {}).values()
        return not all(map(self.agent.check_remote_metadata, ranks))

    @override
    def suspend_gpu_memory(self) -> None:
        self.withdraw_offers(list(self._offers))
        super().suspend_gpu_memory()

    # The prefill server

    @override
    def _xfer_blocks_for_req(self, req_id: str, meta: ReqMeta) -> None:
        """Runs on vLLM's writer thread, while the engine's may let the request expire. That one
        forgets the request and then looks at `_submitting`, so one of the two sees the other."""
        assert meta.remote is not None
        self._submitting = req_id
        try:
            if req_id in self._reqs_to_process:
                with self.agent.under_lease(meta.remote.request_id):
                    super()._xfer_blocks_for_req(req_id, meta)
        finally:
            self._submitting = None

    def _is_written(self, request: str) -> bool:
        """Before 0.36, vLLM frees an expired request's blocks while they are being written."""
        return request != self._submitting and request not in self._sending_transfers

    if not SINCE_36:
        # The requests pair by their ids, and the decoder's first sample has "0_" before its own.

        @override
        def _pop_matching_registration(self, request_id: str) -> dict[str, Any] | None:
            pop = super()._pop_matching_registration
            return pop(request_id) or pop(f"0_{request_id}")

        @override
        def _pop_matching_finished_blocks(self, request_id: str) -> tuple[str, Any] | None:
            pop = super()._pop_matching_finished_blocks
            return pop(request_id) or pop(request_id.removeprefix("0_"))
