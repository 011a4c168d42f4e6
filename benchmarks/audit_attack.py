"""Which attack suits the default audit: success and queries on validation texts, against the SST-2 DistilBERT.

With --reviews above 0 it also attacks so many Amazon reviews of 100 words or more, which needs the corpora.
"""

from tempfile import TemporaryDirectory

from report import options, show

from dynattn_lite.lab import Data, Lab, Recipe, Victim, compare
from dynattn_lite.lab.auditing.attack import QUERIES, Quick
from dynattn_lite.lab.data.held import OwnData

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> None:
    settings = options(__doc__, sentences=40, reviews=10)
    rivals = [Recipe(name, "wordnet", max_queries=QUERIES) for name in ("textbugger", "textfooler", "pwws")]
    cases = {"sentences": (Data("sample", "validation"), settings.sentences, rivals)}
    if settings.reviews:
        amazon = Data("amazon", "validation")
        long = OwnData.of(
            [each for each in amazon.texts() if len(each.text.split()) >= 100], amazon.classes, "validation"
        )
        cases["long reviews"] = long, settings.reviews, rivals[:1]
    rows = []
    with TemporaryDirectory() as out:
        for name, (data, n, others) in cases.items():
            for recipe in (Quick(), *others):
                found = compare(Lab(out), Victim(MODEL), data, {"none": ()}, [recipe], n, measures=["ASR_Q", "Query"])
                rows.append(
                    {"texts": name, "attack": recipe.name}
                    | dict(zip(found.measure, map(str, found.estimate), strict=True))
                )
    show("audit_attack", [*rows], settings.save)


if __name__ == "__main__":
    main()
