"""The time of the default audit, as a user runs it: the SST-2 DistilBERT and 1,000 texts, in two processes.

The texts are the embedded sample's training sentences. With --words, they are Amazon reviews of one label, joined
until they have so many words: --words 230 stands in for IMDB's reviews, and needs the corpora.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from report import device_label, options, seconds, show

from dynattn_lite.lab import Data

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def joined(words: int) -> Iterator[tuple[str, int | None]]:
    begun: dict[int | None, list[str]] = {0: [], 1: []}
    for text, label in Data("amazon", "train").texts():
        begun[label] += text.split()
        if len(begun[label]) >= words:
            yield " ".join(begun[label][:words]), label
            begun[label] = []


def main() -> None:
    settings = options(__doc__, texts=1000, words=0, jobs=2, n=0)
    rows = (list(joined(settings.words)) if settings.words else Data("sample", "train").texts())[: settings.texts]
    with TemporaryDirectory() as place:
        file, out = Path(place, "texts.jsonl"), Path(place, "audit")
        file.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in rows))
        command = [sys.executable, "-m", "dynattn_lite.lab.cli", "audit", MODEL, str(file), "--out", str(out)]
        command += ["--jobs", str(settings.jobs), *["--n", str(settings.n)] * bool(settings.n)]
        taken, used = seconds(lambda: subprocess.run(command, check=True)), os.times()
        summary = json.loads((out / "summary.json").read_text())
    row = {"device": device_label("cpu"), "precision": summary["precision"], "texts": len(rows)}
    row |= {"words": round(sum(len(text.split()) for text, _ in rows) / len(rows))}
    row |= {"attacked": f"{summary['n']} of {summary['n_at_most']}", "verdict": summary["recommendation"]["verdict"]}
    minutes = {"minutes": taken / 60, "processor minutes": (used.children_user + used.children_system) / 60}
    show("audit_time", [row | {name: f"{each:.1f}" for name, each in minutes.items()}], settings.save, cases="words")


if __name__ == "__main__":
    main()
