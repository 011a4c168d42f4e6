"""What happens to one layer's attention: it may be replaced, scored, weakened and recorded."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import rectify
from ..defences import DynamicAttention, ProTransformer
from ..defences.protransformer import robust_mean
from .products import product
from .tokens import Positions

ALL = slice(None)


def part(tensor: Tensor, *index: slice) -> Tensor:
    """Index a tensor, unless all of it is wanted: on a short text, such calls are most of the defence's cost."""
    return tensor if index.count(ALL) == len(index) else tensor[index]


@dataclass
class Recording:
    """One entry per layer that ran, in order. Further forward passes add further entries.

    Keys include a tuned prefix, which comes first.

    Attributes:
        maps: ``[texts, heads, queries, keys]`` attention, before any weakening or dropout.
        scores: ``[texts, keys]`` float32 scores, by the defence's ranking or else the paper's.
        chosen: ``[texts, keys]``, True for the tokens that the defence weakened.
        candidates: ``[texts, keys]``, True for the tokens that it could have chosen.
    """

    maps: list[Tensor] = field(default_factory=list, repr=False)
    scores: list[Tensor] = field(default_factory=list, repr=False)
    chosen: list[Tensor] = field(default_factory=list, repr=False)
    candidates: list[Tensor] = field(default_factory=list, repr=False)


@dataclass
class Layer:
    """The edits for one layer of one forward pass. `rows` and `span` pick texts and queries."""

    positions: Positions
    defence: DynamicAttention | None = None
    ranks: Tensor | None = None
    causal: bool = False
    replacement: Tensor | None = None
    recordings: list[tuple[Recording, bool]] = field(default_factory=list)  # each with: keep maps?
    robust: ProTransformer | None = None
    rerank: Callable[[Tensor, slice], Tensor] | None = None

    @property
    def needs_scores(self) -> bool:
        return self.defence is not None or bool(self.recordings)

    @property
    def needs_whole_map(self) -> bool:
        return self.replacement is not None or any(keep_maps for _, keep_maps in self.recordings)

    @property
    def released_ranking(self) -> bool:
        return self.defence is not None and self.defence.ranking == "released"

    def replace(self, maps: Tensor) -> Tensor:
        given = self.replacement
        if given is None:
            return maps
        if given.shape[1:] != maps.shape[1:] or len(given) not in (1, len(maps)):
            raise ValueError(
                f"a replacement map has shape {list(given.shape)} where the model's has {list(maps.shape)}: "
                "both texts must have the same number of tokens"
            )
        return given.to(maps).expand_as(maps)

    def score(self, maps: Tensor, logits: Tensor, rows: slice = ALL, span: slice = ALL) -> Tensor:
        if self.released_ranking:
            logits = logits if self.replacement is None else maps.float().log()
            return rectify.score_among(logits, self.positions.text[rows, span], self._candidates(maps)[rows])
        return rectify.score(maps, part(self.positions.present, rows, span))

    def choose(self, scores: Tensor, rows: slice = ALL) -> Tensor:
        if self.ranks is None:
            return torch.zeros_like(scores, dtype=torch.bool)
        candidates = part(self._candidates(scores), rows)
        if self.rerank:
            scores = self.rerank(scores, rows)
            candidates = candidates & (scores > -torch.inf)
        return rectify.select(scores, candidates, part(self.ranks, rows))

    def factors(self, chosen: Tensor, dtype: torch.dtype) -> Tensor:
        return rectify.key_factors(chosen, 1.0 if self.defence is None else self.defence.beta, dtype)

    def record(self, maps: Tensor | None, scores: Tensor, chosen: Tensor) -> None:
        for recording, keep_maps in self.recordings:
            if keep_maps and maps is not None:
                recording.maps.append(maps.detach())
            recording.scores.append(scores)
            recording.chosen.append(chosen)
            recording.candidates.append(self._candidates(scores))

    def mix(self, maps: Tensor, values: Tensor) -> Tensor:
        return product(maps, values) if self.robust is None else robust_mean(maps, values, self.robust)

    def edit(self, maps: Tensor, logits: Tensor) -> Tensor:
        """A', for a model that builds its maps itself."""
        maps = self.replace(maps)
        if not self.needs_scores:
            return maps
        scores = self.score(maps, logits)
        chosen = self.choose(scores)
        self.record(maps, scores, chosen)
        return maps * self.factors(chosen, maps.dtype)[:, None, None, :]

    def _candidates(self, like: Tensor) -> Tensor:
        text = self.positions.text
        prefix = like.shape[-1] - text.shape[1]
        return pad(text, (prefix, 0)) if prefix else text
