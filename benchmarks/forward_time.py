"""The time of a defended forward pass over a stock one, on BERT-base with fused (SDPA) attention."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from report import RESULTS, device_label, geometric_mean, options, ratio, seconds, show
from transformers import AutoModel, AutoTokenizer

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab.analysis import scorecard
from dynattn_lite.lab.studies.profiles import BERT_BASE
from dynattn_lite.lab.support import hardware

AIM = 1.05


@torch.inference_mode()
def compare(model: Any, tokenizer: Any, texts: int, tokens: int, pairs: int) -> tuple[list[float], list[float]]:
    ids = torch.randint(1000, 20000, (texts, tokens), device=model.device)
    times: dict[bool, list[float]] = {True: [], False: []}
    for pair in range(pairs + 1):
        for defended in (pair % 2 == 0, pair % 2 == 1):  # taking turns to go first cancels drift
            handle = defend(model, DynamicAttention(), tokenizer=tokenizer) if defended else None
            times[defended].append(seconds(lambda: model(ids)))
            if handle:
                handle.remove()
    return times[True][1:], times[False][1:]  # the first pair warms up


def main() -> None:
    settings = options(__doc__, pairs=20)
    tokenizer = AutoTokenizer.from_pretrained(BERT_BASE)
    rows: list[Mapping[str, object]] = []
    claims: dict[int, scorecard.Claim] = {}
    cores = torch.get_num_threads()
    for device, precision in product(settings.devices, ("float32", "bfloat16")):
        model = AutoModel.from_pretrained(BERT_BASE, attn_implementation="sdpa")
        model.to(device, hardware.PRECISIONS[precision])
        emulated = device == "cpu" and precision == "bfloat16" and not hardware.cpu_has_bfloat16()
        pairs = max(4, settings.pairs // 6) if emulated else settings.pairs
        texts = 32 if device == "cuda" else 1
        for threads, tokens in product([cores] if emulated or device == "cuda" else sorted({1, cores}), (128, 512)):
            torch.set_num_threads(threads)
            row = {
                "device": device_label(device),
                "threads": threads,
                "precision": precision + " (emulated)" * emulated,
            }
            times = compare(model, tokenizer, texts, tokens, pairs * (2 if tokens == 128 else 1))
            rows.append(row | {"batch": f"{texts} × {tokens} tokens", "defended / stock": ratio(*times)})
            if (device, precision) == ("cpu", "float32"):  # a length's first row has one thread, and is its steadiest
                words = f"a defended pass over {tokens} tokens takes no longer than a stock one"
                claim = scorecard.Claim("Abstract, cost", words, 1, geometric_mean(*times), null=AIM)
                claims.setdefault(tokens, claim)
    show("forward_time", rows, settings.save)
    if settings.save and claims:
        scorecard.save(claims.values(), RESULTS / "claims" / "forward_time.csv")
        scorecard.gather(RESULTS)


if __name__ == "__main__":
    main()
