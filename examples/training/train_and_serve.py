#!/usr/bin/env python3
"""Trains a small model with FSDP2 on two ranks, and twice updates a running vLLM server from them.

After each update the server's tokens must equal the trainer's. The Python must have vLLM and
Haulway. The server takes the first GPU, or the CPU if vLLM was built for that. Any flag that is not
listed here goes to the server.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "disaggregated"))
from services import LOOPBACK, ON_A_CPU, Server, fetch, vllm_is_for_cpus  # noqa: E402


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--ranks", type=int, default=2, help="of the trainer; default: %(default)s")
    add("--train-on", choices=["cpu", "cuda"], default="cpu", help="cuda takes a GPU for each rank")
    add(
        "--second-server",
        action="store_true",
        help="at the end, start one from the first's weights",
    )
    add("--logs", type=Path, metavar="FOLDER", help="keep the servers' logs there")
    return parser.parse_known_args()


class Progress:
    """Shows what a server logs about its weights: a bar for each version, and then its bytes."""

    def __init__(self, server: Server) -> None:
        self._server, self._shown = server, 0

    def show(self) -> None:
        log = self._server.log.read_text(errors="replace")
        lines = re.findall(r"(Receiving weights.*|Haulway receive.*)\n", log)
        for line in lines[self._shown :]:
            is_redrawn = sys.stdout.isatty() and line.startswith("Receiving") and "100%" not in line
            print(
                f"  {self._server.log.stem}: {line}", end="\r" if is_redrawn else "\n", flush=True
            )
        self._shown = len(lines)


def train(
    options: argparse.Namespace, server: Server, dtype: str, cleanup: contextlib.ExitStack
) -> None:
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    command = [sys.executable, str(HERE / "train.py"), options.model, server.url, "--dtype", dtype]
    command += ["--device", options.train_on, "--rendezvous", f"file://{folder}/ranks"]
    quiet = {"VLLM_LOGGING_LEVEL": "ERROR", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    environment = {"OMP_NUM_THREADS": "1", **quiet, **os.environ, **LOOPBACK}
    environment |= {"NCCL_SOCKET_IFNAME": "lo", "no_proxy": "127.0.0.1"}
    ranks, progress = [], Progress(server)
    for rank in map(str, range(options.ranks)):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": str(options.ranks)}
        ranks.append(subprocess.Popen(command, env=environment | place))
        cleanup.callback(ranks[-1].wait)
        cleanup.callback(ranks[-1].kill)
    while (statuses := {rank.poll() for rank in ranks}) != {0}:
        progress.show()
        if statuses - {0, None} or server.process.poll() is not None:
            sys.exit(f"that failed, and the server's log ends:\n{server.log.read_text()[-8000:]}")
        time.sleep(0.05)
    progress.show()


def compare(first: Server, second: Server) -> None:
    try:
        second.wait_until_up()
    except RuntimeError as error:
        sys.exit(str(error))
    Progress(second).show()
    body = {"prompt": "The capital of France is", "max_tokens": 5, "temperature": 0}
    expected, answer = (
        json.loads(fetch(f"{server.url}/v1/completions", body))["choices"][0]["text"]
        for server in (first, second)
    )
    if answer != expected:
        sys.exit(f"the second server says {answer!r}, and the first {expected!r}")
    print(f"the second server says {answer!r} too")


def main() -> None:
    options, more = parse()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # which stops the others
    on_cpu = vllm_is_for_cpus()
    dtype = "float32" if on_cpu else "bfloat16"
    flags = [
        "--model",
        options.model,
        "--dtype",
        dtype,
        "--max-model-len",
        "256",
        "--enforce-eager",
    ]
    if not on_cpu:
        flags += ["--gpu-memory-utilization", "0.2", "--kv-cache-memory-bytes", str(1 << 30)]
    flags += ["--weight-transfer-config", '{"backend": "haulway"}', *more]
    environment = {"VLLM_SERVER_DEV_MODE": "1", "PYTHONUNBUFFERED": "1", "no_proxy": "127.0.0.1"}
    environment |= ON_A_CPU if on_cpu else {}

    with contextlib.ExitStack() as cleanup:
        logs = options.logs or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        logs.mkdir(parents=True, exist_ok=True)
        print(
            f"starting a server and {options.ranks} trainer ranks; logs are in {logs}", flush=True
        )
        server = Server(logs / "server.log", {}, flags, **environment)
        cleanup.callback(server.stop)
        train(options, server, dtype, cleanup)
        if options.second_server:
            source = json.dumps({"source": server.url})
            flags += ["--load-format", "haulway", "--model-loader-extra-config", source]
            second = Server(logs / "second.log", {}, flags, **environment)
            cleanup.callback(second.stop)
            compare(server, second)


if __name__ == "__main__":
    main()
