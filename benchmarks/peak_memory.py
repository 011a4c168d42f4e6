"""Peak memory of a defended forward pass over a stock one: ModernBERT-base's shape, 4,096 tokens, float32.

Weights are random, which changes no size. Each pass runs in a new process.
"""

from __future__ import annotations

import multiprocessing
import resource
from collections.abc import Mapping
from contextlib import nullcontext

import torch
from report import DEVICES, device_label, options, ratio, show
from transformers import AutoModel, AutoTokenizer, ModernBertConfig

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab.profiles import BERT_BASE


def peaks(device: str, defended: bool, tokens: int) -> tuple[float, float]:
    """The peak in all, and its rise during the pass."""

    def peak() -> float:
        return (
            torch.cuda.max_memory_allocated()
            if device == "cuda"
            else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        )

    tokenizer = AutoTokenizer.from_pretrained(BERT_BASE)
    model = (
        AutoModel.from_config(ModernBertConfig(reference_compile=False), attn_implementation="sdpa").to(device).eval()
    )
    before = peak()
    with torch.inference_mode(), defend(model, DynamicAttention(), tokenizer=tokenizer) if defended else nullcontext():
        model(torch.randint(1000, 20000, (1, tokens), device=device))
    return peak(), peak() - before


def main() -> None:
    settings = options(__doc__, pairs=2, tokens=4096)
    rows: list[Mapping[str, object]] = []
    for device in DEVICES:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            defended, stock = (
                pool.starmap(peaks, [(device, on, settings.tokens)] * settings.pairs, 1) for on in (True, False)
            )
        for part, name in enumerate(["with the weights", "the pass alone"]):
            growth = ratio([each[part] for each in defended], [each[part] for each in stock])
            rows.append({"device": device_label(device), "peak memory": name, "defended / stock": growth})
    show("peak_memory", rows, settings.save)


if __name__ == "__main__":
    main()
