"""Real SGLang servers on the CPU: one prefill server, and decode servers of one and of two ranks.

Run it under test/support/offline, with without_kernels on PYTHONPATH.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers

HOST, BOOTSTRAP_PORT = "127.0.0.1", 8998
START_SECONDS, ANSWER_SECONDS = 420, 120
LAYERS, KV_HEADS, HEAD_SIZE, VOCABULARY, NEW_TOKENS = 2, 2, 64, 512, 8
TOKEN_BYTES = LAYERS * 2 * KV_HEADS * HEAD_SIZE * 4
FLAGS = f"""
    --device cpu --dtype float32 --skip-tokenizer-init --skip-server-warmup
    --attention-backend torch_native --sampling-backend pytorch --grammar-backend none
    --disable-overlap-schedule --disable-radix-cache --max-total-tokens 2048 --page-size 4
    --disaggregation-decode-retraction-backup cpu_tensor
    --disaggregation-bootstrap-port {BOOTSTRAP_PORT}""".split()
ENVIRONMENT = {
    "SGLANG_USE_HAULWAY": "1",
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": HOST,
    "SGLANG_NCCL_SO_PATH": "/nonexistent",
    "SGLANG_CPU_OMP_THREADS_BIND": "|".join([str(min(os.sched_getaffinity(0)))] * 2),
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}
# Without a proxy, whatever the environment says.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_model():
    """Its weights are large enough that each token depends on the cache."""
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=4 * HEAD_SIZE,
        intermediate_size=256,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=512,
        initializer_range=0.1,
    )
    return transformers.LlamaForCausalLM(config).eval()


class Server:
    def __init__(self, folder, port, arguments, variables):
        self.url = f"http://{HOST}:{port}"
        self.log, self.metrics = folder / f"{port}.log", folder / str(port)
        self.metrics.mkdir()
        command = [sys.executable, "-m", *arguments, "--host", HOST, "--port", str(port)]
        variables = ENVIRONMENT | {"HAULWAY_METRICS_DIR": str(self.metrics)} | variables
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | variables, stdout=log, stderr=log
            )

    def ask(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers)
        with opener.open(request, timeout=ANSWER_SECONDS) as answer:
            return json.load(answer)

    def wait_until_up(self, path="/model_info"):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self.ask(path)
            time.sleep(0.5)
        raise RuntimeError(f"the server did not start:\n{self.log.read_text()[-6000:]}")

    def bytes_moved(self):
        """By this server's Haulway agents, as of their last files of metrics."""
        text = "".join(file.read_text() for file in self.metrics.glob("*.prom"))
        return sum(map(int, re.findall(r"^haulway_engine_bytes_total\S* (\d+)$", text, re.M)))


class Sglang(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not os.environ.get("HAUL_TEST_OFFLINE"):
            raise RuntimeError("SGLang dials a public address: run this under test/support/offline")
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder, cls.model, cls.rooms = Path(folder.name), make_model(), iter(range(1, 1000))
        cls.model.save_pretrained(cls.folder / "model")
        # First and alone, so that the others find Python's files compiled.
        cls.refused = cls.start(30300, "--disaggregation-mode prefill", SGLANG_PLUGINS="another")
        cls.refused.process.wait(START_SECONDS)
        role = "--disaggregation-transfer-backend nixl --disaggregation-mode"
        cls.prefill = cls.start(30000, f"{role} prefill")
        cls.equal = cls.start(30100, f"{role} decode")
        cls.unequal = cls.start(30200, f"{role} decode --tp-size 2", HAULWAY_NOTIFY="tcp")
        for server in cls.prefill, cls.equal, cls.unequal:
            server.wait_until_up()

    @classmethod
    def start(cls, port, flags, **variables):
        model = "--model-path", cls.folder / "model"
        return cls.run_module(
            port, ["sglang.launch_server", *model, *FLAGS, *flags.split()], variables
        )

    @classmethod
    def run_module(cls, port, arguments, variables):
        server = Server(cls.folder, port, arguments, variables)
        cls.addClassCleanup(server.process.wait)
        cls.addClassCleanup(server.process.kill)  # its workers end with the namespace
        return server

    def expected(self, prompt):
        tokens = list(prompt)
        with torch.no_grad():
            for _ in range(NEW_TOKENS):
                tokens.append(int(self.model(torch.tensor([tokens])).logits[0, -1].argmax()))
        return tokens[len(prompt) :]

    def check(self, generate):
        prompts = [torch.randint(3, VOCABULARY, (size,)).tolist() for size in (5, 64, 131, 300)]
        sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
        bodies = [{"input_ids": prompt, "sampling_params": sampling} for prompt in prompts]
        goal = self.prefill.bytes_moved() + TOKEN_BYTES * sum(map(len, prompts))
        with ThreadPoolExecutor(len(bodies)) as threads:
            for prompt, answer in zip(prompts, threads.map(generate, bodies), strict=True):
                self.assertEqual(answer["output_ids"], self.expected(prompt))
        deadline = time.monotonic() + 10
        while self.prefill.bytes_moved() < goal and time.monotonic() < deadline:
            time.sleep(0.1)
        self.assertGreaterEqual(self.prefill.bytes_moved(), goal)

    def test_equal_tensor_parallelism_through_the_router(self):
        flags = f"""sglang_router.launch_router --pd-disaggregation --prometheus-host {HOST}
            --prefill {self.prefill.url} {BOOTSTRAP_PORT} --decode {self.equal.url}"""
        router = self.run_module(8000, flags.split(), {})
        router.wait_until_up("/readiness")
        self.check(lambda body: router.ask("/generate", body))

    def test_unequal_tensor_parallelism_over_tcp(self):
        def generate(body):
            """As the router does, it sends the request to both servers."""
            body |= {"bootstrap_host": HOST, "bootstrap_port": BOOTSTRAP_PORT}
            body |= {"bootstrap_room": next(self.rooms)}
            with ThreadPoolExecutor() as threads:
                servers = self.prefill, self.unequal
                return list(threads.map(lambda server: server.ask("/generate", body), servers))[1]

        self.check(generate)

    def test_each_worker_logs_that_it_uses_haulway(self):
        for server, workers in (self.prefill, 1), (self.equal, 1), (self.unequal, 2):
            self.assertEqual(server.log.read_text().count("moves this worker's KV cache"), workers)

    def test_the_default_backend_does_not_start(self):
        self.assertNotEqual(self.refused.process.returncode, 0)
        self.assertIn("the transfer backend is mooncake", self.refused.log.read_text())
