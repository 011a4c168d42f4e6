"""Experiments that look inside the model, at what an attack did to its attention (section III-A)."""

import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...api import record_attention, replace_attention
from ...engine.layer import Recording
from ..serving import Service
from ..serving.attention import LAYERS, TOP, attend
from ..support.validation import check_count
from .base import Case, Record
from .queries import FollowUp


class Probe(FollowUp):
    """Reads the undefended model, one successful text at a time."""

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        records = []
        for case in cases:
            assert case.attack is not None
            succeeded = case.attack["outcome"] == "success"
            records.append({"outcome": case.attack["outcome"]} | (self.probe(service, case) if succeeded else {}))
        return records

    def probe(self, service: Service, case: Case) -> Record:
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

    def probe(self, service: Service, case: Case) -> Record:
        if service.tokenizer.mask_token_id is None:
            raise ValueError("the masked control needs a model with a mask token, such as BERT")
        clean, adversarial = service.encode([case.text.text, case.final_text])
        inner = range(1, len(clean) - 1)
        hidden = random.Random(self.seed_for(case.text)).sample(inner, max(1, round(len(inner) / 10)))
        masked = [service.tokenizer.mask_token_id if i in hidden else token for i, token in enumerate(clean)]
        versions = {"p_clean": clean, "p_adversarial": adversarial, "p_masked": masked}
        return {name: _p_true(service, self._attentive(service, ids), case) for name, ids in versions.items()}

    def _attentive(self, service: Service, ids: list[int]) -> list[int]:
        return [ids[0], *attend(service, [ids])[0].attentive(self.layers, self.top), ids[-1]]


@dataclass(frozen=True)
class SwappedAttention(Probe):
    """Table II. Where a clean and an adversarial text align token for token, run each with the other's attention.

    A control runs the adversarial text with uniform attention, which knows nothing of the clean text.
    """

    def probe(self, service: Service, case: Case) -> Record:
        texts = [case.text.text, case.final_text]
        words = service.tokenizer(texts, truncation=True, max_length=service.max_tokens)
        if words.word_ids(0) != words.word_ids(1):
            return {"aligned": False}
        clean, adversarial = service.encode(texts)
        benign, hostile = _recording(service, clean).maps, _recording(service, adversarial).maps
        uniform = [torch.full_like(maps, 1 / maps.shape[-1]) for maps in benign]
        trials = {"benign": (adversarial, benign), "uniform": (adversarial, uniform), "reverse": (clean, hostile)}
        record: dict[str, Any] = {"aligned": True}
        for name, (ids, maps) in trials.items():
            with replace_attention(service.model, maps):
                record[name] = int(_logits(service, ids).argmax())
        return record


def _logits(service: Service, ids: list[int]) -> Tensor:
    with torch.inference_mode():
        return service.logits(service.pad([ids]))[0]


def _p_true(service: Service, ids: list[int], case: Case) -> float:
    return round(float(_logits(service, ids).softmax(-1)[case.text.label]), 4)


def _recording(service: Service, ids: list[int]) -> Recording:
    with record_attention(service.model, tokenizer=service.tokenizer) as seen:
        _logits(service, ids)
    return seen
