"""The time of `dynattn audit` from a cold start, on the SST-2 DistilBERT and 1,000 of the embedded sample's sentences.

With --words, the texts are Amazon reviews of one label, joined until they have so many words: --words 230 stands in
for IMDB's reviews, and needs the corpora.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import DYNATTN, from_cold, mean_words, write_texts
from report import device_label, options, show

from dynattn_lite.lab import Data
from dynattn_lite.lab.serving.models import load_classifier
from dynattn_lite.lab.studies.profiles import SST2


def joined(words: int) -> Iterator[tuple[str, int | None]]:
    begun: dict[int | None, list[str]] = {0: [], 1: []}
    for text, label in Data("amazon", "train").texts():
        begun[label] += text.split()
        if len(begun[label]) >= words:
            yield " ".join(begun[label][:words]), label
            begun[label] = []


def main() -> None:
    settings = options(__doc__, texts=1000, words=0, jobs=2)
    texts = list(joined(settings.words)) if settings.words else Data("sample", "train").texts()
    texts = texts[: settings.texts]
    load_classifier(SST2)

    print("dynattn --help:", from_cold(*DYNATTN, "--help"))
    with TemporaryDirectory() as place:
        file, out = write_texts(Path(place, "texts.jsonl"), texts), Path(place, "audit")
        times = from_cold(*DYNATTN, "audit", SST2, file, "--out", out, "--jobs", settings.jobs)
        summary = json.loads((out / "summary.json").read_text())
    advice = summary["recommendation"]
    row = {"device": device_label("cpu"), "precision": summary["precision"]}
    row |= {"texts": len(texts), "words": mean_words(texts), "attacked": f"{summary['n']} of {summary['n_at_most']}"}
    row |= {"budget": advice["budget"], "verdict": advice["verdict"]}
    show("audit_time", [row | times], settings.save, cases="words")


if __name__ == "__main__":
    main()
