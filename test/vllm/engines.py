"""vLLM's own engines in this process, stepped by hand, with their real schedulers and connectors.

Only the model's pass is replaced. It fills each token's place in the cache with a number that
depends on all tokens up to it, and asserts that the places of the earlier tokens hold theirs.
"""

import collections
import dataclasses
import itertools
import json
import os
import tempfile
import time
import zlib
from pathlib import Path
from unittest import mock

from servers import services

os.environ.update(services.LOOPBACK, OMP_NUM_THREADS="1", VLLM_CPU_OMP_THREADS_BIND="nobind")
os.environ["VLLM_TARGET_DEVICE"] = "cpu"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")

import numpy as np
import torch
from vllm import envs
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models import registry
from vllm.platforms import CpuArchEnum, current_platform
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.parallel_sampling import ParentRequest
from vllm.v1.executor import UniProcExecutor
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.worker.cpu_worker import CPUWorker

LAYERS, HEADS, VALUES, PAGE = 2, 2, 32, 32
BYTES_PER_TOKEN = LAYERS * HEADS * 2 * VALUES * 4
ANSWER = 7  # the one token that the model ever gives
_model = tempfile.TemporaryDirectory()
_shape = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "hidden_size": HEADS * VALUES}
_llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "intermediate_size": 32}
Path(_model.name, "config.json").write_text(json.dumps(_llama | _shape | {"vocab_size": 1000}))
_UNUSED = "mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"
_numbers = itertools.count()
_ports = []
# On x86, vLLM insists on a Triton for CPUs since 0.34.
type(current_platform).get_cpu_architecture = classmethod(lambda _: CpuArchEnum.ARM)
registry._run_in_subprocess = lambda inspect: inspect()  # which would import vLLM once more


class Worker(CPUWorker):
    """It runs no kernel, so the Python source of any release will do."""

    def __init__(self, *arguments, **keywords):
        with mock.patch.object(torch.ops._C, "init_cpu_memory_env", create=True):
            super().__init__(*arguments, **keywords)

    def determine_available_memory(self):
        return 1 << 22

    def compile_or_warm_up_model(self):
        return collections.namedtuple("Times", "language_model encoder")(0, 0)


def configure(transfer, **settings):
    return EngineArgs(
        **{
            "model": _model.name,
            "skip_tokenizer_init": True,
            "load_format": "dummy",
            "dtype": "float32",
            "enforce_eager": True,
            "async_scheduling": False,
            "max_model_len": 256,
            "block_size": PAGE,
            "gpu_memory_utilization": 0.05,
            "num_gpu_blocks_override": 33,
            "worker_cls": "engines.Worker",
            "kv_transfer_config": KVTransferConfig(**transfer) if transfer else None,
        }
        | settings
    ).create_engine_config()


def _make(kind, **values):
    """Leaves out the fields that this release does not have."""
    return kind(**{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values})


def new_name():
    return f"cmpl-{next(_numbers)}-0"


@dataclasses.dataclass
class Outcome:
    name: str
    computed: int = 0  # the tokens that this engine has run its model on
    reason: str | None = None
    transfer: dict | None = None


class Engine:
    def __init__(self, role, extra=None, name="HaulwayConnector", **settings):
        transfer = {"kv_connector": name, "kv_role": role, "kv_connector_extra_config": extra or {}}
        _ports.append(services.reserve_port())
        os.environ["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(_ports[-1].getsockname()[1])
        self.config = configure(transfer, **settings)
        cpus = os.sched_getaffinity(0)
        self.core = EngineCore(self.config, UniProcExecutor, True)
        envs.disable_envs_cache()
        os.sched_setaffinity(0, cpus)  # vLLM's worker has narrowed it to one
        self.scheduler = self.core.scheduler
        # vLLM keeps one connector in a process. The next engine needs its own.
        self.connector = kv_transfer_state._KV_CONNECTOR_AGENT
        kv_transfer_state._KV_CONNECTOR_AGENT = None
        self.worker = self.connector.connector_worker
        self.outcomes = {}
        self.stats = self.connector.build_kv_connector_stats()

    def close(self):
        self.connector.shutdown()
        self.scheduler.connector.connector_scheduler._stop_event.set()

    def count(self, statistic):
        return len(self.stats.data[statistic])

    def holds_no_blocks(self):
        return not self.scheduler.requests and self.scheduler.kv_cache_manager.usage == 0

    def samples(self, prompt, transfer, n=1, name=None, tokens=2):
        """What vLLM's front end would send its engines for one request."""
        name = name or new_name()
        extra = {"kv_transfer_params": json.loads(json.dumps(transfer))}
        sampling = SamplingParams(n=n, max_tokens=tokens, ignore_eos=True, extra_args=extra)

        def request(request_id, sampling):
            given = {"request_id": request_id, "external_req_id": name, "arrival_time": time.time()}
            given |= {"prompt_token_ids": list(prompt), "sampling_params": sampling}
            return EngineCoreRequest(**given, **dict.fromkeys(_UNUSED))

        whole = request(f"{name}-{next(_numbers):08x}", sampling)
        if n == 1:
            return [whole]
        parent = ParentRequest(whole)
        return [request(*parent.get_child_info(number)) for number in range(n)]

    def add(self, request):
        self.core.add_request(*self.core.preprocess_add_request(request))
        return self.outcomes.setdefault(request.request_id, Outcome(request.request_id))

    def ask(self, *arguments, **keywords):
        return [self.add(request) for request in self.samples(*arguments, **keywords)]

    def abort(self, outcome):
        self.core.abort_requests([outcome.name])
        outcome.reason = "abort"

    def _compute(self, name, count):
        """Returns the token that the request gains, if any."""
        request = self.scheduler.requests[name]
        end, page = request.num_computed_tokens, self.config.cache_config.block_size
        tokens = np.array(request.all_token_ids[:end], np.int32)
        prefixes = torch.tensor([zlib.crc32(tokens[: at + 1]) % 10**6 for at in range(end)])
        at = torch.arange(end)
        pages = torch.tensor(self.scheduler.kv_cache_manager.get_block_ids(name)[0])[at // page]
        for layer, cache in enumerate(self.worker.device_kv_caches.values()):
            places = torch.arange(cache[0, :, 0].numel()).view(cache[0, :, 0].shape)
            wanted = (prefixes[:, None, None] + 1000 * layer + places).float()
            cache[pages[-count:], :, at[-count:] % page] = wanted[-count:]
            assert cache[pages, :, at % page].equal(wanted), f"{name} has another prompt's cache"
        self.outcomes[name].computed += count
        return [ANSWER] if end == request.num_tokens else []

    @torch.inference_mode()
    def step(self):
        scheduled = self.scheduler.schedule()
        self.connector.bind_connector_metadata(scheduled.kv_connector_metadata)
        names = list(scheduled.num_scheduled_tokens)
        tokens = [self._compute(*item) for item in scheduled.num_scheduled_tokens.items()]
        self.connector.start_load_kv(None)
        results = self.connector.get_transfer_results(scheduled.finished_req_ids)
        if stats := self.connector.get_kv_connector_stats():
            self.stats.aggregate(stats)
        transfers = KVConnectorOutput(
            finished_sending=results.finished_sending,
            finished_recving=results.finished_recving,
            failed_recving=results.failed_recving,
            invalid_block_ids=self.connector.get_block_ids_with_load_errors(),
        )
        output = _make(
            ModelRunnerOutput,
            req_ids=names,
            req_id_to_index={name: index for index, name in enumerate(names)},
            sampled_token_ids=tokens,
            kv_connector_output=transfers,
        )
        for outputs in self.scheduler.update_from_output(scheduled, output).values():
            for one in outputs.outputs:
                if one.finished:
                    outcome = self.outcomes[one.request_id]
                    outcome.reason = str(one.finish_reason)
                    outcome.transfer = one.kv_transfer_params


def run(engines, condition, seconds=30):
    """Steps the engines until the condition holds."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the engines never got there"
        for engine in engines:
            engine.step()
        time.sleep(0.001)


def finish(engines, outcomes):
    run(engines, lambda: all(outcome.reason for outcome in outcomes))
    return outcomes
