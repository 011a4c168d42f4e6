"""The time of `calibrate`: the SST-2 DistilBERT, 300 Amazon reviews, two CPU threads.

It needs the corpora.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import torch
from report import device_label, geometric_mean, options, ratio, seconds, show
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from dynattn_lite.lab import Profile, calibrate

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> None:
    settings = options(__doc__, texts=300, runs=3)
    torch.set_num_threads(2)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    book = Profile.named("book")
    texts, labels = zip(*book.data("amazon", "validation").texts(settings.texts), strict=True)

    @torch.inference_mode()
    def predict_each() -> None:
        for text in texts:
            model(**tokenizer(text, return_tensors="pt"))

    searches, passes = [], []
    for seed in range(settings.runs):
        passes.append(seconds(predict_each))
        search = partial(calibrate, model, tokenizer, texts, labels, seed=seed)
        searches.append(seconds(search))
    minutes = geometric_mean(searches, [60.0] * settings.runs)
    row: Mapping[str, object] = {
        "device": device_label("cpu"),
        "calibrate / predicting each text once": ratio(searches, passes),
        "minutes": f"{minutes.value:.1f} ({minutes.low:.1f}–{minutes.high:.1f}, n={minutes.n})",
    }
    show("calibration_time", [row], settings.save)


if __name__ == "__main__":
    main()
