"""One rank of a trainer that teaches a model two answers, and updates a vLLM server after each.

train_and_serve.py starts it. By hand: torchrun --nproc-per-node 2 train.py MODEL http://HOST:8000
"""

import argparse
import contextlib
import os
import sys
import time
from typing import Any

import requests
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm.distributed.weight_transfer import (
    HTTPVLLMWeightSyncClient,
    ModuleSource,
    WeightTransferTrainerFactory,
)

from haulway.vllm.trainer import HaulwayTrainerInitInfo

PROMPT = "The capital of France is"
LESSONS = " a small mining town", " the end of the road"
TRAINED_LAYERS = 2  # the last ones, so that a CPU is done in seconds
MOST_STEPS = 200
START_SECONDS = 900


def sharded_model(name: str, device: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.requires_grad_(False)
    model.model.layers[-TRAINED_LAYERS:].requires_grad_(True)
    mesh = init_device_mesh(device, (torch.distributed.get_world_size(),))
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    return model


def teach(model: Any, optimizer: Any, prompt: list[int], lesson: list[int]) -> list[int]:
    """Trains until the model is sure of the lesson, and gives the tokens that it then predicts."""
    tokens = torch.tensor([prompt + lesson], device=model.device)
    for _ in range(MOST_STEPS):
        logits = model(tokens[:, :-1], use_cache=False, logits_to_keep=len(lesson)).logits[0]
        losses = torch.nn.functional.cross_entropy(
            logits, tokens[0, len(prompt) :], reduction="none"
        )
        losses.mean().backward()
        if losses.max() < 0.4:
            optimizer.zero_grad()
            return list(logits.argmax(-1).tolist())
        optimizer.step()
        optimizer.zero_grad()
    sys.exit(f"the model has not learnt its lesson in {MOST_STEPS} steps")


def post(url: str, body: Any = None) -> Any:
    response = requests.post(url, json=body, timeout=120)
    response.raise_for_status()
    return response.json()


def wait_until_up(url: str) -> None:
    for _ in range(START_SECONDS * 5):
        with contextlib.suppress(requests.ConnectionError):
            if requests.get(f"{url}/health", timeout=START_SECONDS).ok:
                return
        time.sleep(0.2)
    sys.exit(f"no server answers at {url}")


def ask(url: str, prompt: list[int], count: int) -> list[int]:
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "return_token_ids": True}
    return list(post(f"{url}/v1/completions", body)["choices"][0]["token_ids"])


def train(options: argparse.Namespace, rank: int, cleanup: contextlib.ExitStack) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt, url = tokenizer.encode(PROMPT), options.url
    model = sharded_model(options.model, options.device)
    optimizer = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], lr=options.rate
    )

    wait_until_up(url)
    engine = WeightTransferTrainerFactory.trainer_init(
        HaulwayTrainerInitInfo(rank=rank, dtype=options.dtype),
        client=HTTPVLLMWeightSyncClient(url),
        source=ModuleSource(model),
    )
    cleanup.callback(engine.shutdown)
    if rank == 0:
        print(f"before: {PROMPT + tokenizer.decode(ask(url, prompt, 4))!r}", flush=True)

    for version, lesson in enumerate(LESSONS, 1):
        expected = teach(
            model, optimizer, prompt, tokenizer.encode(lesson, add_special_tokens=False)
        )
        if rank == 0:
            post(f"{url}/pause")  # which also drops the KV cache of the old weights
        engine.send_weights()
        if rank == 0:
            post(f"{url}/resume")
            answer = ask(url, prompt, len(expected))
            if answer != expected:
                sys.exit(f"the server's tokens are {answer}, and the trainer's {expected}")
            text = PROMPT + tokenizer.decode(answer)
            print(f"version {version}: {text!r}, the same tokens as the trainer's", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("url")
    parser.add_argument("--dtype", default="bfloat16", help="the server's; default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rate", type=float, default=2e-3, help="of learning")
    parser.add_argument("--rendezvous", default="env://", help="as init_process_group() takes it")
    options = parser.parse_args()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if options.device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, options.rendezvous, rank=rank, world_size=ranks)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(torch.distributed.destroy_process_group)
        train(options, rank, cleanup)


if __name__ == "__main__":
    main()
