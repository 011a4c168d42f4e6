"""Defending a model and loading it defended, and recording or replacing its attention."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from . import saving
from .defences.recommended import FOR_CLASSIFIERS, FOR_GENERATORS
from .engine.backbones import Backbone, check_model, find_backbones, generates, has_defence, head_dropouts
from .engine.draws import KeySource
from .engine.hooks import EDITING_HOOKS, Defence, Target, hooks_of
from .engine.layer import Recording
from .engine.plan import Plan, observers
from .engine.switching import Wrapper, lock, note_in_calls
from .engine.tokens import SpecialTokens


class _Removed(list[Plan]):
    """A removed defence, as the calls that began under it hold it. Unlike a list, it can be watched for its end."""


class Handle:
    """A defence that is on. Call `remove`, or leave its ``with`` block, to switch it off.

    >>> handle = defend(model, tokenizer=tokenizer)
    >>> handle.remove()
    >>> is_defended(model)
    False
    """

    def __init__(self, plans: list[Plan], wrappers: list[Wrapper]) -> None:
        self._plans, self._wrappers = plans, wrappers
        self._on = True
        try:
            for each in plans:
                each.backbone.acquire(each)
            for wrapper in wrappers:
                wrapper.install()
            if plans[0].hooks:  # only now, when no new call can slip past the wrappers
                note_in_calls(plans[0].model, {each.backbone: [] for each in plans})
                for each in plans:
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
            removed = _Removed(each for each in self._plans if each.backbone.defence is each)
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
            for each in self._plans:
                each.backbone.release(each)

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def defend(model: nn.Module, *defences: Defence, tokenizer: Any = None, seed: int | None = None) -> Handle:
    """Put defences on a model, for every thread that calls it, until the handle is removed.

    Args:
        model: A Hugging Face or peft model. Its weights and configuration are not touched.
        defences: With none, the default setting for this kind of model. No two may override the same hook.
        tokenizer: The model's tokenizer. Dynamic attention and `KnownWords` need it.
        seed: Makes the sequence of draws repeatable. Without it they are unpredictable.

    Raises:
        UnsupportedModelError: The defence cannot apply to this model or backend.
        ValueError: The model is defended already, or lacks a layer or decoder that was asked for.

    >>> with defend(model, DynamicAttention(), DefensiveDropout(), tokenizer=tokenizer, seed=0):
    ...     logits = model(**batch).logits
    """
    if not all(isinstance(defence, Defence) for defence in defences):
        raise TypeError(f"defend needs DynamicAttention(...) or another defence, not {defences!r}")
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer or None, not {seed!r}")
    check_model(model)
    generator = generates(model)
    defences = defences or (FOR_GENERATORS if generator else FOR_CLASSIFIERS,)
    owners = _by_hook(defences)
    with lock:
        backbones = find_backbones(model)
        if any(backbone.defence for backbone in backbones):
            raise ValueError("the model is already defended: remove that handle, or give both defences to one defend()")
        specials, source = SpecialTokens.of(tokenizer), KeySource(seed)
        for defence in defences:
            defence.check(Target(model, tokenizer, len(backbones), generator, defences))
        plans = {backbone: Plan(backbone, model, specials, tokenizer, source) for backbone in backbones}
        for hook, defence in owners.items():
            for backbone in _parts(backbones, defence.decoder):
                plans[backbone].hooks[hook] = defence
                plans[backbone].layers[hook] = _indices(defence.layers or range(backbone.depth), backbone)
        last = plans[backbones[-1]]
        last.keeps_factors = generator and len(backbones) == 1 and last.backbone.causal
        heads = head_dropouts(last, backbones) if "at_dropout" in last.hooks else []
        used = [plan for plan in plans.values() if plan.hooks]
        return Handle(used, [*heads, *saving.savers(model, [b.module for b in backbones], defences, tokenizer)])


def is_defended(model: nn.Module) -> bool:
    """Whether a defence is on the model, or on a model within it.

    >>> with defend(model, tokenizer=tokenizer):
    ...     is_defended(model)
    True
    """
    check_model(model)
    return any(map(has_defence, model.modules()))


def load(folder: str | Path, *kinds: type[Defence], seed: int | None = None, **options: Any) -> tuple[Any, Any]:
    """The model, defended again, and its tokenizer. No pickle is read, and no code that comes with a model is run.

    Args:
        folder: Where a defended or hardened model's ``save_pretrained`` wrote, or its name on the hub.
        kinds: The classes of your own defences, if it was saved with any.
        seed: As in `defend`. A seed is never saved, as it would tell the draws to anyone who has the folder.
        options: For ``from_pretrained``, such as ``dtype`` or ``device_map``.

    >>> with defend(model, tokenizer=tokenizer):
    ...     model.save_pretrained("defended")
    >>> model, tokenizer = load("defended", seed=0)
    """
    defences = saving.stored_defences(folder, *kinds)
    model, tokenizer = saving.load_undefended(folder, **options)
    if defences:
        defend(model, *defences, tokenizer=tokenizer, seed=seed)
    else:
        saving.mark_hardened(model, tokenizer)
    return model, tokenizer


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

    >>> with record_attention(model, tokenizer=tokenizer) as recording:
    ...     logits = model(**batch).logits
    >>> len(recording.maps) == model.config.num_hidden_layers
    True
    """
    recording, specials = Recording(), SpecialTokens.of(tokenizer)
    with lock:
        plans = [Plan(b, model, specials, recording=(recording, maps)) for b in _parts(find_backbones(model), decoder)]
        handle = Handle(plans, [])
    with handle, _observing(plans):
        yield recording


@contextmanager
def replace_attention(model: nn.Module, maps: Sequence[Tensor] | Mapping[int, Tensor]) -> Iterator[None]:
    """Use the given maps in place of the model's own, in this thread's calls.

    Args:
        model: A Hugging Face or peft model. In an encoder-decoder model, the encoder's maps are replaced.
        maps: One ``[texts, heads, queries, keys]`` map per layer, as in `Recording.maps`, or a
            dictionary from layer index to map. A map of one text serves a whole batch.

    >>> own_token = torch.eye(batch["input_ids"].shape[1]).expand(1, model.config.num_attention_heads, -1, -1)
    >>> with replace_attention(model, {0: own_token}):
    ...     logits = model(**batch).logits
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
        plans = [Plan(backbone, model, SpecialTokens(), replacements=replacements)]
        handle = Handle(plans, [])
    with handle, _observing(plans):
        yield


@contextmanager
def _observing(plans: list[Plan]) -> Iterator[None]:
    token = observers.set((*observers.get(), *plans))
    try:
        yield
    finally:
        observers.reset(token)


def _by_hook(defences: Sequence[Defence]) -> dict[str, Defence]:
    owners: dict[str, Defence] = {}
    for defence in defences:
        name = type(defence).__name__
        if not hooks_of(defence):
            raise TypeError(f"{name} overrides none of {', '.join(EDITING_HOOKS)}, so defend cannot apply it")
        for hook in hooks_of(defence):
            if hook in owners:
                raise ValueError(f"defend takes one {type(owners[hook]).__name__}, and no {name}: both use {hook}")
            owners[hook] = defence
    return owners


def _parts(backbones: list[Backbone], decoder: bool) -> list[Backbone]:
    if decoder and not any(backbone.is_decoder for backbone in backbones):
        raise ValueError(f"decoder=True is for encoder-decoder models, and {backbones[0].name} is not one")
    return [backbone for backbone in backbones if decoder or not backbone.is_decoder]


def _indices(layers: Sequence[int], backbone: Backbone) -> list[int]:
    for layer in layers:
        if not -backbone.depth <= layer < backbone.depth:
            raise ValueError(f"{backbone.name} has layers 0 to {backbone.depth - 1}, and no layer {layer}")
    return [layer % backbone.depth for layer in layers]
