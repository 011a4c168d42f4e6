"""Many settings of dynamic attention on the same clean and adversarial texts (section V-H)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

from ...defences import DynamicAttention
from ..serving import Service
from ..support.bleu import bleu
from .base import Case, Record, truths_of
from .queries import FollowUp


@dataclass(frozen=True)
class Sweep(FollowUp):
    """Score each clean text, and its adversarial one if the attack made one, once under each setting.

    A record's scores start with the undefended model's. All settings share a text's random numbers,
    so that neighbouring cells differ by their setting and not by luck.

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
        records, asked = [], []
        for case, truth in zip(cases, truths_of(service, cases), strict=True):
            assert case.attack is not None
            records.append(record := {"outcome": case.attack["outcome"]})
            asked.append((case.text.text, self.seed_for(case.text, "clean"), record, "clean", truth))
            if record["outcome"] in ("success", "minimised"):
                asked.append((case.final_text, self.seed_for(case.text, "adversarial"), record, "adversarial", truth))
        answered = self._answers(service, [text for text, *_ in asked], [seed for _, seed, *_ in asked])
        for (*_, record, name, truth), answers in zip(asked, answered, strict=True):
            record[name] = [
                round(bleu(answer, truth), 4) if service.generates else int(answer.argmax() == truth)
                for answer in answers
            ]
        return records

    def _answers(self, service: Service, texts: Sequence[str], seeds: Sequence[int]) -> Iterable[Sequence[Any]]:
        """For each text, its answer under each setting."""
        defences = [(), *((each,) for each in self.settings)]
        if not service.fills_batches:
            return [service.ask_under_each(defences, text, seed) for text, seed in zip(texts, seeds, strict=True)]
        columns = []
        for defence in defences:
            with service.defended(defence):
                columns.append(service.ask(texts, seeds))
        return zip(*columns, strict=True)


def classifier_grid(bounds: Iterable[float], betas: Iterable[float]) -> tuple[DynamicAttention, ...]:
    """Every β with every range of m between two of the bounds."""
    if not (ranges := list(combinations(sorted(set(bounds)), 2))):
        raise ValueError("a range of m needs at least two different bounds")
    return tuple(DynamicAttention(beta, m) for beta in sorted(set(betas)) for m in ranges)


def generator_grid(betas: Iterable[float]) -> tuple[DynamicAttention, ...]:
    """Every β with the paper's three values of m_a, each with four ranges of m_b above it."""
    ranges = [(keep, (keep + low, keep + low + 2)) for keep in (0, 1, 2) for low in range(4)]  # in tenths
    return tuple(
        DynamicAttention(beta, (low / 10, high / 10), keep / 10)
        for beta in sorted(set(betas))
        for keep, (low, high) in ranges
    )
