"""The time of `dynattn harden` from a cold start, on MiniLM and 3,000 short reviews, and of a prediction after it.

The reviews are Amazon's training and validation texts of at most --words, so it needs the corpora. The model is first
fine-tuned on the training texts, which is not timed. Predictions take one test text each, in float32 on one CPU
thread, in turns with the model as it was before.
"""

import json
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from commands import DYNATTN, from_cold, mean_words, write_texts
from report import device_label, options, ratio, seconds, show

from dynattn_lite.lab import Data, Profile
from dynattn_lite.lab.serving.models import load_classifier
from dynattn_lite.lab.support import hardware
from dynattn_lite.lab.victims.store import weights

WARM_UP = 5


@torch.inference_mode()
def prediction_ratio(after: Path, before: Path, texts: list[str]) -> str:
    torch.set_num_threads(1)
    (hardened, tokenizer), (original, _) = load_classifier(str(after)), load_classifier(str(before))
    times: dict[torch.nn.Module, list[float]] = {hardened: [], original: []}
    for turn, text in enumerate(texts):
        batch = tokenizer(text, truncation=True, return_tensors="pt")
        for model in (hardened, original) if turn % 2 else (original, hardened):  # taking turns cancels drift
            times[model].append(seconds(partial(model, **batch)))
    return ratio(times[hardened][WARM_UP:], times[original][WARM_UP:])


def main() -> None:
    settings = options(__doc__, texts=3000, words=60, predictions=200, jobs=2)
    reviews = partial(Data, "amazon", max_words=settings.words)
    texts = [*reviews("train").texts(), *reviews("validation").texts()][: settings.texts]
    tests = [text for text, _ in reviews("test").texts()][: WARM_UP + settings.predictions]
    original = weights(Profile.named("book").victim("amazon"))

    with TemporaryDirectory() as place:
        file, out = write_texts(Path(place, "texts.jsonl"), texts), Path(place, "hardened")
        start = time.time()
        times = from_cold(*DYNATTN, "harden", original, file, "--out", out, "--jobs", settings.jobs)
        trained = (out / "config.json").stat().st_mtime - start
        summary = json.loads((out / "audit" / "summary.json").read_text())
        prediction = prediction_ratio(out, original, tests)
    row = {"device": device_label(hardware.device().type), "precision": summary["precision"]}
    row |= {"texts": len(texts), "words": mean_words(texts), "attacked": f"{summary['n']} of {summary['n_at_most']}"}
    row |= {"minutes to train": f"{trained / 60:.1f}", "minutes in all": f"{float(times['seconds']) / 60:.1f}"}
    show("harden_time", [row | {"prediction, after over before": prediction}], settings.save, cases="texts")


if __name__ == "__main__":
    main()
