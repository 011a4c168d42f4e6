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
    """A text's own tokens, without special and virtual ones, their ``[layers, tokens]`` scores A_s, and its logits.

    `places` says where those tokens lie in the encoded text.
    """

    ids: Tensor
    scores: Tensor
    logits: Tensor
    places: list[int]

    def attentive(self, layers: int = LAYERS, top: int = TOP) -> list[int]:
        """The most-attended tokens of each of the last layers, in order, with any repeats."""
        places = self.scores[-layers:].argsort(dim=1, descending=True, stable=True)[:, :top]
        return self.ids[places].flatten().tolist()

    def overlap(self, other: Attended) -> float:
        """The share of the two texts' attentive tokens that both have."""
        ours, theirs = set(self.attentive()), set(other.attentive())
        if not ours and not theirs:
            return 1.0
        return len(ours & theirs) / len(ours | theirs)

    def deviation(self) -> float:
        """σ(A_s) in the least even of the last layers. A_s is scaled to a mean of 1, whatever the number of heads."""
        if len(self.ids) < 2:
            return 0.0
        last = self.scores[-LAYERS:]
        return float((last.std(dim=1) / last.mean(dim=1)).max())


def attend(service: Service, rows: Sequence[list[int]], seeds: Sequence[int] | None = None) -> list[Attended]:
    """Run encoded texts through a classifier, with whatever defence is on it. `seeds` fixes each one's draws."""

    def run(batch: Sequence[int]) -> list[Attended]:
        with row_seeds([seeds[i] for i in batch]) if seeds else nullcontext():
            return attend_together(service, [rows[i] for i in batch])

    indices = range(len(rows))
    if service.fills_batches:
        return service.map_batches(run, indices, lambda i: len(rows[i]))
    size = max(1, service.batch_tokens // max(map(len, rows), default=1))
    attended = []
    for start in range(0, len(rows), size):
        attended.extend(run(indices[start : start + size]))
    return attended


def attend_together(service: Service, rows: Sequence[list[int]]) -> list[Attended]:
    """The same, in one forward pass."""
    batch = service.pad(rows)
    with record_attention(service.model, tokenizer=service.tokenizer, maps=False) as seen, torch.no_grad():
        logits = service.logits(batch)
    ids = batch["input_ids"].cpu()
    real = slice(-ids.shape[1], None)  # virtual tokens come first
    scores = torch.stack(seen.scores, 1)[..., real].cpu()
    attended = []
    for row, is_text in enumerate(seen.candidates[0][:, real].cpu()):
        places = is_text.nonzero()[:, 0].tolist()
        attended.append(
            Attended(ids=ids[row, places], scores=scores[row][:, places], logits=logits[row], places=places)
        )
    return attended
