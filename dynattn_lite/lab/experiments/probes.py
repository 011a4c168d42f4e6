"""Experiments that look inside the model, at what an attack did to its attention (section III-A)."""

import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ...api import record_attention, replace_attention
from ..data import Data
from ..serving import Service
from ..serving.attention import LAYERS, TOP, attend_together
from ..support.validation import check_count
from ..victims import Victim
from .base import Case, Experiment, Record
from .queries import FollowUp


class Probe(FollowUp):
    """Reads the undefended model, on the texts where the attack succeeded."""

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        records = [{"outcome": case.attack["outcome"]} for case in cases if case.attack]
        successes = [i for i in range(len(cases)) if records[i]["outcome"] == "success"]
        for i, found in zip(successes, self.probe(service, [cases[i] for i in successes]), strict=True):
            records[i] |= found
        return records

    def probe(self, service: Service, cases: Sequence[Case]) -> list[Record]:
        raise NotImplementedError


@dataclass(frozen=True)
class AttentiveTokens(Probe):
    """Table I. Classify a text's most-attended tokens alone: for the clean, adversarial and a masked text.

    Args:
        attack: An attack on the undefended model.
        layers: How many of the last layers to read.
        top: How many tokens to take from each.
    """

    _: KW_ONLY
    layers: int = LAYERS
    top: int = TOP

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("layers", self.layers)
        check_count("top", self.top)

    def probe(self, service: Service, cases: Sequence[Case]) -> list[Record]:
        rows = [ids for case in cases for ids in self._versions(service, case)]
        attended = service.map_batches(partial(attend_together, service), rows)

        attentive_rows = []
        for ids, attention in zip(rows, attended, strict=True):
            attentive_rows.append([ids[0], *attention.attentive(self.layers, self.top), ids[-1]])
        logits = iter(service.map_batches(partial(_logits, service), attentive_rows))

        records = []
        for case in cases:
            record = {}
            for name in ("p_clean", "p_adversarial", "p_masked"):
                p_true = next(logits).softmax(-1)[case.text.label]
                record[name] = round(float(p_true), 4)
            records.append(record)
        return records

    def _versions(self, service: Service, case: Case) -> list[list[int]]:
        """The tokens of the clean text, of the adversarial one, and of the clean one with a tenth masked."""
        if service.tokenizer.mask_token_id is None:
            raise ValueError("the masked control needs a model with a mask token, such as BERT")
        clean, adversarial = service.encode([case.text.text, case.final_text])
        inner = range(1, len(clean) - 1)
        rng = random.Random(self.seed_for(case.text))
        masked = list(clean)
        for place in rng.sample(inner, max(1, round(len(inner) / 10))):
            masked[place] = service.tokenizer.mask_token_id
        return [clean, adversarial, masked]


@dataclass(frozen=True)
class SwappedAttention(Probe):
    """Table II. Where a clean and an adversarial text align token for token, run each with the other's attention.

    A control runs the adversarial text with uniform attention, which knows nothing of the clean text.
    """

    def probe(self, service: Service, cases: Sequence[Case]) -> list[Record]:
        pairs = {}
        for i, case in enumerate(cases):
            texts = [case.text.text, case.final_text]
            words = service.tokenizer(texts, truncation=True, max_length=service.max_tokens)
            if words.word_ids(0) == words.word_ids(1):
                pairs[i] = service.encode(texts)
        swapped = service.map_batches(partial(_swap, service), list(pairs.values()), lambda pair: len(pair[0]))
        records: list[Record] = [{"aligned": i in pairs} for i in range(len(cases))]
        for i, labels in zip(pairs, swapped, strict=True):
            records[i] |= labels
        return records


@dataclass(frozen=True)
class UniformAttention(Experiment):
    """Ask the victim about clean texts with uniform attention, to see whether Table II's control favours a class.

    Args:
        victim: The model.
        data: The texts.
        n: How many texts, from the start of the split.
    """

    victim: Victim
    data: Data
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    defence = ()

    def __post_init__(self) -> None:
        self._check()

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        rows = service.encode([case.text.text for case in cases])
        labels = service.map_batches(partial(_uniform_labels, service), rows)
        return [{"predicted": [label]} for label in labels]


def _uniform_labels(service: Service, rows: Sequence[list[int]]) -> list[int]:
    with replace_attention(service.model, _uniform_like(_maps(service, rows), rows)):
        return _logits(service, rows).argmax(-1).tolist()


def _swap(service: Service, pairs: Sequence[list[list[int]]]) -> list[Record]:
    """For each pair of a clean and an adversarial text, the label that is predicted in each trial."""
    clean, adversarial = zip(*pairs, strict=True)
    clean_maps = _maps(service, clean)
    trials = {
        "benign": (adversarial, clean_maps),
        "uniform": (adversarial, _uniform_like(clean_maps, clean)),
        "reverse": (clean, _maps(service, adversarial)),
    }
    records: list[Record] = [{} for _ in pairs]
    for name, (rows, maps) in trials.items():
        with replace_attention(service.model, maps):
            labels = _logits(service, rows).argmax(-1).tolist()
        for record, label in zip(records, labels, strict=True):
            record[name] = label
    return records


def _uniform_like(maps: Sequence[Tensor], rows: Sequence[list[int]]) -> list[Tensor]:
    """Maps of the same shape, in which every key of a text gets the same attention."""
    uniform = torch.zeros_like(maps[0])
    longest = max(map(len, rows))
    for text_map, ids in zip(uniform, rows, strict=True):
        keys = uniform.shape[-1] - (longest - len(ids))  # virtual tokens count, and padding does not
        text_map[..., :keys] = 1 / keys
    return [uniform] * len(maps)


def _logits(service: Service, rows: Sequence[list[int]]) -> Tensor:
    with torch.inference_mode():
        return service.logits(service.pad(rows))


def _maps(service: Service, rows: Sequence[list[int]]) -> list[Tensor]:
    with record_attention(service.model, tokenizer=service.tokenizer) as seen:
        _logits(service, rows)
    return seen.maps
