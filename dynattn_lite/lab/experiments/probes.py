"""Experiments that look inside the model, at what an attack did to its attention (section III-A)."""

import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ...api import record_attention, replace_attention
from ..serving import Service
from ..serving.attention import LAYERS, TOP, attend_together
from ..support.validation import check_count
from .base import Case, Record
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
        seen = service.map_batches(partial(attend_together, service), rows)
        kept = [[ids[0], *its.attentive(self.layers, self.top), ids[-1]] for ids, its in zip(rows, seen, strict=True)]
        logits = iter(service.map_batches(partial(_logits, service), kept))
        names = "p_clean", "p_adversarial", "p_masked"
        return [{name: round(float(next(logits).softmax(-1)[text.label]), 4) for name in names} for text, _ in cases]

    def _versions(self, service: Service, case: Case) -> list[list[int]]:
        if service.tokenizer.mask_token_id is None:
            raise ValueError("the masked control needs a model with a mask token, such as BERT")
        clean, adversarial = service.encode([case.text.text, case.final_text])
        inner = range(1, len(clean) - 1)
        hidden = random.Random(self.seed_for(case.text)).sample(inner, max(1, round(len(inner) / 10)))
        masked = [service.tokenizer.mask_token_id if i in hidden else token for i, token in enumerate(clean)]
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
        found = iter(service.map_batches(partial(_swap, service), list(pairs.values()), lambda pair: len(pair[0])))
        return [{"aligned": i in pairs} | (next(found) if i in pairs else {}) for i in range(len(cases))]


def _swap(service: Service, pairs: Sequence[list[list[int]]]) -> list[Record]:
    clean, adversarial = zip(*pairs, strict=True)
    benign, hostile = _maps(service, clean), _maps(service, adversarial)
    even, width = torch.zeros_like(benign[0]), max(map(len, clean))
    for its, ids in zip(even, clean, strict=True):
        keys = even.shape[-1] - (width - len(ids))  # virtual tokens count, and padding does not
        its[..., :keys] = 1 / keys
    uniform = [even] * len(benign)
    trials = {"benign": (adversarial, benign), "uniform": (adversarial, uniform), "reverse": (clean, hostile)}
    labels = {}
    for name, (rows, maps) in trials.items():
        with replace_attention(service.model, maps):
            labels[name] = _logits(service, rows).argmax(-1).tolist()
    return [{name: labels[name][i] for name in trials} for i in range(len(pairs))]


def _logits(service: Service, rows: Sequence[list[int]]) -> Tensor:
    with torch.inference_mode():
        return service.logits(service.pad(rows))


def _maps(service: Service, rows: Sequence[list[int]]) -> list[Tensor]:
    with record_attention(service.model, tokenizer=service.tokenizer) as seen:
        _logits(service, rows)
    return seen.maps
