"""The time of one prediction under each defence, over the undefended one: float32, one CPU thread.

Each text is five of the sample's sentences, cut to 60 words, and is timed once under each. Every time includes
the tokenizer's.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

import torch
from report import device_label, options, ratio, seconds, show
from transformers import AutoModel, AutoTokenizer

from dynattn_lite import DefensiveDropout, DynamicAttention, KnownWords, ProTransformer, defend
from dynattn_lite.defences import Defence
from dynattn_lite.lab import Data
from dynattn_lite.lab.studies.profiles import MINILM

WARM_UP = 5
MODELS = {"MiniLM": MINILM, "BERT-base": "google-bert/bert-base-uncased"}


@torch.inference_mode()
def ratios(checkpoint: str, texts: int) -> dict[str, str]:
    model, tokenizer = AutoModel.from_pretrained(checkpoint), AutoTokenizer.from_pretrained(checkpoint)
    training = [text for text, _ in Data("sample", "train").texts()]
    known = KnownWords.from_texts(training, 1)

    def predict(text: str) -> object:
        return model(**tokenizer(text, return_tensors="pt"))

    defences: dict[str, list[Defence]] = {
        "none": [],
        "dynamic attention": [DynamicAttention()],
        "dropout": [DefensiveDropout()],
        "ProTransformer": [ProTransformer()],
        "known words": [known],
        "known words + attention": [known, DynamicAttention(0.4, (0.3, 0.3))],
    }
    sentences = [text for text, _ in Data("sample").texts(5 * (WARM_UP + texts))]
    names = list(defences)
    times: dict[str, list[float]] = {name: [] for name in names}
    for at in range(0, len(sentences), 5):
        text = " ".join(" ".join(sentences[at : at + 5]).split()[:60])
        names.append(names.pop(0))  # taking turns to go first cancels drift
        for name in names:
            with defend(model, *defences[name], tokenizer=tokenizer) if defences[name] else nullcontext():
                times[name].append(seconds(partial(predict, text)))
    stock = times.pop("none")[WARM_UP:]
    return {name: ratio(each[WARM_UP:], stock) for name, each in times.items()}


def main() -> None:
    settings = options(__doc__, texts=60)
    torch.set_num_threads(1)
    rows: dict[str, dict[str, str]] = {}
    for model, checkpoint in MODELS.items():
        for name, found in ratios(checkpoint, settings.texts).items():
            row = rows.setdefault(name, {"device": device_label("cpu"), "defence": name})
            row[model] = found
    show("defence_time", list(rows.values()), settings.save)


if __name__ == "__main__":
    main()
