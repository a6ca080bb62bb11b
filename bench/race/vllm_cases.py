"""What vllm_race.py runs: the model, the loads, and each contender's settings."""

from dataclasses import dataclass, replace

from settings import Setting, losers, ucx_on_one_gpu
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


CASES = {
    case.name: case
    for case in (
        Case("vllm-host", "vLLM, two servers on one host", 4096, 16, 4),
        Case("vllm-tcp", "vLLM, two servers over loopback TCP", 1024, 8, 2),
    )
}


def with_vllm(setting: Setting, block_size: int, mode: str) -> Setting:
    """A setting's options are vLLM's block size, and its kv_connector_extra_config."""
    name = f"{mode}, blocks of {block_size}, {setting.name}".removesuffix(", default")
    options = setting.options | {"block_size": block_size, "transfer_mode": mode}
    return replace(setting, name=name, options=options)


def on_one_host(contender: str) -> list[Setting]:
    setting = Setting("default")
    if contender == "nixl-ucx":
        setting = next(replace(s, options={}) for s in ucx_on_one_gpu() if s.name == "ipc-sgl")
    return [
        with_vllm(setting, 64, "pull"),
        *losers(with_vllm(setting, 64, "push"), with_vllm(setting, 256, "pull")),
    ]


def over_tcp(contender: str) -> list[Setting]:
    if contender == "haulway":
        setting = Setting("default", {"HAULWAY_ENGINE": "tcp", "HAULWAY_NOTIFY": "tcp"})
    else:
        segments = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
        parameters = {"ucx_error_handling_mode": "none", "split_batch_size": 32}
        options = {"num_threads": 4, "ucx_backend_params": parameters}
        setting = Setting("4-threads", {"UCX_TLS": "tcp,cuda_copy"} | segments, options)
    return [with_vllm(setting, 64, "pull"), *losers(with_vllm(setting, 64, "push"))]


def settings(contender: str, case: Case) -> list[Setting]:
    return over_tcp(contender) if case.name == "vllm-tcp" else on_one_host(contender)
