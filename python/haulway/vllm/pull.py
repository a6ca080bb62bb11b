# mypy: allow-subclassing-any
"""Pull mode: a server holds a request's blocks under a lease, and another reads them."""

from typing import Any

import torch
from typing_extensions import override
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import (
    NixlConnectorMetadata,
    ReqMeta,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_worker import NixlPullConnectorWorker

from ..nixl.prepped import Rearrangement
from . import layout, samples
from .worker import Worker, withhold


class PullWorker(Worker, NixlPullConnectorWorker):
    _geometry: layout.Geometry | None = None  # if reads put each head and token in its place

    # The server that holds the blocks

    @override
    def start_load_kv(self, metadata: NixlConnectorMetadata) -> None:
        for request in metadata.reqs_in_batch:  # before anyone learns of its blocks
            self.agent.open_lease(request)
        for request in metadata.reqs_not_processed:  # aborted, so nobody has learnt of them
            self.agent.end_lease(request)
        super().start_load_kv(metadata)

    @override
    def get_transfer_results(self) -> KVConnectorTransferResults:
        results = super().get_transfer_results()
        withhold(results.finished_sending, self._withheld_sends, self.agent.end_lease)
        return results

    # The server that reads them

    @override
    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        super().register_kv_caches(kv_caches)
        if not (self.use_mla or self.use_host_buffer or self._has_mamba or self._mixed_mem_types):
            caches = list(self.device_kv_caches.values())
            self._geometry = layout.geometry_of(caches, self.block_len_per_layer)

    @override
    def _read_blocks_for_req(self, req_id: str, meta: ReqMeta) -> None:
        assert meta.remote is not None
        engine = meta.remote.engine_id
        self.agent.rearranger = lambda _: self._rearrangement(engine)
        with self.agent.under_lease(samples.resolve(meta.remote.request_id)):
            super()._read_blocks_for_req(req_id, meta)

    def _rearrangement(self, engine: str) -> Rearrangement | None:
        if not self._geometry:
            return None
        assert self.transfer_topo is not None
        remote_tokens = self.transfer_topo.get_engine_info(engine).remote_block_size
        ratio = self.transfer_topo.block_size_ratio(remote_tokens)
        return layout.rearrangement(self._geometry, ratio, self.enable_permute_local_kv)

    @override
    def post_process_device_kv_on_receive(
        self, block_size_ratio: int, block_ids_list: list[Any], convert: bool = True
    ) -> None:
        """Leaves out vLLM's copy. It still zeroes what a request's pages did not get."""
        convert = convert and not self._geometry
        super().post_process_device_kv_on_receive(block_size_ratio, block_ids_list, convert)
