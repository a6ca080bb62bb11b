# mypy: allow-subclassing-any
"""vLLM's worker for vllm_race.py. It makes the model's weights, and times any KV connector's calls.

The race calls its public methods through vLLM's /collective_rpc, whose arguments are strings.
"""

import json
import time
from typing import Any

import torch
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader
from vllm.platforms import current_platform

from vllm_figures import Call
from work import Record

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Base
else:
    from vllm.v1.worker.gpu_worker import Worker as Base

SPIN_SECONDS = 10


class SharedWeights(DummyModelLoader):
    """Random weights. Matrices of one shape share their memory, so that many servers fit on one
    GPU. A layer is far larger than the GPU's L2 cache, so a step still reads each from memory."""

    def load_model(self, *arguments: Any, **keywords: Any) -> Any:
        self.shared: dict[torch.Size, torch.Tensor] = {}
        with torch.nn.modules.module.register_module_parameter_registration_hook(self.share):
            return super().load_model(*arguments, **keywords)

    def share(self, module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        if parameter.ndim == 2:
            parameter.data = self.shared.setdefault(parameter.shape, parameter.data)

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        torch.manual_seed(0)
        for matrix in self.shared.values():  # large enough that the tokens depend on the cache
            matrix.normal_(std=1.6 / matrix.shape[1] ** 0.5)


register_model_loader("dummy")(SharedWeights)


def digest(connector: Any, blocks: list[int]) -> list[int]:
    """For each layer, a sum that every byte of those blocks and its place go into."""
    sums = []
    for cache in connector.connector_worker.device_kv_caches.values():
        words = cache[blocks].contiguous().view(-1).view(torch.int64)
        sums.append((words * torch.arange(1, 2 * len(words), 2, device=words.device)).sum())
    return [int(value) for value in sums]


def pieces(local: list[int], remote: list[int]) -> int:
    """How many runs of blocks are contiguous in both servers. NIXL moves each run as one."""
    pairs = list(zip(local, remote, strict=False))
    return len(set(pairs) - {(ours + 1, theirs + 1) for ours, theirs in pairs})


class Recorder:
    """Stands between a decoder's model runner and its connector, and notes each call."""

    def __init__(self, connector: Any) -> None:
        self.connector = connector
        self.load, connector.start_load_kv = connector.start_load_kv, self.timed_load
        self.poll, connector.get_transfer_results = connector.get_transfer_results, self.timed_poll
        self.stats = connector.get_kv_connector_stats
        connector.get_kv_connector_stats = self.timed_stats
        self.restart(False)

    def restart(self, alone: bool) -> None:
        """With `alone`, each transfer is polled without a pause until it ends, and digested."""
        self.alone = alone
        self.calls: list[Call] = []
        self.uncounted: list[str] = []
        self.requests: dict[str, Any] = {}
        self.digests: list[list[int]] = []

    def timed_load(self, *arguments: Any, **keywords: Any) -> None:
        new = self.connector._connector_metadata.reqs_to_recv
        self.requests |= new
        begin = time.perf_counter()
        self.load(*arguments, **keywords)
        self.calls.append((begin, time.perf_counter(), list(new), (), ()))

    def timed_poll(self, finished: set[str]) -> Any:
        begin = time.perf_counter()
        results = self.poll(finished)
        while self.alone and len(self.digests) < len(self.requests):
            if results.finished_recving or time.perf_counter() > begin + SPIN_SECONDS:
                break
            time.sleep(0)  # push mode has a thread that needs the GIL
            results = self.poll(set())
        self.calls.append((begin, time.perf_counter(), (), list(results.finished_recving), ()))
        self.uncounted += results.finished_recving
        for request in results.finished_recving if self.alone else ():
            self.digests.append(digest(self.connector, self.requests[request].local_block_ids[0]))
        return results

    def timed_stats(self) -> Any:
        begin = time.perf_counter()
        stats = self.stats()
        self.calls.append((begin, time.perf_counter(), (), (), self.uncounted))
        self.uncounted = []
        return stats

    def recording(self) -> Record:
        runs = [
            pieces(meta.local_block_ids[0], meta.remote.block_ids[0])
            for meta in self.requests.values()
            if any(meta.remote.block_ids)  # a decoder that is pushed to does not know them
        ]
        return {"calls": self.calls, "digests": self.digests, "pieces": runs}


class Worker(Base):
    _recorder: Recorder | None = None

    def start_recording(self, alone: str) -> None:
        self._recorder = self._recorder or Recorder(get_kv_transfer_group())
        self._recorder.restart(json.loads(alone))

    def recording(self) -> Record:
        assert self._recorder
        return self._recorder.recording()

    def digest_of(self, blocks: str) -> list[int]:
        return digest(get_kv_transfer_group(), json.loads(blocks))
