"""Clean accuracy under two rules of the authors' released code: its count of words, and its one choice a batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from ...api import record_attention
from ...defences import DynamicAttention
from ..data import DataError, Text
from ..serving import Service
from ..support.validation import check_count, check_name
from .base import Case, Record, truths_of
from .queries import Predict

Batch = tuple[Text, ...]


@dataclass(frozen=True)
class PredictByRules(Predict):
    """`Predict`, under dynamic attention or no defence. Each record also holds its text's number of words.

    Args:
        count: What m is a share of: the first text's ``tokens``, or the batch's mean number of ``words``.
        batch: So many texts share the positions that the first of them chose. Batches are cut from the whole
            split, whatever n is, so each worker needs the corpus.
    """

    count: str = field(default="tokens", kw_only=True)
    batch: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        self._check()
        check_name("count", self.count, ("tokens", "words"))
        check_count("batch", self.batch)
        plain = not self.defence and (self.count, self.batch) == ("tokens", 1)
        if self.victim.task or not (plain or [type(each) for each in self.defence] == [DynamicAttention]):
            raise ValueError("the released code's rules need a classifier, and DynamicAttention as its one defence")
        if self.batch > 1 and (self.draws > 1 or self.victim.tuning in ("prefix", "prompt")):
            raise ValueError("one choice for a batch needs one draw, and a victim without virtual tokens")

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        def ask(text: Text) -> Record:
            (truth,) = truths_of(service, [Case(text)])
            return self.measure_one(service, Case(text), truth, lexicon) | {"words": _words(text)}

        @cache
        def ask_first(batch: Batch) -> tuple[Record, list[Tensor]]:
            """The first text's record, and the positions that it chose in each layer."""
            with service.defended(self._setting(service, batch)):
                if len(batch) == 1:
                    return ask(batch[0]), []
                with record_attention(service.model, maps=False) as seen:
                    return ask(batch[0]), seen.chosen

        records = []
        for case, batch in zip(cases, self._batches(cases), strict=True):
            record, chosen = ask_first(batch)
            if case.text != batch[0]:  # asked alone, which spares the padding
                with _weakening(service.model, chosen, self._attention.beta):
                    record = ask(case.text)
            records.append(record)
        return records

    @property
    def _attention(self) -> DynamicAttention:
        assert isinstance(self.defence[0], DynamicAttention)
        return self.defence[0]

    def _batches(self, cases: Sequence[Case]) -> list[Batch]:
        if self.batch == 1:
            return [(case.text,) for case in cases]
        texts = self.data.texts()
        places = {text: place for place, text in enumerate(texts)}
        batches = []
        for case in cases:
            if case.text not in places:
                raise DataError(f"this worker holds another copy of {self.data.name}, so it cannot find a text's batch")
            start = places[case.text] // self.batch * self.batch
            batches.append(tuple(texts[start : start + self.batch]))
        return batches

    def _setting(self, service: Service, batch: Batch) -> tuple[Any, ...]:
        """The defence, with m's bounds restated as shares of the first text's tokens."""
        if self.count == "tokens":
            return self.defence
        tokens = len(service.encode([batch[0].text])[0]) - service.tokenizer.num_special_tokens_to_add()
        mean_words = fmean(map(_words, batch))
        low, high = (min(int(share * mean_words), tokens) for share in self._attention.m)
        if high == 0:  # the texts are too short for any token to be weakened
            return ()
        return (replace(self._attention, m=(low / tokens, high / tokens)),)


def _words(text: Text) -> int:
    return len(text.text.split())


@contextmanager
def _weakening(model: Any, chosen: Sequence[Tensor], beta: float) -> Iterator[None]:
    """Scale each layer's values at the given positions, whatever lies there: a word, the closing token or nothing."""
    values = [module for name, module in model.named_modules() if name.endswith("attention.self.value")]
    if len(values) != len(chosen):
        raise ValueError(f"one choice for a batch needs layers like BERT's, and this is {model.config.model_type}")

    def scale(mask: Tensor, _module: Any, _inputs: Any, value: Tensor) -> None:
        value[:, mask[0, : value.shape[1]].nonzero()[:, 0]] *= beta

    with ExitStack() as hooks:
        for module, mask in zip(values, chosen, strict=True):
            hooks.enter_context(module.register_forward_hook(partial(scale, mask)))
        yield
