"""One layer's attention, as a defence sees it and as a recording keeps it."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from .. import rectify
from .attention import ALL, Attention, part
from .batch import Batch
from .draws import mix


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
        self.batch = batch
        self.index = index
        self.prepared: Any = None
        self.attention: Attention | None = None  # None if the model builds its maps itself
        self.replacement: Tensor | None = None
        self.is_recorded = False
        self.chosen: Tensor | None = None  # for recordings, where the factors alone would not tell

    def look_at(self, like: Tensor, rows: slice, spans: list[slice]) -> None:
        """Turn to some texts, whose map is built a span of queries at a time."""
        self.device = like.device  # a model's layers may lie on several devices
        self.dtype = like.dtype
        self.rows = rows
        self.spans = spans
        self.whole: tuple[Tensor, Tensor] | None = None  # the map and its logits, if one span covers all queries

    @property
    def present(self) -> Tensor:
        """``[texts, queries]``, True for all but padding."""
        return part(self.batch.present, self.rows).to(self.device)

    @property
    def text(self) -> Tensor:
        """``[texts, keys]``, True for all but padding, special and virtual tokens."""
        text = part(self.batch.text, self.rows).to(self.device)
        if self.batch.prefix:
            text = pad(text, (self.batch.prefix, 0))
        return text

    def uniform(self) -> Tensor:
        """``[texts, keys]`` random numbers from 0 to 1. A seed repeats them, whatever the batch and its padding."""
        text_keys = mix(self.batch.keys[self.rows].to(self.device), -3)  # apart from those of m and of dropout
        token_keys = mix(text_keys[:, None], self.text.cumsum(1))
        return mix(token_keys, self.index) % 2**24 / 2**24

    def maps(self, span: slice, keep_logits: bool = False) -> tuple[Tensor, Tensor]:
        """The map of a span of queries, and its logits. The map overwrites the logits, unless they are to be kept."""
        if self.whole is not None:
            return self.whole
        assert self.attention is not None
        maps, logits = self.attention.maps(self.rows, span, keep_logits)
        maps = self.replaced(maps)
        if len(self.spans) == 1:
            self.whole = maps, logits
        return maps, logits

    def attention_received(self) -> Tensor:
        """``[texts, keys]``, the paper's score: the attention that each key receives from all heads and queries."""
        zero = self.batch.zero.to(self.device)
        scores = []
        for span in self.spans:
            queries = part(self.present, ALL, span)
            scores.append(rectify.score(self.maps(span)[0], queries, zero))
        return sum(scores[1:], scores[0])

    def replaced(self, maps: Tensor) -> Tensor:
        """The map that `replace_attention` gave for this layer, or else the model's own."""
        given = self.replacement
        if given is None:
            return maps
        if given.shape[1:] != maps.shape[1:] or len(given) not in (1, len(maps)):
            raise ValueError(
                f"a replacement map has shape {list(given.shape)} where the model's has {list(maps.shape)}: "
                "both texts must have the same number of tokens"
            )
        return given.to(maps).expand_as(maps)
