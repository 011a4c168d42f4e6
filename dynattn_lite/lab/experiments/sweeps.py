"""Many settings of dynamic attention on the same clean and adversarial texts (section V-H)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...defences import DynamicAttention
from ..serving import Service
from ..support.bleu import bleu
from .base import Case, Record, truths_of
from .queries import FollowUp


class _Query(NamedTuple):
    text: str
    seed: int
    truth: Any
    record: Record  # where its scores go
    column: str


@dataclass(frozen=True)
class Sweep(FollowUp):
    """Score each clean text, and its adversarial one if the attack made one, once under each setting.

    A record's scores start with the undefended model's. All settings share a text's random numbers,
    so that neighbouring cells differ by their setting and not by chance.

    Args:
        attack: An attack on the undefended model.
        settings: The settings to try.
    """

    settings: tuple[DynamicAttention, ...]
    texts_per_task: ClassVar[int] = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", tuple(self.settings))
        super().__post_init__()
        if not self.settings or not all(isinstance(each, DynamicAttention) for each in self.settings):
            raise TypeError(f"settings must list at least one DynamicAttention, and nothing else: {self.settings!r}")
        if any(each.decoder for each in self.settings):
            raise ValueError("a sweep defends a generator's encoder alone: use Replay for decoder=True")

    @property
    def draws(self) -> int:
        return 1 + len(self.settings)

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        records = []
        queries = []
        for case, truth in zip(cases, truths_of(service, cases), strict=True):
            assert case.attack is not None
            record = {"outcome": case.attack["outcome"]}
            records.append(record)
            texts = {"clean": case.text.text}
            if record["outcome"] in ("success", "minimised"):
                texts["adversarial"] = case.final_text
            for column, text in texts.items():
                seed = self.seed_for(case.text, column)
                queries.append(_Query(text=text, seed=seed, truth=truth, record=record, column=column))

        for query, answers in zip(queries, self._answers(service, queries), strict=True):
            query.record[query.column] = [_score(service, answer, query.truth) for answer in answers]
        return records

    def _answers(self, service: Service, queries: Sequence[_Query]) -> Iterable[Sequence[Any]]:
        """For each query, its answer without a defence and then under each setting."""
        defences = [(), *((setting,) for setting in self.settings)]
        if not service.fills_batches:
            return [service.ask_under_each(defences, query.text, query.seed) for query in queries]
        texts = [query.text for query in queries]
        seeds = [query.seed for query in queries]
        by_defence = []
        for defence in defences:
            with service.defended(defence):
                by_defence.append(service.ask(texts, seeds))
        return zip(*by_defence, strict=True)


def _score(service: Service, answer: Any, truth: Any) -> float:
    """A generated text's BLEU, or 1 for the right label and 0 for a wrong one."""
    if service.generates:
        return round(bleu(answer, truth), 4)
    return int(answer.argmax() == truth)


def classifier_grid(bounds: Iterable[float], betas: Iterable[float]) -> tuple[DynamicAttention, ...]:
    """Every β with every range of m between two of the bounds."""
    ranges = list(combinations(sorted(set(bounds)), 2))
    if not ranges:
        raise ValueError("a range of m needs at least two different bounds")
    return tuple(DynamicAttention(beta, m) for beta, m in product(sorted(set(betas)), ranges))


def generator_grid(betas: Iterable[float]) -> tuple[DynamicAttention, ...]:
    """Every β with the paper's three values of m_a, each with four ranges of m_b above it."""
    settings = []
    for beta in sorted(set(betas)):
        for keep in (0, 1, 2):  # in tenths, so that the shares come out round
            for low in range(keep, keep + 4):
                settings.append(DynamicAttention(beta, m=(low / 10, (low + 2) / 10), keep=keep / 10))
    return tuple(settings)
