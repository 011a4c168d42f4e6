"""The time that `harden` takes for MiniLM and 3,000 short reviews, and the time of a prediction after it.

The reviews are Amazon's training and validation texts of at most --words, so it needs the corpora. Predictions take
one test text each, in float32 on one CPU thread, in turns with the model as it was before.
"""

import copy
from functools import partial

import torch
from report import device_label, options, ratio, seconds, show
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from dynattn_lite.lab import Data, harden
from dynattn_lite.lab.studies.profiles import MINILM
from dynattn_lite.lab.support import hardware

WARM_UP = 5


def main() -> None:
    settings = options(__doc__, texts=3000, words=60, predictions=200, threads=2)
    reviews = partial(Data, "amazon", max_words=settings.words)
    texts, labels = zip(*[*reviews("train").texts(), *reviews("validation").texts()][: settings.texts], strict=True)
    torch.manual_seed(0)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    before = copy.deepcopy(model)
    torch.set_num_threads(settings.threads)
    taken = seconds(partial(harden, model, tokenizer, texts, labels))

    torch.set_num_threads(1)
    times: dict[torch.nn.Module, list[float]] = {model: [], before: []}
    with torch.inference_mode():
        for turn, (text, _) in enumerate(reviews("test").texts(WARM_UP + settings.predictions)):
            batch = tokenizer(text, truncation=True, return_tensors="pt")
            for each in (model, before) if turn % 2 else (before, model):  # taking turns to go first cancels drift
                times[each].append(seconds(partial(each, **batch)))
    row = {"device": device_label(hardware.device().type), "precision": hardware.precision(), "texts": len(texts)}
    row |= {"words": round(sum(len(text.split()) for text in texts) / len(texts)), "minutes": f"{taken / 60:.1f}"}
    row |= {"prediction, after over before": ratio(times[model][WARM_UP:], times[before][WARM_UP:])}
    show("harden_time", [row], settings.save, cases="precision")


if __name__ == "__main__":
    main()
