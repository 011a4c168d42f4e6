"""The time of a defended forward pass over a stock one, on BERT-base with fused (SDPA) attention.

On a GPU, it times the portable and the fused path in float16, on padded batches.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import torch
from report import GPU_BATCHES, RESULTS, device_label, geometric_mean, in_turns, options, ratio, show
from transformers import AutoModel, AutoTokenizer

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.defences import fused
from dynattn_lite.lab.analysis import scorecard
from dynattn_lite.lab.studies.profiles import BERT_BASE
from dynattn_lite.lab.support import hardware

AIM = 1.05


def compare(model: Any, tokenizer: Any, texts: int, tokens: int, pairs: int) -> tuple[list[float], list[float]]:
    """In a batch, lengths fall evenly from the longest to half of it."""
    ids = torch.randint(1000, 20000, (texts, tokens), device=model.device)
    mask = (torch.arange(tokens) < torch.linspace(tokens, tokens / 2, texts)[:, None]).to(ids) if texts > 1 else None
    return in_turns(partial(model, ids, mask), partial(defend, model, DynamicAttention(), tokenizer=tokenizer), pairs)


def gpu_rows(model: Any, tokenizer: Any, pairs: int) -> Iterator[Mapping[str, object]]:
    for path, (texts, tokens) in product(("portable", "fused"), GPU_BATCHES):
        os.environ["DYNATTN_FUSED"] = str(int(path == "fused"))
        found = ratio(*compare(model, tokenizer, texts, tokens, pairs))
        if path == "fused" and (not fused._checked or fused._given_way.is_set()):
            found = "does not run here"
        row = {"device": device_label("cuda"), "threads": torch.get_num_threads(), "precision": f"float16, {path}"}
        yield row | {"batch": f"{texts} × {tokens} tokens", "defended / stock": found}


def main() -> None:
    settings = options(__doc__, pairs=20)
    tokenizer = AutoTokenizer.from_pretrained(BERT_BASE)
    bert = partial(AutoModel.from_pretrained, BERT_BASE, attn_implementation="sdpa")
    rows: list[Mapping[str, object]] = []
    claims: dict[int, scorecard.Claim] = {}
    cores = torch.get_num_threads()
    for precision in ("float32", "bfloat16") if "cpu" in settings.devices else ():
        model = bert().to(hardware.PRECISIONS[precision])
        emulated = precision == "bfloat16" and not hardware.cpu_has_bfloat16()
        pairs = max(4, settings.pairs // 6) if emulated else settings.pairs
        for threads, tokens in product([cores] if emulated else sorted({1, cores}), (128, 512)):
            torch.set_num_threads(threads)
            row = {"device": device_label("cpu"), "threads": threads, "precision": precision + " (emulated)" * emulated}
            times = compare(model, tokenizer, 1, tokens, pairs * (2 if tokens == 128 else 1))
            rows.append(row | {"batch": f"1 × {tokens} tokens", "defended / stock": ratio(*times)})
            if precision == "float32":  # a length's first row has one thread, and is its steadiest
                words = f"a defended BERT-base pass over {tokens} tokens takes no longer than a stock one"
                claim = scorecard.Claim("Abstract, cost", words, 1, geometric_mean(*times), null=AIM)
                claims.setdefault(tokens, claim)
    if "cuda" in settings.devices:
        rows += gpu_rows(bert().to("cuda", torch.float16), tokenizer, settings.pairs)
    show("forward_time", rows, settings.save)
    if settings.save and claims:
        scorecard.save(claims.values(), RESULTS / "claims" / "forward_time.csv")
        scorecard.gather(RESULTS)


if __name__ == "__main__":
    main()
