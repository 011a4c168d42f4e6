"""The time of a script that calls `compare`, from a cold start, and again once its records are stored.

It compares the default setting with no defence on the SST-2 DistilBERT, with every threat model, the embedded
sample's sentences, and the greedy search with 80 queries.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from commands import from_cold
from report import device_label, options, show

from dynattn_lite.lab.serving.models import load_classifier
from dynattn_lite.lab.studies.profiles import SST2

SCRIPT = """
import sys
from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, Lab, Recipe, Victim, compare

if __name__ == "__main__":
    model, out, n, jobs = sys.argv[1:]
    lab = Lab(out, jobs=int(jobs), fresh=True)
    defences = {"none": (), "default": DynamicAttention(beta=0.6)}
    compare(lab, Victim(model), Data("sample"), defences, [Recipe("greedy", max_queries=80)], n=int(n))
"""


def main() -> None:
    settings = options(__doc__, few=5, many=60, jobs=2)
    load_classifier(SST2)
    rows = []
    for n in (settings.few, settings.many):
        with TemporaryDirectory() as place:
            script = Path(place, "script.py")
            script.write_text(SCRIPT)
            first, again = (from_cold(script, SST2, place, n, settings.jobs) for _ in range(2))
        rows.append({"device": device_label("cpu"), "texts": n, **first, "seconds from records": again["seconds"]})
    show("compare_time", rows, settings.save)


if __name__ == "__main__":
    main()
