"""Real vLLM servers on one GPU: pull and push, on default memory settings and with sleep mode.

The Python must have vLLM for CUDA. It exits with 77 if it has not. The model is made on the spot,
with random weights that make its tokens depend on the cache. Eight servers take a tenth of the GPU
each. HAUL_TEST_LOGS names a folder in which to keep their logs. The names of pairs, such as Pull,
as arguments start only those.
"""

import importlib.util
import os
import random
import re
import signal
import sys
import tempfile
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import Client, register_plugin, services, until

LAYERS, HEADS, VALUES, PAGE, LENGTH = 4, 8, 128, 16, 2000
BYTES_PER_TOKEN = LAYERS * 2 * HEADS * VALUES * 2
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "hidden_size": HEADS * VALUES,
    "intermediate_size": 1024,
    "vocab_size": 1024,
    "max_position_embeddings": 4096,
    "initializer_range": 0.05,
}
FLAGS = """--enforce-eager --skip-tokenizer-init --attention-backend TRITON_ATTN --dtype float16
    --gpu-memory-utilization 0.1 --max-num-seqs 16 --max-num-batched-tokens 4096
    --worker-cls waiting_worker.Worker""".split()  # noqa: SIM905
FIXED_SIZE = ["--kv-cache-memory-bytes", str(1 << 30)]
# Each pair's mode, and the flags of its prefill server and its decoder.
PAIRS = {
    "PullAndSleep": ("pull", ["--enable-sleep-mode"], ["--enable-sleep-mode"]),
    "Pull": ("pull", ["--block-size", str(PAGE)], ["--block-size", str(2 * PAGE)]),
    "Push": ("push", [], []),
    "PushAndSleep": ("push", ["--enable-sleep-mode", *FIXED_SIZE], ["--enable-sleep-mode"]),
}
servers, proxies, shown = {}, {}, {}


def has_had_its_turn(server):
    return "init engine" in server.log.read_text() or server.process.poll() is not None


def setUpModule():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    temporary = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(temporary.cleanup)
    folder = Path(temporary.name)
    logs = Path(os.environ.get("HAUL_TEST_LOGS", folder))
    logs.mkdir(parents=True, exist_ok=True)
    register_plugin(folder)
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(**MODEL)).half().save_pretrained(folder / "model")
    os.environ.update(
        HAULWAY_LOG_LEVEL="info",
        HF_HUB_OFFLINE="1",
        PYTHONPATH=f"{Path(__file__).resolve().parent}:{os.environ.get('PYTHONPATH', '')}",
        PYTHONUNBUFFERED="1",
        VLLM_SERVER_DEV_MODE="1",  # for /sleep and /wake_up
        VLLM_USE_FLASHINFER_SAMPLER="0",
    )
    named = PAIRS.keys() & {argument.partition(".")[0] for argument in sys.argv[1:]}
    for pair in sorted(named or PAIRS):
        mode, *more = PAIRS[pair]
        for role, flags in zip(("kv_producer", "kv_consumer"), more, strict=True):
            transfer = {"kv_connector": "HaulwayConnector", "kv_role": role}
            transfer["kv_connector_extra_config"] = {"transfer_mode": mode}
            flags = ["--model", str(folder / "model"), *FLAGS, *flags]
            log, turn = logs / f"{pair}-{role}.log", str(folder / f"{pair}-{role}")
            servers[pair, role] = services.Server(log, transfer, flags, HAUL_TEST_TURN=turn)
            unittest.addModuleCleanup(servers[pair, role].stop)
        ends = servers[pair, "kv_producer"], servers[pair, "kv_consumer"]
        proxies[pair] = services.Proxy(logs / f"{pair}-proxy.log", *ends)
        unittest.addModuleCleanup(proxies[pair].stop)
    for server in servers.values():
        (folder / server.log.stem).touch()
        until(lambda server=server: has_had_its_turn(server), "it had its cache", 600)
        print(f"{server.log.stem} has had its turn", flush=True)


def new_prompt():
    return random.choices(range(1024), k=LENGTH)


class Pair:
    def run(self, result):
        """A failure is followed by the ends of the pair's logs, but for what was shown before."""
        before = len(result.errors) + len(result.failures)
        super().run(result)
        if len(result.errors) + len(result.failures) > before:
            name = type(self).__name__
            for service in (
                servers[name, "kv_producer"],
                servers[name, "kv_consumer"],
                proxies[name],
            ):
                text = service.log.read_text(errors="replace")
                news, shown[service] = text[shown.get(service, 0) :], len(text)
                print(f"---- {service.log.name}\n{news[-6000:]}", flush=True)

    def setUp(self):
        name = type(self).__name__
        self.servers = servers[name, "kv_producer"], servers[name, "kv_consumer"]
        for service in *self.servers, proxies[name]:
            service.wait_until_up()
        self.prefill, self.decode = (Client(server.url) for server in self.servers)
        self.proxy = Client(proxies[name].url)
        self.initiator = self.decode if PAIRS[name][0] == "pull" else self.prefill

    def logprobs(self, client, prompt, transfer=None, **keywords):
        """Of the twenty likeliest next tokens. They are steadier than a choice among them."""
        body = {"max_tokens": 1, "logprobs": 20, "return_tokens_as_token_ids": True} | keywords
        choices = client.complete(prompt, transfer, **body)["choices"]
        return [choice["logprobs"]["top_logprobs"][0] for choice in choices]

    def assert_right(self, prompt, answers):
        (expected,) = self.logprobs(self.prefill, prompt)
        for answer in answers:
            self.assertGreaterEqual(len(common := expected.keys() & answer.keys()), 17)
            self.assertLess(max(abs(expected[token] - answer[token]) for token in common), 0.05)

    def logged(self, pattern):
        return "\n".join(re.findall(pattern, "".join(s.log.read_text() for s in self.servers)))

    def bytes_moved(self):
        return self.initiator.metric("haulway_engine_bytes_total")

    def assert_transferred(self, **body):
        prompt, before = new_prompt(), self.bytes_moved()
        failed = self.initiator.failed_transfers()
        self.assert_right(prompt, self.logprobs(self.proxy, prompt, **body))
        until(lambda: self.bytes_moved() - before >= LENGTH * BYTES_PER_TOKEN, "it was moved", 10)
        self.assertEqual(self.initiator.failed_transfers(), failed)

    def test_one_prompt_after_another(self):
        for _ in range(3):
            self.assert_transferred()
        print(paths := self.logged("haulway: .* take .*"))
        self.assertIn("take local/cuda-", paths)

    def test_the_answer_depends_on_the_cache(self):
        prompt = new_prompt()
        other = new_prompt()[:-PAGE] + prompt[-PAGE:]
        with self.assertRaises(AssertionError):
            self.assert_right(prompt, self.logprobs(self.proxy, other))

    def test_samples(self):
        for _ in range(3):
            self.assert_transferred(n=8, temperature=1)
        until(self.prefill.holds_no_blocks, "the prefill server had freed its blocks", 10)

    def test_prompts_side_by_side(self):
        prompts = [new_prompt() for _ in range(12)]
        with ThreadPoolExecutor(len(prompts)) as threads:
            answers = list(threads.map(lambda p: self.logprobs(self.proxy, p), prompts))
        for prompt, answer in zip(prompts, answers, strict=True):
            self.assert_right(prompt, answer)


class Sleeping(Pair):
    def sleep_and_wake(self, client):
        import torch

        free = torch.cuda.mem_get_info()[0]
        services.fetch(f"{client.url}/sleep?level=1", {})
        until(lambda: torch.cuda.mem_get_info()[0] - free > 0.9 * 2**30, "the cache was free", 10)
        services.fetch(f"{client.url}/wake_up", {})

    def test_transfers_go_on_after_sleep(self):
        self.assert_transferred()
        for client in self.prefill, self.decode, self.prefill:
            until(self.prefill.holds_no_blocks, "the prefill server had freed its blocks", 10)
            self.sleep_and_wake(client)
            self.assert_transferred()


class Pull(Pair, unittest.TestCase):
    def test_the_extensible_cache_is_on_and_mapped(self):
        self.assert_transferred()
        self.assertEqual(len(self.logged("Extended KV cache to .*").splitlines()), 2)
        self.assertIn("take local/cuda-ipc", self.logged("haulway: .*"))


class Push(Pair, unittest.TestCase):
    def test_the_decoder_asks_first(self):
        name, prompt = uuid.uuid4().hex, new_prompt()
        address, _ = self.prefill.prefill(new_prompt(), name)
        self.decode.tokens(new_prompt(), address | {"transfer_id": name}, name=name)
        name = uuid.uuid4().hex
        transfer = address | {"transfer_id": name, "remote_request_id": name}
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(self.logprobs, self.decode, prompt, transfer, name=name)
            until(lambda: not self.decode.holds_no_blocks(), "the decoder had offered its blocks")
            self.prefill.prefill(prompt, name)
            self.assert_right(prompt, answer.result())


class PullAndSleep(Sleeping, unittest.TestCase):
    pass


class PushAndSleep(Sleeping, unittest.TestCase):
    pass


if __name__ == "__main__":
    if not importlib.util.find_spec("vllm"):
        print(f"skipped: {sys.executable} has no vLLM")
        sys.exit(77)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        unittest.main(verbosity=2)
    finally:
        unittest.doModuleCleanups()  # which stops the servers, also after an interrupt
