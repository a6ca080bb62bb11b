"""What vllm_race.py runs: the model, the loads, and each contender's settings."""

from dataclasses import dataclass, replace

from settings import CUDA_IPC, CUDA_IPC_LISTS, Setting, losers
from work import Record

CONTENDERS = {"haulway": "Haulway", "nixl-ucx": "NIXL + UCX"}

# Mistral-7B's shape. Its cache is that of Llama-3-8B too: 128 KiB for each token.
MODEL: Record = {
    "architectures": ["MistralForCausalLM"],
    "model_type": "mistral",
    "sliding_window": None,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}
MODEL_FOR_A_CPU = MODEL | {
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "hidden_size": 256,
    "intermediate_size": 384,
    "vocab_size": 1024,
}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    tokens: int  # of each prompt
    rate: float  # the prompts that come in a second, on average
    cache_gib: int  # of each server
    network: bool


CASES = {
    case.name: case
    for case in (
        Case("vllm-host", "vLLM, two servers on one host", 4096, 16, 4, False),
        Case("vllm-tcp", "vLLM, two servers over loopback TCP", 1024, 10, 2, True),
    )
}


def with_vllm(setting: Setting, block_size: int, mode: str) -> Setting:
    """A setting's options are vLLM's block size, and its kv_connector_extra_config."""
    name = f"{mode}, blocks of {block_size}, {setting.name}".removesuffix(", default")
    options = setting.options | {"block_size": block_size, "transfer_mode": mode}
    return replace(setting, name=name, options=options)


def ucx(name: str, environment: dict[str, str], threads: int) -> Setting:
    """vLLM's default leaves a batch of under 1,024 descriptors to one thread. Without error
    handling UCX no longer notices a dead peer, which Haulway always does."""
    parameters = {"split_batch_size": 32, "ucx_error_handling_mode": "none"}
    return Setting(name, environment, {"num_threads": threads, "ucx_backend_params": parameters})


def on_one_host(contender: str) -> list[Setting]:
    """Blocks of 64 tokens are vLLM's default. Longer ones are fewer, which suits NIXL."""
    if contender == "haulway":
        default = Setting("default")
        pulls = [with_vllm(default, size, "pull") for size in (64, 256)]
        return [*pulls, *losers(with_vllm(default, 64, "push"))]
    return [
        *(with_vllm(ucx("4-threads", CUDA_IPC, 4), size, "pull") for size in (64, 256)),
        with_vllm(Setting("sgl", CUDA_IPC_LISTS), 64, "push"),
        *losers(with_vllm(Setting("default", CUDA_IPC), 64, "pull")),
    ]


def over_tcp(contender: str) -> list[Setting]:
    if contender == "haulway":
        default = Setting("default", {"HAULWAY_ENGINE": "tcp", "HAULWAY_NOTIFY": "tcp"})
        return [with_vllm(default, 64, "pull"), *losers(with_vllm(default, 64, "push"))]
    segments = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
    tuned = ucx("4-threads", {"UCX_TLS": "tcp,cuda_copy"} | segments, 4)
    return [with_vllm(tuned, 64, "push"), *losers(with_vllm(tuned, 64, "pull"))]


def settings(contender: str, case: Case) -> list[Setting]:
    return over_tcp(contender) if case.network else on_one_host(contender)
