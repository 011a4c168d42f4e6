"""Peak tensor memory of a defended forward pass over a stock one: ModernBERT-base's shape, 4,096 tokens, float32.

Weights are random, which changes no size. Bytes are counted, not sampled, so one pass of each is exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from report import device_label, options, show
from transformers import AutoModel, AutoTokenizer, ModernBertConfig

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab.studies.profiles import BERT_BASE

MIB = 2**20


@torch.inference_mode()
def peak_of_pass(model: Any, tokens: int) -> int:
    ids = torch.randint(1000, 20000, (1, tokens), device=model.device)
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        model(ids)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        model(ids)
    assert profile.kineto_results is not None
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def main() -> None:
    settings = options(__doc__, tokens=4096)
    tokenizer = AutoTokenizer.from_pretrained(BERT_BASE)
    model = AutoModel.from_config(ModernBertConfig(reference_compile=False), attn_implementation="sdpa").eval()
    weights = sum(weight.nbytes for weight in model.parameters())
    rows: list[Mapping[str, object]] = []
    for device in settings.devices:
        stock = peak_of_pass(model.to(device), settings.tokens)
        with defend(model, DynamicAttention(), tokenizer=tokenizer):
            defended = peak_of_pass(model, settings.tokens)
        for name, base in [("the pass alone", 0), ("with the weights", weights)]:
            sizes = {"stock": f"{(base + stock) / MIB:.0f} MiB", "defended": f"{(base + defended) / MIB:.0f} MiB"}
            growth = f"{(base + defended) / (base + stock):.2f}×"
            rows.append({"device": device_label(device), "peak": name, **sizes, "defended / stock": growth})
    show("peak_memory", rows, settings.save)


if __name__ == "__main__":
    main()
