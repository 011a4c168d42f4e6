"""The exported SST-2 DistilBERT: its time over stock PyTorch's, and what int8 does to its accuracy and its defence.

Each timing is one text with one thread, and the graphs and PyTorch take turns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import torch
from report import options, ratio, seconds, show
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from dynattn_lite import defend, export
from dynattn_lite.lab import Attack, Data, Lab, Recipe, Victim, apply_edits, metrics
from dynattn_lite.lab.studies.profiles import SST2
from dynattn_lite.lab.support import hardware

LENGTHS = (24, 128, 512)
DRAWS = 4
ATTACKED = 100


def sessions_of(model: Any, tokenizer: Any, folder: Path) -> dict[str, Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    onnxruntime.set_seed(0)
    files = {}
    for precision in ("float32", "int8"):
        files[f"undefended, {precision}"] = export(model, tokenizer, folder / precision, precision == "int8")
        with defend(model, tokenizer=tokenizer):
            files[f"defended, {precision}"] = export(model, tokenizer, folder / f"{precision}-on", precision == "int8")
    return {name: onnxruntime.InferenceSession(file, settings) for name, file in files.items()}


@torch.inference_mode()
def time_rows(model: Any, sessions: Mapping[str, Any], pairs: int) -> list[Mapping[str, object]]:
    rows: list[Mapping[str, object]] = []
    for tokens in LENGTHS:
        ids = torch.randint(1000, 20000, (1, tokens))
        inputs = {"input_ids": ids.numpy(), "attention_mask": np.ones((1, tokens), np.int64)}
        calls: dict[str, Callable[[], object]] = {"stock": partial(model, ids, torch.ones_like(ids))}
        for name, session in sessions.items():
            calls[name] = partial(session.run, None, inputs)
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(pairs + 1):
            for name, call in calls.items():
                times[name].append(seconds(call))
        row = {"device": hardware.device_name(), "tokens": tokens}
        rows.append(row | {name: ratio(times[name][1:], times["stock"][1:]) for name in sessions})  # less the warm-up
    return rows


def right(session: Any, tokenizer: Any, texts: list[tuple[str, Any]], draws: int) -> list[float]:
    """For each text, the share of draws that give its label."""
    shares = []
    for text, label in texts:
        (logits,) = session.run(None, dict(tokenizer([text] * draws, return_tensors="np")))
        shares.append(float(np.mean(logits.argmax(1) == label)))
    return shares


def accuracy_rows(sessions: Mapping[str, Any], tokenizer: Any, lab: Lab, texts: int) -> list[Mapping[str, object]]:
    """The adversarial examples are the greedy search's, against the undefended model in PyTorch."""
    reviews = Data("amazon", max_words=30)
    attacks = lab.run(Attack(Victim(SST2), reviews, Recipe("greedy", max_queries=80), n=min(texts, ATTACKED)))
    clean = [(row.text, row.label) for row in reviews.texts(texts)]
    adversarial = []
    for place, edits in attacks[attacks.outcome == "success"].edits.items():
        adversarial.append((apply_edits(clean[place][0], edits), clean[place][1]))

    rows: list[Mapping[str, object]] = []
    for name, session in sessions.items():
        draws = DRAWS if name.startswith("defended") else 1
        accuracy = metrics.share(right(session, tokenizer, clean, draws=1))
        asr_s = metrics.share(1 - np.array(right(session, tokenizer, adversarial, draws)))
        rows.append({"graph": name, "clean accuracy": str(accuracy), "ASR_S": str(asr_s)})
    return rows


def main() -> None:
    settings = options(__doc__, pairs=15, texts=250)
    torch.set_num_threads(1)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(SST2), AutoTokenizer.from_pretrained(SST2)
    with TemporaryDirectory() as folder:
        sessions = sessions_of(model, tokenizer, Path(folder))
        if settings.pairs:
            show("export_time", time_rows(model, sessions, settings.pairs), settings.save)
        if settings.texts:
            show("export_int8", accuracy_rows(sessions, tokenizer, Lab("runs/export"), settings.texts), settings.save)


if __name__ == "__main__":
    main()
