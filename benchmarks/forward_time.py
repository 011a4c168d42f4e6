"""The time of a defended forward pass over a stock one, on BERT-base with fused (SDPA) attention, on the CPU."""

from itertools import product
from typing import Any

import torch
from passes import Times, time_passes
from report import RESULTS, device_label, geometric_mean, options, ratio, show
from transformers import AutoModel

from dynattn_lite.lab.analysis import scorecard
from dynattn_lite.lab.studies.profiles import BERT_BASE
from dynattn_lite.lab.support import hardware

FREE = 1.05  # the scorecard counts a ratio up to this as no cost

Row = dict[str, object]


def bert(precision: str) -> Any:
    return AutoModel.from_pretrained(BERT_BASE, attn_implementation="sdpa").to(hardware.PRECISIONS[precision])


def row_of(precision: str, tokens: int, times: Times) -> Row:
    return {
        "device": device_label("cpu"),
        "threads": torch.get_num_threads(),
        "precision": precision,
        "batch": f"1 × {tokens} tokens",
        "defended / stock": ratio(*times),
    }


def measure(pairs: int) -> tuple[list[Row], list[scorecard.Claim]]:
    rows, claims = [], []
    cores = torch.get_num_threads()
    for precision in ("float32", "bfloat16"):
        model = bert(precision)
        thread_counts = sorted({1, cores})
        if precision == "bfloat16" and not hardware.cpu_has_bfloat16():  # this is slow, so less is measured
            precision += " (emulated)"
            thread_counts = [cores]
            pairs = max(4, pairs // 6)
        for threads, (tokens, repeats) in product(thread_counts, [(128, 2), (512, 1)]):
            torch.set_num_threads(threads)
            times = time_passes(model, texts=1, tokens=tokens, pairs=pairs * repeats)
            rows.append(row_of(precision, tokens, times))
            if precision == "float32" and threads == 1:  # the steadiest
                words = f"a defended BERT-base pass over {tokens} tokens takes no longer than a stock one"
                ours = geometric_mean(*times)
                claims.append(scorecard.Claim("Abstract, cost", words, 1, ours, limit=FREE, model="BERT-base"))
    return rows, claims


def main() -> None:
    settings = options(__doc__, pairs=20)
    rows, claims = measure(settings.pairs)
    show("forward_time", rows, settings.save)
    if settings.save:
        scorecard.save(claims, RESULTS / "claims" / "forward_time.csv")
        scorecard.gather(RESULTS)


if __name__ == "__main__":
    main()
