"""One contender's prefill and decode server: starts them, takes its turns, and checks them."""

import contextlib
import json
import os
import random
import re
import signal
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import vllm_figures
from settings import Setting
from vllm_cases import MODEL, MODEL_FOR_A_CPU, Case
from vllm_load import IN_FLIGHT, STREAMS, run_turn
from work import CannotRun, Record

sys.path.append(str(Path(__file__).resolve().parents[2] / "test/vllm"))
from servers import Client, register_plugin, services

TURN_SECONDS = 4  # the caches are sized for it
PROMPTS = 3  # the prefill server computes each once, and then finds it in its prefix cache
LIKELIEST = 5  # rounding differs with the batch, and may change the order of so many tokens
FLAGS = f"""--load-format dummy --skip-tokenizer-init --max-num-seqs {STREAMS + IN_FLIGHT}
    --max-num-batched-tokens 1024 --worker-cls vllm_worker.Worker --disable-uvicorn-access-log"""
ON_A_GPU = "--dtype float16 --attention-backend TRITON_ATTN --gpu-memory-utilization 0.05"
# The decoder replays CUDA graphs, as by default, but starts sooner without torch.compile, and
# without compiling kernels that it will not use.
GRAPHS = {
    "mode": 0,
    "cudagraph_mode": "FULL_DECODE_ONLY",
    "cudagraph_capture_sizes": [STREAMS + IN_FLIGHT],
}
ENVIRONMENT = {
    "HAULWAY_LOG_LEVEL": "info",  # it and UCX_PROTO_INFO log the path
    "UCX_PROTO_INFO": "y",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # for /collective_rpc
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}


def prepare(folder: Path, build: Path) -> None:
    """Puts what all servers need into `folder`, and on their PYTHONPATH."""
    model = MODEL_FOR_A_CPU if services.vllm_is_for_cpus() else MODEL
    (folder / "config.json").write_text(json.dumps(model))
    path = Path(__file__).resolve().parent, build / "wheel", os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(str(part) for part in path if part)
    register_plugin(folder)


def loopback_bytes() -> int:
    lines = map(str.split, Path("/proc/net/dev").read_text().replace(":", " ").splitlines())
    return next(int(words[1]) for words in lines if words[0] == "lo")


@contextlib.contextmanager
def half_of_the_cores(half: int) -> Iterator[None]:
    """What starts meanwhile has the first or the second half, as if that were a host of its own.
    Otherwise both ends would size their threads for all cores, and starve the API server."""
    cores = sorted(os.sched_getaffinity(0))
    middle = len(cores) // 2
    os.sched_setaffinity(0, (cores[:middle], cores[middle:])[half] or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Pair:
    def __init__(self, case: Case, contender: str, setting: Setting) -> None:
        self.case, self.contender, self.setting = case, contender, setting
        self.name = re.sub(r"\W+", "-", f"{case.name} {contender} {setting.name}")
        self.pushes = setting.options["transfer_mode"] == "push"
        self.servers: list[Any] = []
        self.samples: defaultdict[str, list[float]] = defaultdict(list)
        self.totals: Counter[str] = Counter()
        self.faults: list[str] = []
        self.seconds, self.path = 0.0, ""

    def start(self, folder: Path, logs: Path) -> None:
        extra = dict(self.setting.options)
        flags = ["--model", str(folder), *FLAGS.split()]
        flags += ["--block-size", str(extra.pop("block_size"))]
        environment = ENVIRONMENT | self.setting.environment
        eager = graphs = ["--enforce-eager"]
        if services.vllm_is_for_cpus():
            flags += ["--dtype", "float32"]
            environment |= services.ON_A_CPU
        else:
            flags += [*ON_A_GPU.split(), "--kv-cache-memory-bytes", str(self.case.cache_gib << 30)]
            graphs = ["--compilation-config", json.dumps(GRAPHS)]
            graphs += ["--kernel-config", json.dumps({"enable_jit_warmup": False})]
        nixl = "NixlPushConnector" if self.pushes else "NixlConnector"
        connector = "HaulwayConnector" if self.contender == "haulway" else nixl
        for half, (role, more) in enumerate([("kv_producer", eager), ("kv_consumer", graphs)]):
            config = {
                "kv_connector": connector,
                "kv_role": role,
                "kv_connector_extra_config": extra,
            }
            log = logs / f"{self.name}-{role}.log"
            with half_of_the_cores(half) if self.case.network else contextlib.nullcontext():
                self.servers.append(services.Server(log, config, flags + more, **environment))
        self.prefill, self.decode = (Client(server.url) for server in self.servers)

    def stop(self) -> None:
        while self.servers:
            self.servers.pop().stop()

    def _signal(self, number: int) -> None:
        for server in self.servers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.process.pid, number)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        """Between its turns a pair is frozen, since NIXL's threads spin while they are idle. A
        failure ends this pair alone, and shows the ends of its logs."""
        self._signal(signal.SIGCONT)
        try:
            yield
        except (CannotRun, OSError, RuntimeError) as error:
            self.faults.append(str(error).partition("\n")[0].rstrip(":"))
            for server in self.servers:
                log = server.log.read_text(errors="replace")
                causes = "".join(re.findall(r".EngineCore.* ERROR .*\n", log))  # more follows them
                print(f"---- {server.log.name}\n{causes[-2000:]}...\n{log[-1500:]}")
            self.stop()
        self._signal(signal.SIGSTOP)

    def warm_up(self) -> None:
        """Asks one server alone for each prompt's likeliest tokens, and takes an uncounted turn."""
        for server in self.servers:
            server.wait_until_up()
        # The prompts end alike, so only their caches tell them apart.
        words, length = range(MODEL_FOR_A_CPU["vocab_size"]), self.case.tokens - 1
        self.prompts = [[*random.Random(n).choices(words, k=length), 1] for n in range(PROMPTS)]
        self.likeliest = [self._likeliest(prompt) for prompt in self.prompts]
        if any(a[0] in b for a in self.likeliest for b in self.likeliest if a is not b):
            self.faults.append("the model's tokens do not tell the prompts apart")
        run_turn(self.decode.url, {}, 0, 0)  # compiling its kernels could outlast a lease
        run_turn(self.decode.url, dict(map(self._prefilled, range(IN_FLIGHT))), 0.5, 0)
        self._alone(1)
        self.samples.clear()

    def _likeliest(self, prompt: list[int]) -> list[int]:
        body = {"max_tokens": 1, "logprobs": LIKELIEST, "return_tokens_as_token_ids": True}
        (top,) = self.prefill.complete(prompt, **body)["choices"][0]["logprobs"]["top_logprobs"]
        return [int(token.partition(":")[2]) for token in sorted(top, key=top.get, reverse=True)]

    def _prefilled(self, number: int) -> tuple[str, Record]:
        """A request for the decoder and its name. The salt keeps it out of that prefix cache."""
        name, prompt = uuid.uuid4().hex, self.prompts[number % PROMPTS]
        transfer = self.prefill.prefill(prompt, name)[0] | {"transfer_id": name}
        return name, {"prompt": prompt, "kv_transfer_params": transfer, "cache_salt": name}

    def _call(self, client: Client, method: str, *arguments: Any) -> Any:
        body = {"method": method, "args": [json.dumps(argument) for argument in arguments]}
        return json.loads(services.fetch(f"{client.url}/collective_rpc", body))["results"][0]

    def _alone(self, count: int) -> None:
        """Times transfers on an idle decoder, and compares their bytes with the source."""
        self._call(self.decode, "start_recording", True)
        expected = []
        for name, body in map(self._prefilled, range(count)):
            transfer = body["kv_transfer_params"]
            expected.append(self._call(self.prefill, "digest_of", transfer["remote_block_ids"][0]))
            self.decode.complete(body["prompt"], transfer, name=name, max_tokens=1, cache_salt=name)
        recording = self._call(self.decode, "recording")
        if recording["digests"] != expected:
            self.faults.append("a cache arrived with wrong bytes")
        self.samples["transfer_alone"] += vllm_figures.transfers(recording["calls"])[0]

    def _counters(self) -> Counter[str]:
        initiator = self.prefill if self.pushes else self.decode
        return Counter(
            moved=int(initiator.metric("vllm:nixl_bytes_transferred_sum")),
            moves=int(initiator.metric("vllm:nixl_bytes_transferred_count")),
            failed=int(initiator.failed_transfers()),
            received_tokens=int(self.decode.metric("vllm:external_prefix_cache_hits_total")),
            loopback=loopback_bytes(),
        )

    def take_turn(self, seed: int) -> None:
        """All prompts are prefilled first, so that the decoder has the GPU to itself."""
        with ThreadPoolExecutor(8) as threads:
            count = round(self.case.rate * TURN_SECONDS)
            requests = dict(threads.map(self._prefilled, range(count)))
        self._call(self.decode, "start_recording", False)
        before = self._counters()
        turn = run_turn(self.decode.url, requests, TURN_SECONDS, seed)
        gained = self._counters() - before
        recording = self._call(self.decode, "recording")
        took, held = vllm_figures.transfers(recording["calls"])

        answers = len(turn.first_tokens)
        if len(took) != answers or gained["received_tokens"] < answers * (self.case.tokens - 1):
            self.faults.append("the decoder did not receive the whole cache of each prompt")
        if gained["failed"]:
            self.faults.append("a transfer failed")
        for number, name in enumerate(requests):
            if (token := turn.first_tokens.get(name)) is not None:
                gained["equal_tokens"] += token == self.likeliest[number % PROMPTS][0]
                if token not in self.likeliest[number % PROMPTS]:
                    self.faults.append("a first token is not one that a server alone would choose")

        self.totals += gained
        self.seconds += turn.seconds
        self.samples["transfer"] += took
        self.samples["held"] += held
        self.samples["pieces"] += recording["pieces"]
        for figure in "first_token", "between_tokens", "between_tokens_quiet":
            self.samples[figure] += getattr(turn, figure)
        self._alone(PROMPTS)
        logs = "".join(server.log.read_text(errors="replace") for server in self.servers)
        self.path = vllm_figures.path_in(logs, "write" if self.pushes else "read")

    def result(self) -> Record:
        record: Record = {"case": self.case.name, "contender": self.contender}
        record |= {"setting": self.setting.name, "faults": list(dict.fromkeys(self.faults))}
        if self.totals["moves"]:
            answers, pieces = len(self.samples["first_token"]), self.samples["pieces"]
            size = self.totals["moved"] // self.totals["moves"]
            record |= {
                "path": self.path,
                "bytes": size,
                "loopback_share": self.totals["loopback"] / (answers * size),
                "rate": answers / self.seconds,
                "equal_tokens": self.totals["equal_tokens"],
                "mean_pieces": sum(pieces) / len(pieces) if pieces else None,
            }
            record |= vllm_figures.summary(self.samples)
        return record
