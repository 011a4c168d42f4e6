"""The CPU time that a search itself spends on a query, in the lab and with TextAttack's own machinery.

The texts are Amazon reviews of any length. A first pass keeps the answers of a tiny BERT and of the sentence
encoder, so neither they nor their tokenizers are timed. The rival has TextAttack's text, goal and use of NLTK's tagger.
It is helped by a cache of split words and of tags, without which it is slower still.
"""

import gc
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch
from nltk.tag import PerceptronTagger
from report import options, ratio, show
from transformers import AutoTokenizer, BertConfig, BertModel

from dynattn_lite.lab import Data, Recipe, Victim, apply_edits, load_victim
from dynattn_lite.lab.attacks.engine import constraints, search, tagging
from dynattn_lite.lab.attacks.engine.text import words_of
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import Client, Service

textattack = sys.modules["textattack"]  # imported above, without its downloads


class Remembering(Service):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self._ask = cache(super().ask)
        self._ask_helper = cache(super().ask_helper)

    def ask(self, texts: Sequence[str], seeds: Sequence[int] | None = None) -> list[Any]:
        return self._ask(tuple(texts))

    def ask_helper(self, helper: Any, texts: Sequence[str]) -> Sequence[Any]:
        return self._ask_helper(helper, tuple(texts))


def tiny_victim() -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(constraints.ENCODER)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary, "tiny")
        tokenizer.save_pretrained(folder)
        BertModel(BertConfig(len(tokenizer), initializer_range=0.1, **sizes)).save_pretrained(folder)
        return load_victim(Victim(str(folder), Data("amazon"), epochs=2, learning_rate=5e-3, train_texts=2000))


def ours(recipe: Recipe, client: Client, text: str, label: int, lexicon: Path) -> str:
    return apply_edits(text, search.search(recipe, client, text, label, lexicon)["edits"])


def theirs(recipe: Recipe, client: Client, text: str, label: int, lexicon: Path) -> str:
    attacked = textattack.shared.AttackedText(text)
    lab = search.build(recipe, client, attacked.num_words, lexicon)
    goal = textattack.goal_functions.UntargetedClassification(
        lab.goal_function.model, target_max_score=0.4, use_cache=False, allow_skip=False, model_batch_size=2**20
    )
    checks = lab.pre_transformation_constraints + lab.constraints
    attack = textattack.Attack(goal, checks, lab.transformation, lab.search_method)
    return str(attack.search_method(goal.init_attack_example(attacked, label)[0]).attacked_text.text)


def timed(attack: Callable[..., str], recipe: Recipe, client: Client, *case: Any) -> tuple[float, tuple[str, int]]:
    start = time.process_time()
    found = attack(recipe, client, *case)
    return time.process_time() - start, (found, client.queries)


def main() -> None:
    settings = options(__doc__, texts=16)
    torch.set_num_threads(1)
    service = Remembering(*tiny_victim())
    texts = [(text, int(service.ask([text])[0].argmax())) for text, _ in Data("amazon").texts(settings.texts)]
    table, tagger = tagging._table(), PerceptronTagger(load=False)
    tagger.model.weights, tagger.tagdict, tagger.model.classes = table["weights"], table["certain"], set(table["tags"])
    tags = lru_cache(4096)(lambda words: [table["universal"].get(tag, "X") for _, tag in tagger.tag(list(words))])
    split = lru_cache(4096)(textattack.shared.utils.words_from_text)
    rows: list[Mapping[str, object]] = []
    for recipe in map(Recipe, ("pwws", "textfooler", "textbugger")):
        cases = [(*each, lexicons.find(str(recipe.lexicon))) for each in texts]
        for case in cases:
            ours(recipe, Client(service, 0), *case)
        for each in (words_of, tagging._tag, tagging._weights, split):
            each.cache_clear()
        gc.freeze()  # or one text would pay for a sweep of every loaded library
        pairs, queries = [], 0
        for case in cases:
            with (
                mock.patch("textattack.shared.attacked_text.words_from_text", lambda text: list(split(text))),
                mock.patch.object(constraints, "part_of_speech", lambda words, place: tags(words)[place]),
            ):
                slow, expected = timed(theirs, recipe, Client(service, 0), *case)
            quick, found = timed(ours, recipe, Client(service, 0), *case)
            assert found == expected, "the two searches differ"
            pairs.append((slow, quick))
            queries += found[1]
        stock, lab = map(list, zip(*pairs, strict=True))
        rows.append(
            {
                "attack": recipe.name,
                "queries": queries,
                "TextAttack, µs a query": round(1e6 * sum(stock) / queries),
                "the lab, µs a query": round(1e6 * sum(lab) / queries),
                "speed-up, by text": ratio(stock, lab),
            }
        )
    show("search_cost", rows, settings.save)


if __name__ == "__main__":
    main()
