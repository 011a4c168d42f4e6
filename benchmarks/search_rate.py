"""How fast a search asks an almost free model, as a share of the rate of the tokenizer and the model alone.

The model is an untrained BERT of one layer and width 16, and the texts are Amazon validation reviews. Each search
is timed whole, in CPU time. The texts that reached the model are then sent to the tokenizer and the model directly:
once in the search's own batches, and once in full batches, which no search that waits for its answers can fill.
"""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from report import options, ratio, show
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

from dynattn_lite.lab import Data, Recipe
from dynattn_lite.lab.attacks import attack_text
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import Client, Service

TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"
FULL_BATCH = 32
SEARCHES = {"greedy": Recipe("greedy"), "greedy, 80 queries": Recipe("greedy", max_queries=80), "pwws": Recipe("pwws")}


class Recording(Service):
    """Keeps each list of texts that it is asked about."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.batches: list[list[str]] = []

    def ask(self, texts: Sequence[str], seeds: Sequence[int] | None = None) -> list[Any]:
        self.batches.append(list(texts))
        return super().ask(texts, seeds)


def tiny_service() -> Recording:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    model = BertForSequenceClassification(BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes))
    return Recording(model.eval(), tokenizer)


@torch.inference_mode()
def ask_directly(service: Service, batches: list[list[str]]) -> None:
    for texts in batches:
        for start in range(0, len(texts), FULL_BATCH):
            chunk = texts[start : start + FULL_BATCH]
            inputs = service.tokenizer(chunk, padding=True, truncation=True, return_tensors="np")
            service.model(**{name: torch.from_numpy(array) for name, array in inputs.items()})


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(service: Recording, recipe: Recipe, texts: list[str]) -> dict[str, object]:
    lexicon = lexicons.file_of(recipe.lexicon)
    warm_up = "the first search of a process loads its word lists"
    attack_text(recipe, Client(service, 0), warm_up, int(service.ask([warm_up])[0].argmax()), lexicon)
    gc.freeze()  # or one text would pay for a sweep of every loaded library

    searching, same_batches, full_batches = [], [], []
    queries = 0
    for text in texts:
        label = int(service.ask([text])[0].argmax())
        service.batches.clear()
        searching.append(cpu_seconds(partial(attack_text, recipe, Client(service, 0), text, label, lexicon)))
        asked = [each for batch in service.batches for each in batch]
        same_batches.append(cpu_seconds(partial(ask_directly, service, service.batches)))
        full_batches.append(cpu_seconds(partial(ask_directly, service, [asked])))
        queries += len(asked)
    return {
        "µs a query": round(1e6 * sum(searching) / queries),
        "rate, against the same batches": ratio(same_batches, searching),
        "rate, against full batches": ratio(full_batches, searching),
    }


def main() -> None:
    settings = options(__doc__, texts=16)
    torch.set_num_threads(1)
    service = tiny_service()
    words = " ".join(text for text, _ in Data("amazon", "validation").texts()).split()
    rows: list[Mapping[str, object]] = []
    for length in (30, 230):
        texts = [" ".join(words[i * length : (i + 1) * length]) for i in range(settings.texts)]
        for name, recipe in SEARCHES.items():
            rows.append({"search": name, "words": length, **measure(service, recipe, texts)})
    show("search_rate", rows, settings.save)


if __name__ == "__main__":
    main()
