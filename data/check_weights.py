"""Measure a few texts anew on a shipped victim, with an empty cache, and compare them with the published records.

It fails if any record differs. The published records are in bfloat16, which another kind of processor may round
in another way.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from dynattn_lite.lab import Contest, Lab, Profile, studies
from dynattn_lite.lab.studies.profiles import SHIPPED
from dynattn_lite.lab.victims import shipped

ATTACKED, CLEAN = 5, 25
COMPARED = ["text", "predicted", "p_true", "outcome", "queries", "edits", "confidence"]  # a record has some of these


def count_differences(kind: str, folder: str) -> int:
    book = Profile.named("book")
    victim = book.victim("amazon", kind)
    if shipped.needs_training(victim):
        raise SystemExit(f"{kind} has no adapter for the training texts on this machine")

    contest = Contest(victim, book.data("amazon"), n=ATTACKED, clean=CLEAN, draws=studies.PAPER_DRAWS)
    textfooler = book.recipe("textfooler")
    defended = (studies.paper_setting(kind),)
    plan = {
        "clean texts": contest.predict(),
        "clean texts, defended": contest.predict(defended),
        "TextFooler": contest.attack(textfooler),
        "TextFooler, defended": contest.attack(textfooler, defended),
    }
    published = Lab(f"{folder}/published", precision="bfloat16").run(plan)
    if Path(folder, "published", "records").exists():  # the lab had to measure some
        raise SystemExit(f"{kind} lacks published records to compare with")
    measured = Lab(f"{folder}/measured", precision="bfloat16", fresh=True).run(plan)

    differences = 0
    for name in plan:
        # They are compared as text, because a skipped text's confidence is NaN, which never equals itself.
        before = published[name].filter(COMPARED).map(str)
        after = measured[name].filter(COMPARED).map(str)
        same = (before == after).all(axis="columns")
        print(f"{kind}, {name}: {same.sum()} of {len(same)} records are the same")
        differences += int((~same).sum())
    return differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victim", choices=SHIPPED)
    kind = parser.parse_args().victim
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DYNATTN_CACHE_DIR"] = f"{folder}/cache"
        sys.exit(1 if count_differences(kind, folder) else 0)
