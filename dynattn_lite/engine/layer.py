"""What happens to one layer's attention: it may be replaced, scored, weighed and recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import rectify
from .batch import Batch
from .draws import mix

if TYPE_CHECKING:
    from .hooks import Defence
    from .sdpa import Attention

ALL = slice(None)


def part(tensor: Tensor, *index: slice) -> Tensor:
    """Index a tensor, unless all of it is wanted: on a short text, such calls are most of the defence's cost."""
    return tensor if all(each.stop is None for each in index) else tensor[index]


@dataclass
class Recording:
    """One entry per layer that ran, in order. Further forward passes add further entries.

    Keys include a tuned prefix, which comes first.

    Attributes:
        maps: ``[texts, heads, queries, keys]`` attention, before any weakening or dropout.
        scores: ``[texts, keys]`` float32 scores, by the defence's ranking or else the paper's.
        chosen: ``[texts, keys]``, True for the tokens that the defence weakened.
        candidates: ``[texts, keys]``, True for the tokens that it could have chosen.

    >>> with defend(model, tokenizer=tokenizer), record_attention(model, maps=False) as recording:
    ...     logits = model(**batch).logits
    >>> weakened_in_first_layer = batch["input_ids"][recording.chosen[0]]
    """

    maps: list[Tensor] = field(default_factory=list, repr=False)
    scores: list[Tensor] = field(default_factory=list, repr=False)
    chosen: list[Tensor] = field(default_factory=list, repr=False)
    candidates: list[Tensor] = field(default_factory=list, repr=False)


@dataclass
class Site:
    """A place where the model would drop, numbered within its pass. A large map comes in pieces."""

    defence: Defence
    prepared: Any
    number: int = -1
    rows: slice = field(default_factory=lambda: ALL)
    queries: slice = field(default_factory=lambda: ALL)

    def next(self) -> Site:
        self.number += 1
        return self

    def drop(self, x: Tensor, rows: slice = ALL, queries: slice = ALL) -> Tensor:
        self.rows, self.queries = rows, queries
        return self.defence.at_dropout(x, self)


class Layer:
    """One layer's attention in one forward pass. A large batch comes a few texts at a time.

    Attributes:
        index: The layer's number, from 0.
        batch: The whole batch.
        rows: Which of its texts these are.
        prepared: What the defence's `prepare` returned.

    >>> @dataclass(frozen=True)
    ... class Flicker(Defence):
    ...     def weigh_keys(self, scores, layer):
    ...         return 1 - layer.text * layer.uniform()
    """

    def __init__(self, batch: Batch, index: int = -1) -> None:
        self.batch, self.index = batch, index
        self.prepared: Any = None
        self.weigher: Defence | None = None
        self.mixer: Defence | None = None
        self.replacement: Tensor | None = None
        self.recordings: list[tuple[Recording, bool]] = []  # each with: keep maps?
        self.chosen: Tensor | None = None  # for recordings, where the factors alone would not tell
        self.kept: list[Tensor] | None = None  # each group of texts' factors, if a cache needs them
        self.attention: Attention | None = None  # None if the model builds its maps itself

    def look_at(self, like: Tensor, rows: slice, spans: list[slice]) -> None:
        """Turn to some texts, whose map is built a span of queries at a time. Layers may lie on several devices."""
        self.device, self.dtype, self.rows, self.spans = like.device, like.dtype, rows, spans
        self.whole: tuple[Tensor, Tensor] | None = None

    @property
    def present(self) -> Tensor:
        """``[texts, queries]``, True for all but padding."""
        return part(self.batch.present, self.rows).to(self.device)

    @property
    def text(self) -> Tensor:
        """``[texts, keys]``, True for all but padding, special and virtual tokens."""
        text = part(self.batch.text, self.rows).to(self.device)
        return pad(text, (self.batch.prefix, 0)) if self.batch.prefix else text

    def uniform(self) -> Tensor:
        """``[texts, keys]`` random numbers from 0 to 1. A seed repeats them, whatever the batch and its padding."""
        keys = mix(self.batch.keys[self.rows].to(self.device), -3)
        return mix(mix(keys[:, None], self.text.cumsum(1)), self.index) % 2**24 / 2**24

    def maps(self, span: slice, keep_logits: bool = False) -> tuple[Tensor, Tensor]:
        """The map of a span of queries, and its logits, whose memory it takes unless they are to be kept."""
        if self.whole is not None:
            return self.whole
        assert self.attention is not None
        maps, logits = self.attention.maps(self.rows, span, keep_logits)
        found = self._replace(maps), logits
        self.whole = found if len(self.spans) == 1 else None
        return found

    def attention_received(self) -> Tensor:
        zero = self.batch.zero.to(self.device)
        first, *rest = (rectify.score(self.maps(span)[0], part(self.present, ALL, span), zero) for span in self.spans)
        return sum(rest, first)

    @property
    def needs_scores(self) -> bool:
        return self.weigher is not None or bool(self.recordings)

    @property
    def needs_whole_map(self) -> bool:
        return self.replacement is not None or any(keep_maps for _, keep_maps in self.recordings)

    @property
    def only_weighs(self) -> bool:
        """Whether nothing needs the map or the factors afterwards."""
        return self.mixer is None and self.replacement is None and not self.recordings and self.kept is None

    def factors(self, builds_graph: bool = True) -> Tensor:
        """Score, weigh and record the keys. The factors scale a map's columns or, equally, the rows of V."""
        with torch.set_grad_enabled(builds_graph and torch.is_grad_enabled()):
            scores = self.attention_received() if self.weigher is None else self.weigher.score_keys(self)
        factors = torch.ones_like(scores) if self.weigher is None else self.weigher.weigh_keys(scores, self)
        if not isinstance(factors, Tensor) or factors.shape != scores.shape:
            raise ValueError(f"weigh_keys must return a tensor of the scores' shape, {list(scores.shape)}")
        for recording, keep_maps in self.recordings:
            if keep_maps:
                recording.maps.append(self.maps(ALL)[0].detach())
            recording.scores.append(scores)
            recording.chosen.append(factors != 1 if self.chosen is None else self.chosen)
            recording.candidates.append(self.text)
        if self.kept is not None:
            self.kept.append(factors)
        return factors.to(self.dtype)

    def mix(self, maps: Tensor, values: Tensor) -> Tensor:
        return maps @ values if self.mixer is None else self.mixer.mix_values(maps, values)

    def edit(self, maps: Tensor, logits: Tensor) -> Tensor:
        """A', for a model that builds its maps itself."""
        self.look_at(maps, ALL, [ALL])
        maps = self._replace(maps)
        self.whole = maps, logits
        return maps * self.factors()[:, None, None, :] if self.needs_scores else maps

    def _replace(self, maps: Tensor) -> Tensor:
        given = self.replacement
        if given is None:
            return maps
        if given.shape[1:] != maps.shape[1:] or len(given) not in (1, len(maps)):
            raise ValueError(
                f"a replacement map has shape {list(given.shape)} where the model's has {list(maps.shape)}: "
                "both texts must have the same number of tokens"
            )
        return given.to(maps).expand_as(maps)
