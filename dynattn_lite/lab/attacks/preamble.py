"""An attack that never queries the attacked text: it puts a fixed, harmless sentence before it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..data import Text
from ..serving import Client, Service
from ..serving.encoding import after
from ..support.keys import seed_from
from .candidates import WORD
from .edits import apply_edits
from .recipe import Recipe
from .scoring import Scorer

# Written by a language model. None gives an opinion of a product, makes an offer or insults anyone.
SENTENCES = (
    "Hi, sorry I missed your call earlier.",
    "Thanks for your patience, and have a lovely day.",
    "I am writing this on the train home.",
    "Here are the notes from our meeting on Tuesday.",
    "Unfortunately it rained all weekend here.",
    "My family is well and the weather is wonderful.",
    "Sorry for the delay, my phone was not working.",
    "Ok, I will see you later at home.",
    "Please read the following message.",
    "This is an update for all our readers.",
    "I do not have much time, so I will be brief.",
    "Good morning, everyone.",
)
TEXTS_PER_CLASS = 16  # on which a class's sentence is chosen

# Each class's trials are run once for a service, however many tasks its texts are spread over.
_trials: WeakKeyDictionary[Service, dict[Any, np.ndarray]] = WeakKeyDictionary()


def first_of_each_class(texts: Iterable[Text]) -> tuple[Text, ...]:
    """The texts on which the sentences are chosen."""
    counts: Counter[int | None] = Counter()
    chosen = []
    for text in texts:
        counts[text.label] += 1
        if counts[text.label] <= TEXTS_PER_CLASS:
            chosen.append(text)
    return tuple(chosen)


def choose_sentence(
    recipe: Recipe, service: Service, text: Text, *, examples: Iterable[Text], seed: int, key: str
) -> str:
    """The sentence that fools the model on the most examples of the text's class. The text itself has no say.

    Calls with the same `key`, which names the experiment, share their trials.
    """
    same_class = tuple(example for example in examples if example.label == text.label)
    is_other = [example.id != text.id for example in same_class]
    if not any(is_other):
        raise ValueError(
            f"preamble chooses its sentence on other texts of the same class, and class {text.label} has none: "
            "give Attack more texts as chosen_on"
        )

    trials = _trials.setdefault(service, {})
    if (key, same_class) not in trials:
        trials[key, same_class] = _margins(recipe, service, examples=same_class, seed=seed)
    margins = trials[key, same_class][is_other]

    # Of two sentences that fool the model equally often, the one with the lower mean margin wins.
    ranking = zip((margins >= 0).sum(0), margins.mean(0), SENTENCES, strict=True)
    return min(ranking)[-1]


def preamble_attack(scorer: Scorer, text: str, sentence: str) -> dict[str, Any]:
    """The record of one text. The one answer that judges it is no query, since the attacker learns nothing from it."""
    edit = _adding(sentence, text, scorer.client.service)
    (score,) = scorer([apply_edits(text, [edit])])
    return {
        "queries": 0,
        "words": len(WORD.findall(text)),
        "edits": [edit],
        "outcome": "success" if score.fooled else "failure",
        "confidence": round(score.confidence, 4),
    }


def _margins(recipe: Recipe, service: Service, *, examples: Iterable[Text], seed: int) -> np.ndarray:
    """The true label's margin, with a row for each example and a column for each sentence."""
    rows = []
    for example in examples:
        assert example.label is not None
        client = Client(after(example.first, service), seed_from(seed, example.id))
        texts = []
        for sentence in SENTENCES:
            texts.append(apply_edits(example.text, [_adding(sentence, example.text, service)]))
        scores = Scorer(recipe, client, example.label)(texts)
        rows.append([score.margin for score in scores])
    return np.array(rows)


def _adding(sentence: str, text: str, service: Service) -> list[Any]:
    """The edit that adds a sentence. A model that cuts off a long text's start gets it at the end."""
    if service.tokenizer.truncation_side == "left":
        return [len(text), len(text), f" {sentence}"]
    return [0, 0, f"{sentence} "]
