#!/usr/bin/env python3
"""Saves a model's bf16 weights, and its KV cache for a text, for `links.py --content`.

It needs PyTorch and Transformers, and writes weights.bin and cache.bin.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def save(path: Path, tensors: Iterable[torch.Tensor]) -> None:
    with path.open("wb") as file:
        for tensor in tensors:
            file.write(tensor.detach().contiguous().view(torch.uint8).numpy().tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name, or its folder")
    add("--text", type=Path, default=Path(__file__).parents[2] / "docs" / "guarantees.md")
    add("--tokens", type=int, default=1024, help="how much of the text is the prompt (1024)")
    flags = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.bfloat16)
    tokens = AutoTokenizer.from_pretrained(flags.model)(flags.text.read_text(), return_tensors="pt")
    with torch.no_grad():
        cache = model.base_model(tokens.input_ids[:, : flags.tokens]).past_key_values
    flags.folder.mkdir(parents=True, exist_ok=True)
    save(flags.folder / "weights.bin", model.parameters())
    # Token after token, as vLLM lays out a page.
    halves = (half.transpose(1, 2) for layer in cache.layers for half in (layer.keys, layer.values))
    save(flags.folder / "cache.bin", halves)


if __name__ == "__main__":
    main()
