#!/usr/bin/env python3
"""A prefill and a decode server of vLLM on this machine, with Haulway between them, behind a proxy.

It answers one prompt, shows what Haulway carried, and stops. The Python must have vLLM and Haulway.
Both servers share the first GPU, or run on the CPU if vLLM was built for that. Any flag that is not
listed here goes to both.
"""

import argparse
import contextlib
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

from services import ON_A_CPU, Proxy, Server, fetch, metric, vllm_is_for_cpus


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--prompt", default="The capital of France is")
    add("--push", action="store_true", help="the prefill server writes, and the decoder waits")
    add("--kv-transfer-config", type=json.loads, default={}, metavar="JSON", help="more settings")
    add("--logs", type=Path, metavar="FOLDER", help="keep the logs there")
    add("--stay", type=float, default=0, metavar="SECONDS", help="go on serving for so long")
    return parser.parse_known_args()


def start(
    options: argparse.Namespace, flags: list[str], logs: Path, cleanup: contextlib.ExitStack
) -> tuple[Server, Server, Proxy]:
    on_cpu = vllm_is_for_cpus()
    # With a size for its cache, a server does not measure the GPU, and so both can start at once.
    on_gpu = ["--gpu-memory-utilization", "0.4", "--kv-cache-memory-bytes", str(2 << 30)]
    flags = [
        *("--model", options.model, "--max-model-len", "1024", "--enforce-eager"),
        *(["--dtype", "float32"] if on_cpu else on_gpu),
        *flags,
    ]
    transfer = {"kv_connector": "HaulwayConnector"} | options.kv_transfer_config
    if options.push:
        transfer.setdefault("kv_connector_extra_config", {})["transfer_mode"] = "push"
    servers = []
    for name, role in ("prefill", "kv_producer"), ("decode", "kv_consumer"):
        log, environment = logs / f"{name}.log", ON_A_CPU if on_cpu else {}
        servers.append(Server(log, transfer | {"kv_role": role}, flags, **environment))
        cleanup.callback(servers[-1].stop)
    prefill, decode = servers
    proxy = Proxy(logs / "proxy.log", prefill, decode)
    cleanup.callback(proxy.stop)
    for service in prefill, decode, proxy:
        service.wait_until_up()
        print(f"{service.log.stem}: {service.url}, process {service.process.pid}", flush=True)
    return prefill, decode, proxy


def show_transfer(initiator: Server) -> None:
    """The server that posts the transfers counts them, at its next step."""
    deadline = time.monotonic() + 30
    while not (moved := metric(initiator.url, "vllm:nixl_bytes_transferred_sum")):
        if time.monotonic() > deadline:
            sys.exit(f"no KV cache was moved:\n{initiator.log.read_text()[-8000:]}")
        time.sleep(0.1)
    for line in fetch(f"{initiator.url}/metrics").decode().splitlines():
        if line.startswith("haulway_engine_bytes_total"):
            print(line)
    print(f"moved {moved:.0f} bytes of KV cache", flush=True)


def main() -> None:
    options, flags = parse()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # which stops the servers
    with contextlib.ExitStack() as cleanup:
        logs = options.logs or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        logs.mkdir(parents=True, exist_ok=True)
        print(f"starting two servers, with their logs in {logs}", flush=True)
        try:
            prefill, decode, proxy = start(options, flags, logs, cleanup)
        except RuntimeError as error:
            sys.exit(str(error))
        body = {"prompt": options.prompt, "max_tokens": 12, "temperature": 0}
        answer = json.loads(fetch(f"{proxy.url}/v1/completions", body))
        print(f"answer: {options.prompt + answer['choices'][0]['text']!r}")
        show_transfer(prefill if options.push else decode)
        time.sleep(options.stay)


if __name__ == "__main__":
    main()
