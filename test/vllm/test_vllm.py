"""Two real vLLM servers, as the example starts them. The Python must have vLLM, NIXL and Haulway.

The model is downloaded on first use.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import EXAMPLE, Client, services, until

# 30 layers of a key and a value, each 3 heads of 64 floats.
BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 4
LEASE_SECONDS = 12
PROMPTS = [
    "The capital of France is",
    "Count on: " + " ".join(str(number) for number in range(60)),
    "A haulway is a road on which ore is carried out of a mine. " * 12 + "In short,",
]


class Server(Client):
    def __init__(self, folder, name, output):
        url, process = re.search(rf"^{name}: (\S+), process (\d+)$", output, re.M).groups()
        super().__init__(url)
        self.log, self.process = folder / f"{name}.log", int(process)

    def signal(self, number):
        os.killpg(self.process, number)


class Disaggregated:
    """The tests share their servers, and run in the order of their names."""

    @classmethod
    def setUpClass(cls):
        temporary = tempfile.TemporaryDirectory()
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = Path(temporary.name)
        command = [sys.executable, EXAMPLE / "run.py", "--stay", "900", "--logs", cls.folder]
        command += ["--kv-transfer-config", json.dumps(cls.config), "--no-enable-prefix-caching"]
        environment = os.environ | {"UCX_MODULES": "^ib", "HAULWAY_LOG_LEVEL": "info"}
        environment["HAULWAY_METRICS_DIR"] = str(cls.folder)
        example = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        cls.addClassCleanup(example.communicate)
        cls.addClassCleanup(example.terminate)
        cls.output = ""
        while "bytes of KV cache" not in cls.output:
            if not (line := example.stdout.readline()):
                raise RuntimeError(f"the example failed:\n{cls.output}")
            cls.output += line
        for name in "prefill", "decode", "proxy":
            setattr(cls, name, Server(cls.folder, name, cls.output))
        cls.expected = {prompt: cls.decode.tokens(prompt) for prompt in PROMPTS}

    def assert_transferred(self, prompt):
        before = self.bytes_moved()
        transfer, tokens = self.prefill.prefill(prompt)
        self.assertEqual(self.decode.tokens(prompt, transfer), self.expected[prompt])
        size = tokens * BYTES_PER_TOKEN
        until(lambda: self.bytes_moved() - before >= size, "Haulway had moved the prompt's cache")

    def test_0_the_example_answers(self):
        self.assertIn("answer: 'The capital of France is Paris", self.output)
        until(self.bytes_moved, "Haulway had counted the example's transfer")
        self.assertEqual(self.bytes_moved(), 128 * BYTES_PER_TOKEN)  # one page, and no more

    def test_1_tokens_equal_one_servers(self):
        for prompt in PROMPTS:
            self.assert_transferred(prompt)
        log = self.decode.log.read_text()
        self.assertRegex(log, "haulway: info: .*local/")
        self.assertEqual("moves this worker's KV cache" in log, "backends" not in str(self.config))

    def test_2_requests_side_by_side(self):
        with ThreadPoolExecutor(6) as threads:
            answers = list(threads.map(self.proxy.tokens, PROMPTS * 2))
        self.assertEqual(answers, [self.expected[prompt] for prompt in PROMPTS * 2])

    def test_3_aborts_while_the_cache_is_on_its_way(self):
        transfers = [self.prefill.prefill(prompt)[0] for prompt in PROMPTS]
        self.prefill.signal(signal.SIGSTOP)
        try:
            for prompt, transfer in zip(PROMPTS, transfers, strict=True):
                with self.assertRaises(TimeoutError):  # which closes the connection, and so aborts
                    self.decode.complete(prompt, transfer, max_tokens=500, timeout=0.5)
            self.assertEqual(self.decode.tokens(PROMPTS[0]), self.expected[PROMPTS[0]])
        finally:
            self.prefill.signal(signal.SIGCONT)
        self.assert_transferred(PROMPTS[2])

    def test_4_a_killed_prefill_server(self):
        transfer, _ = self.prefill.prefill(PROMPTS[2])
        self.prefill.signal(signal.SIGKILL)
        try:
            self.assertEqual(self.decode.tokens(PROMPTS[2], transfer), self.expected[PROMPTS[2]])
        except urllib.error.HTTPError as error:
            self.assertEqual(error.code, 500)
        services.fetch(f"{self.decode.url}/health")
        self.assertEqual(self.decode.tokens(PROMPTS[1]), self.expected[PROMPTS[1]])
        with self.assertRaisesRegex(urllib.error.HTTPError, "502"):
            self.proxy.tokens(PROMPTS[0])


class Connector(Disaggregated, unittest.TestCase):
    config = {  # noqa: RUF012
        "kv_connector": "HaulwayConnector",
        "kv_connector_extra_config": {"kv_lease_duration": LEASE_SECONDS},
    }

    def bytes_moved(self):
        return self.decode.metric("haulway_engine_bytes_total")

    def test_2_every_sample_reads_the_cache(self):
        prompt, reads = PROMPTS[1], self.decode.metric("haulway_engine_transfers_total")
        for _ in range(2):
            self.assertEqual(self.proxy.samples(prompt, 4), [self.expected[prompt]] * 4)
        self.assertEqual(self.decode.metric("haulway_engine_transfers_total"), reads + 8)
        self.assertEqual(self.decode.metric("haulway_latency_seconds_count"), reads + 8)
        self.assertEqual(self.decode.failed_transfers(), 0)
        until(self.prefill.holds_no_blocks, "the prefill server had freed the blocks")
        self.assertEqual(self.prefill.metric("vllm:nixl_num_kv_expired_reqs_total"), 0)

    def test_2_a_retry_and_a_batch_of_prompts(self):
        transfer, _ = self.prefill.prefill(PROMPTS[0])
        for _ in range(2):
            self.assertEqual(self.decode.tokens(PROMPTS[0], transfer), self.expected[PROMPTS[0]])
        batch = PROMPTS[1::-1]
        choices = self.decode.complete(batch, self.prefill.prefill(batch[0])[0])["choices"]
        self.assertEqual([c["token_ids"] for c in choices], [self.expected[p] for p in batch])
        self.assertEqual(self.decode.failed_transfers(), 0)

    def test_2_the_proxy_streams_a_chat_and_passes_errors_on(self):
        url = f"{self.proxy.url}/v1/chat/completions"
        body = {"messages": [{"role": "user", "content": "Hello"}], "max_completion_tokens": 3}
        stream = body | {"stream": True, "stream_options": {"include_usage": True}}
        self.assertRegex(services.fetch(url, stream), rb'(?s)"completion_tokens":3.*\[DONE\]')
        for bad, status in ([], "400"), (body | {"model": "another"}, "404"):
            with self.assertRaisesRegex(urllib.error.HTTPError, status):
                services.fetch(url, bad)

    def reuse_blocks_of(self, transfer):
        """Prefills other prompts until one gets a block of that transfer."""
        stale = set(transfer["remote_block_ids"][0])
        time.sleep(LEASE_SECONDS)
        for number in range(400):
            other, _ = self.prefill.prefill(f"Another prompt, number {number}:")
            if stale & set(other["remote_block_ids"][0]):
                return
        self.fail("the blocks were never reused")

    def test_3_the_decoder_stalls_past_the_expiry(self):
        prompt = PROMPTS[0]
        transfer, _ = self.prefill.prefill(prompt)
        with ThreadPoolExecutor(1) as thread:
            self.decode.signal(signal.SIGSTOP)
            try:
                answer = thread.submit(self.decode.tokens, prompt, transfer, timeout=600)
                self.reuse_blocks_of(transfer)
            finally:
                self.decode.signal(signal.SIGCONT)
            try:
                self.assertEqual(answer.result(), self.expected[prompt])
            except urllib.error.HTTPError as error:
                self.assertEqual(error.code, 500)
        self.assertRegex(self.decode.log.read_text(), r"lease \d+ has expired")
        self.assert_transferred(prompt)


class Backend(Disaggregated, unittest.TestCase):
    config = {  # noqa: RUF012
        "kv_connector": "NixlConnector",
        "kv_connector_extra_config": {"backends": ["HAULWAY"]},
    }

    def bytes_moved(self):
        """As of the agents' last files of metrics."""
        text = "".join(file.read_text() for file in self.folder.glob("*.prom"))
        return sum(map(int, re.findall(r"^haulway_engine_bytes_total\S* (\d+)$", text, re.M)))
