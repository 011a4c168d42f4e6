"""The three things to do to a model's attention: defend it, record it, replace it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

from torch import Tensor, nn

from .defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from .defences.words import WordList
from .engine.attach import Backbone, Edits, UnsupportedModelError, find_backbones, head_dropouts, observers
from .engine.draws import KeySource
from .engine.layer import Recording
from .engine.switching import Wrapper, lock, note_in_calls
from .engine.tokens import SpecialTokens, virtual_tokens

_Kind = TypeVar("_Kind", DynamicAttention, DefensiveDropout, ProTransformer, KnownWords)


class _Removed(list[Edits]):
    """A removed defence, as the calls that began under it hold it. Unlike a list, it can be watched for its end."""


class Handle:
    """A defence that is on. Call `remove`, or leave its ``with`` block, to switch it off."""

    def __init__(self, edits: list[Edits], wrappers: list[Wrapper]) -> None:
        self._edits, self._wrappers = edits, wrappers
        self._on = True
        try:
            for each in edits:
                each.backbone.acquire(each)
            for wrapper in wrappers:
                wrapper.install()
            if edits[0].defends:  # only now, when no new call can slip past the wrappers
                note_in_calls(edits[0].model, {each.backbone: [] for each in edits})
                for each in edits:
                    each.backbone.defence = each
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        """Restore the model exactly. Calls under way end defended. A second call does nothing."""
        with lock:
            if not self._on:
                return
            self._on = False
            removed = _Removed(each for each in self._edits if each.backbone.defence is each)
            weakref.finalize(removed, self._unwrap)  # when this returns, or else with the last of those calls
            try:
                if removed:
                    note_in_calls(removed[0].model, {each.backbone: removed for each in removed})
            finally:
                for each in removed:
                    each.backbone.defence = None

    def _unwrap(self) -> None:
        with lock:
            for wrapper in self._wrappers:
                wrapper.remove()
            for each in self._edits:
                each.backbone.release(each)

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def defend(model: nn.Module, *defences: Defence, tokenizer: Any = None, seed: int | None = None) -> Handle:
    """Put defences on a model, for every thread that calls it, until the handle is removed.

    Args:
        model: A Hugging Face or peft model. Its weights and configuration are not touched, so
            ``save_pretrained`` saves an undefended model.
        defences: A `DynamicAttention`, a `DefensiveDropout`, or one of each: the paper's fusion.
            Or a `ProTransformer`, alone. `KnownWords` works alone or with any of these.
        tokenizer: The model's tokenizer. Dynamic attention and `KnownWords` need it.
        seed: Makes the sequence of draws repeatable. Without it they are unpredictable.

    Raises:
        UnsupportedModelError: The defence cannot apply to this model or backend.
        ValueError: The model is defended already, or lacks a layer or decoder that was asked for.
    """
    if not defences or not all(isinstance(defence, Defence) for defence in defences):
        raise TypeError(f"defend needs DynamicAttention(...) or another defence, not {defences!r}")
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer or None, not {seed!r}")
    attention, dropout = _only(defences, DynamicAttention), _only(defences, DefensiveDropout)
    known = _only(defences, KnownWords)
    if (robust := _only(defences, ProTransformer)) and (attention or dropout):
        raise ValueError("ProTransformer renormalises attention, which would undo dynamic attention or dropout")
    with lock:
        backbones = find_backbones(model)
        if any(backbone.defence for backbone in backbones):
            raise ValueError("the model is already defended: remove that handle, or give both defences to one defend()")
        if attention and tokenizer is None:
            raise ValueError("dynamic attention needs tokenizer=..., to tell special tokens from text")
        if known and tokenizer is None:
            raise ValueError("KnownWords needs tokenizer=..., to tell which tokens spell a word")
        if known and len(backbones) > 1:
            raise UnsupportedModelError("KnownWords needs one stack of layers: a decoder would still read hidden words")
        if known and virtual_tokens(model)[0]:
            raise UnsupportedModelError("KnownWords reads input_ids, and a tuned prompt turns them into embeddings")
        specials, source = SpecialTokens.of(tokenizer), KeySource(seed)
        edits = {
            backbone: Edits(backbone, model, specials, tokenizer=tokenizer, source=source) for backbone in backbones
        }
        if attention:
            for backbone in _parts(backbones, attention.decoder):
                edits[backbone].attention = attention
                edits[backbone].layers = frozenset(_indices(attention.layers or range(backbone.depth), backbone))
        if dropout:
            for backbone in _parts(backbones, dropout.decoder):
                edits[backbone].dropout = dropout
        if robust:
            for backbone in _parts(backbones, robust.decoder):
                edits[backbone].robust = robust
        last = edits[backbones[-1]]
        last.known = WordList(tokenizer, known.words) if known else None
        heads = [Wrapper(module, last.drop_in_head) for module in head_dropouts(model, backbones) if last.dropout]
        return Handle([each for each in edits.values() if each.defends], heads)


@contextmanager
def record_attention(
    model: nn.Module, *, tokenizer: Any = None, maps: bool = True, decoder: bool = False
) -> Iterator[Recording]:
    """Record each layer's self-attention in this thread's calls, with or without a defence.

    Args:
        model: A Hugging Face or peft model.
        tokenizer: Leaves special tokens out of the candidates. A defence's own is used if there is one.
        maps: False keeps scores and choices alone, which saves memory on long texts.
        decoder: In an encoder-decoder model, also record the decoder.
    """
    recording, specials = Recording(), SpecialTokens.of(tokenizer)
    with lock:
        edits = [Edits(b, model, specials, recording=(recording, maps)) for b in _parts(find_backbones(model), decoder)]
        handle = Handle(edits, [])
    with handle, _observing(edits):
        yield recording


@contextmanager
def replace_attention(model: nn.Module, maps: Sequence[Tensor] | Mapping[int, Tensor]) -> Iterator[None]:
    """Use the given maps in place of the model's own, in this thread's calls.

    Args:
        model: A Hugging Face or peft model. In an encoder-decoder model, the encoder's maps are replaced.
        maps: One ``[texts, heads, queries, keys]`` map per layer, as in `Recording.maps`, or a
            dictionary from layer index to map. A map of one text serves a whole batch.
    """
    with lock:
        backbone, *others = _parts(find_backbones(model), decoder=False)
        if others:
            raise ValueError(f"{type(model).__name__} holds several encoders: pass the one whose maps to replace")
        if not isinstance(maps, Mapping):
            if len(maps) != backbone.depth:
                raise ValueError(f"got {len(maps)} maps for {backbone.depth} layers; a dictionary can replace a few")
            maps = dict(enumerate(maps))
        if not maps or not all(isinstance(each, Tensor) and each.dim() == 4 for each in maps.values()):
            raise ValueError("each replacement must be a [texts, heads, queries, keys] tensor")
        replacements = dict(zip(_indices(list(maps), backbone), maps.values(), strict=True))
        edits = [Edits(backbone, model, SpecialTokens(), replacements=replacements)]
        handle = Handle(edits, [])
    with handle, _observing(edits):
        yield


@contextmanager
def _observing(edits: list[Edits]) -> Iterator[None]:
    token = observers.set((*observers.get(), *edits))
    try:
        yield
    finally:
        observers.reset(token)


def _only(defences: Sequence[Defence], kind: type[_Kind]) -> _Kind | None:
    matching = [defence for defence in defences if isinstance(defence, kind)]
    if len(matching) > 1:
        raise ValueError(f"defend takes one {kind.__name__}, not {len(matching)}")
    return matching[0] if matching else None


def _parts(backbones: list[Backbone], decoder: bool) -> list[Backbone]:
    if decoder and not any(backbone.is_decoder for backbone in backbones):
        raise ValueError(f"decoder=True is for encoder-decoder models, and {backbones[0].name} is not one")
    return [backbone for backbone in backbones if decoder or not backbone.is_decoder]


def _indices(layers: Sequence[int], backbone: Backbone) -> list[int]:
    for layer in layers:
        if not -backbone.depth <= layer < backbone.depth:
            raise ValueError(f"{backbone.name} has layers 0 to {backbone.depth - 1}, and no layer {layer}")
    return [layer % backbone.depth for layer in layers]
