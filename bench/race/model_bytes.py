#!/usr/bin/env python3
"""Saves a model's bf16 weights, and its KV cache for a text, for `links.py --content`.

It needs PyTorch and Transformers, and writes weights.bin and cache.bin.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FORMATS = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "fp8-e4m3": torch.float8_e4m3fn,
    "fp8-e5m2": torch.float8_e5m2,
}


def save(path: Path, tensors: Iterable[torch.Tensor]) -> None:
    with path.open("wb") as file:
        for tensor in tensors:
            file.write(tensor.detach().contiguous().view(torch.uint8).numpy().tobytes())


def cache_of(model: torch.nn.Module, prompt: torch.Tensor) -> list[torch.Tensor]:
    """Token after token, as vLLM lays out a page."""
    with torch.no_grad():
        layers = model(prompt).past_key_values.layers
    return [half.transpose(1, 2) for layer in layers for half in (layer.keys, layer.values)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name, or its folder")
    add("--text", type=Path, default=Path(__file__).parents[2] / "docs" / "guarantees.md")
    add("--tokens", type=int, default=1024, help="how much of the text is the prompt (1024)")
    add("--formats", action="store_true", help=f"also save the cache as {', '.join(FORMATS)}")
    flags = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.bfloat16)
    tokens = AutoTokenizer.from_pretrained(flags.model)(flags.text.read_text(), return_tensors="pt")
    prompt = tokens.input_ids[:, : flags.tokens]
    flags.folder.mkdir(parents=True, exist_ok=True)
    save(flags.folder / "weights.bin", model.parameters())
    save(flags.folder / "cache.bin", cache_of(model.base_model, prompt))
    if flags.formats:
        # Cast from bf16, the wider formats would end in zeros.
        cache = cache_of(model.base_model.float(), prompt)
        for name, dtype in FORMATS.items():
            save(flags.folder / f"cache-{name}.bin", (half.to(dtype) for half in cache))


if __name__ == "__main__":
    main()
