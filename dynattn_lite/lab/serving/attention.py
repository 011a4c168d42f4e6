"""What a model attends to in a text, and the two summaries of it that the adaptive attacks control."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from ...api import record_attention
from ...engine.draws import row_seeds
from .service import Service

LAYERS, TOP = 6, 5  # the paper's attentive tokens: the top five of each of the last six layers


class Attended(NamedTuple):
    """A text's own tokens, without special and virtual ones, their ``[layers, tokens]`` scores A_s, and its logits."""

    ids: Tensor
    scores: Tensor
    logits: Tensor

    def attentive(self, layers: int = LAYERS, top: int = TOP) -> list[int]:
        """The most-attended tokens of each of the last layers, in order, with any repeats."""
        places = self.scores[-layers:].argsort(dim=1, descending=True, stable=True)[:, :top]
        return self.ids[places].flatten().tolist()

    def overlap(self, other: Attended) -> float:
        """The share of the two texts' attentive tokens that both have."""
        ours, theirs = set(self.attentive()), set(other.attentive())
        return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1.0

    def deviation(self) -> float:
        """σ(A_s) in the least even of the last layers. A_s is scaled to a mean of 1, whatever the number of heads."""
        last = self.scores[-LAYERS:]
        return float((last.std(dim=1) / last.mean(dim=1)).max()) if len(self.ids) > 1 else 0.0


def attend(service: Service, rows: Sequence[list[int]], seeds: Sequence[int] | None = None) -> list[Attended]:
    """Run encoded texts through a classifier, with whatever defence is on it. `seeds` fixes each one's draws."""
    found = []
    size = max(1, service.batch_tokens // max(map(len, rows), default=1))
    for start in range(0, len(rows), size):
        batch = service.pad(rows[start : start + size])
        draws = row_seeds(seeds[start : start + size]) if seeds else nullcontext()
        with record_attention(service.model, tokenizer=service.tokenizer, maps=False) as seen, torch.no_grad(), draws:
            logits = service.logits(batch)
        ids = batch["input_ids"].cpu()
        real = slice(-ids.shape[1], None)  # virtual tokens come first
        scores = torch.stack(seen.scores, 1)[..., real].cpu()
        own = seen.candidates[0][:, real].cpu()
        found += [Attended(ids[i, own[i]], scores[i][:, own[i]], logits[i]) for i in range(len(ids))]
    return found
