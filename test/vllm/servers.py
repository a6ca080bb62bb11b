"""The requests that a prefill/decode proxy makes of vLLM, and the example's way to start it."""

import importlib.metadata
import json
import os
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/disaggregated"
sys.path.append(str(EXAMPLE))
import services  # noqa: E402


def until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)
    return result


def register_plugin(folder):
    """A build folder on PYTHONPATH lacks the entry point that pip installs."""
    if not importlib.metadata.entry_points(group="vllm.general_plugins", name="haulway"):
        (info := folder / "haulway-0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: haulway\nVersion: 0\n")
        (info / "entry_points.txt").write_text(
            "[vllm.general_plugins]\nhaulway = haulway.vllm:register\n"
        )
        os.environ["PYTHONPATH"] = f"{folder}:{os.environ.get('PYTHONPATH', '')}"


class Client:
    """Of a server or of the proxy. Keywords go into the request's body."""

    def __init__(self, url):
        self.url = url

    def complete(self, prompt, transfer=None, timeout=120, name=None, **body):
        body = {"prompt": prompt, "max_tokens": 12, "temperature": 0} | body
        body |= {"return_token_ids": True, "ignore_eos": True, "kv_transfer_params": transfer}
        headers = {"X-Request-Id": name} if name else {}
        return json.loads(services.fetch(f"{self.url}/v1/completions", body, timeout, **headers))

    def tokens(self, prompt, transfer=None, **keywords):
        return self.complete(prompt, transfer, **keywords)["choices"][0]["token_ids"]

    def samples(self, prompt, count, transfer=None):
        """vLLM refuses several greedy samples, but top_k=1 gives the same."""
        answer = self.complete(prompt, transfer, n=count, temperature=1, top_k=1)
        return [choice["token_ids"] for choice in answer["choices"]]

    def prefill(self, prompt, name=None, **body):
        """What the decoder needs to get the prompt's cache, and the prompt's tokens."""
        transfer = {"do_remote_decode": True, "do_remote_prefill": False, "transfer_id": name}
        answer = self.complete(prompt, transfer, name=name, max_tokens=1, **body)
        return answer["kv_transfer_params"], answer["usage"]["prompt_tokens"]

    def metric(self, name):
        return services.metric(self.url, name)

    def failed_transfers(self):
        return self.metric("vllm:nixl_num_failed_transfers_total")

    def holds_no_blocks(self):
        return self.metric("vllm:kv_cache_usage_perc") == 0
