"""The share of candidate swaps that each stand-in check rejects, beside that of random words. No timing is involved."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from report import options, show

from dynattn_lite.lab import Data, Recipe, Victim, load_victim, metrics
from dynattn_lite.lab.attacks.engine import search
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.studies.profiles import SST2

CHECKS = {"SamePartOfSpeech": "part of speech", "SimilarSentence": "sentence similarity"}


def main() -> None:
    settings = options(__doc__, texts=40)
    client, chooser = Client(serve(*load_victim(Victim(SST2))), 0), random.Random(0)
    sentences = [text for text, _ in Data("sample", "validation").texts() if len(text.split()) >= 20][: settings.texts]
    rejected: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in ("textfooler", "textbugger", "a2t"):
        lexicon = lexicons.find(str(Recipe(name).lexicon))
        vocabulary = sorted(lexicons.read(lexicon))
        for sentence in sentences:
            text = search.QuickText(sentence)
            attack = search.build(Recipe(name), client, text.num_words, lexicon)
            places = sorted(attack.get_indices_to_order(text)[1])
            places = chooser.sample(places, min(5, len(places)))
            own = attack.transformation(text, indices_to_modify=places)
            unrelated = [text.replace_word_at_index(place, chooser.choice(vocabulary)) for place in places]
            for check in attack.constraints:
                for kind, swaps in [("its own swaps rejected", own), ("random words rejected", unrelated)]:
                    share = 1 - len(check._check_constraint_many(swaps, text)) / len(swaps) if swaps else np.nan
                    rejected[name, CHECKS[type(check).__name__]][kind].append(share)
    rows: list[Mapping[str, object]] = [
        {"attack": name, "check": check} | {kind: str(metrics.share(each)) for kind, each in shares.items()}
        for (name, check), shares in rejected.items()
    ]
    show("constraints", rows, settings.save)


if __name__ == "__main__":
    main()
