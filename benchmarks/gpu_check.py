"""The defence's time and memory on a CUDA GPU, as tables in a folder. `make gpu-check` runs this after the tests.

It needs only torch and transformers. The weights are random, which changes neither time nor memory.
"""

import argparse
import csv
import math
import statistics
from pathlib import Path

import torch
from passes import GPU_BATCHES, memory_rows, time_gpu_path
from transformers import AutoModel, BertConfig

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def ratio(over: list[float], under: list[float]) -> str:
    """The geometric mean of paired ratios, with its normal 95% interval."""
    logs = [math.log(a / b) for a, b in zip(over, under, strict=True)]
    mean = statistics.mean(logs)
    margin = 1.96 * statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(mean):.2f}× ({math.exp(mean - margin):.2f}–{math.exp(mean + margin):.2f}, n={len(logs)})"


def time_rows(batches: tuple[tuple[int, int], ...], pairs: int, **sizes: int) -> list[dict[str, str]]:
    """The model has BERT-base's shape, but for `sizes`, and runs in float16."""
    model = AutoModel.from_config(BertConfig(**sizes), attn_implementation="sdpa").eval().to("cuda", torch.float16)
    rows = []
    for texts, tokens in batches:
        portable = time_gpu_path(model, "portable", texts=texts, tokens=tokens, pairs=pairs)
        fused = time_gpu_path(model, "fused", texts=texts, tokens=tokens, pairs=pairs)
        assert portable is not None
        row = {
            "batch": f"{texts} × {tokens} tokens",
            "stock": f"{1000 * statistics.median(portable[1]):.1f} ms",
            "portable / stock": ratio(*portable),
            "fused / stock": "does not run here",
            "fused / portable": "does not run here",
        }
        if fused:
            row["fused / stock"] = ratio(*fused)
            row["fused / portable"] = ratio(fused[0], portable[0])
        rows.append(row)
    return rows


def write(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["device", *rows[0]])
        writer.writeheader()
        for row in rows:
            writer.writerow({"device": torch.cuda.get_device_name(), **row})
    print(path.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tables")
    parser.add_argument("--tiny", action="store_true", help="use tiny models and batches, to try this script")
    settings = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA GPU")

    settings.out.mkdir(parents=True, exist_ok=True)
    if settings.tiny:
        write(settings.out / "gpu_time.csv", time_rows(((4, 32), (1, 32)), pairs=2, **TINY))
        write(settings.out / "peak_memory.csv", memory_rows("cuda", tokens=64, **TINY))
    else:
        write(settings.out / "gpu_time.csv", time_rows(GPU_BATCHES, pairs=50))
        write(settings.out / "peak_memory.csv", memory_rows("cuda", tokens=4096))


if __name__ == "__main__":
    main()
