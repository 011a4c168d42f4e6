"""The time of `dynattn audit` and `dynattn harden` as a user runs them: in a new process, with an empty cache.

Both take the SST-2 DistilBERT and 1,000 of the embedded sample's training sentences. With --words, the texts are
Amazon reviews of one label, joined until they have so many words: --words 230 stands in for IMDB's reviews, and needs
the corpora. --epochs 0 leaves hardening out. The model's download is not timed.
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
from dynattn_lite.lab.serving.models import load_classifier

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def joined(words: int) -> Iterator[tuple[str, int | None]]:
    begun: dict[int | None, list[str]] = {0: [], 1: []}
    for text, label in Data("amazon", "train").texts():
        begun[label] += text.split()
        if len(begun[label]) >= words:
            yield " ".join(begun[label][:words]), label
            begun[label] = []


def timed(arguments: list[str]) -> dict[str, str]:
    command, before = [sys.executable, "-m", "dynattn_lite.lab.cli", *arguments], os.times()
    with TemporaryDirectory() as cache:
        environment = os.environ | {"DYNATTN_CACHE_DIR": cache}
        taken = seconds(lambda: subprocess.run(command, check=True, env=environment))
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return {"seconds": f"{taken:.1f}", "processor seconds": f"{used:.1f}"}


def main() -> None:
    settings = options(__doc__, texts=1000, words=0, jobs=2, n=0, epochs=2)
    texts = list(joined(settings.words)) if settings.words else Data("sample", "train").texts()
    texts = texts[: settings.texts]
    words = round(sum(len(text.split()) for text, _ in texts) / len(texts))
    load_classifier(MODEL)
    shared = ["--jobs", str(settings.jobs)]
    if settings.n:
        shared += ["--n", str(settings.n)]
    # Each command's own options, and where it leaves its summary.
    commands: dict[str, tuple[list[str], str]] = {"audit": ([], "summary.json")}
    if settings.epochs:
        commands["harden"] = ["--epochs", str(settings.epochs)], "audit/summary.json"

    print("dynattn --help:", timed(["--help"]))
    rows = []
    with TemporaryDirectory() as place:
        file = Path(place, "texts.jsonl")
        file.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in texts))
        for name, (own, summary_file) in commands.items():
            out = Path(place, name)
            times = timed([name, MODEL, str(file), "--out", str(out), *shared, *own])
            summary = json.loads((out / summary_file).read_text())
            advice = summary["recommendation"]
            row = {"device": device_label("cpu"), "precision": summary["precision"], "command": name}
            row |= {"texts": len(texts), "words": words, "attacked": f"{summary['n']} of {summary['n_at_most']}"}
            rows.append(row | {"budget": advice["budget"], "verdict": advice["verdict"]} | times)
    show("audit_time", [*rows], settings.save, cases="words")


if __name__ == "__main__":
    main()
