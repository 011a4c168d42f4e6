"""Defending a model and loading it defended, and recording or replacing its attention."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from . import saving
from .defences.recommended import FOR_CLASSIFIERS, FOR_GENERATORS
from .engine.backbones import check_model, find_backbones, generates, peft_model_around, select_backbones
from .engine.hooks import Defence, Target
from .engine.installation import Installation, installations_on
from .engine.interception import observing
from .engine.layer import Recording
from .engine.plan import Plan, plan_defences
from .engine.switching import lock
from .engine.tokens import SpecialTokens


def defend(model: nn.Module, *defences: Defence, tokenizer: Any = None, seed: int | None = None) -> Handle:
    """Put defences on a model, for every thread that calls it, until the handle is removed.

    Args:
        model: A Hugging Face or peft model. Its weights and configuration are not touched.
        defences: Settings such as ``DynamicAttention(beta=0.6)``. If you pass none, `defend` uses dynamic attention
            with β = 0.6, in the form that suits this kind of model. No two may override the same hook.
        tokenizer: The model's tokenizer. Dynamic attention and `KnownWords` need it.
        seed: Makes the draws repeatable, for experiments. Give none in service, where they must be unpredictable.

    Returns:
        A `Handle`, which removes the defences and can be used in a ``with`` block.

    Raises:
        UnsupportedModelError: The defence cannot apply to this model or backend.
        ValueError: The model is defended already, or lacks a layer or decoder that was asked for.

    >>> with defend(model, tokenizer=tokenizer):
    ...     logits = model(**batch).logits
    """
    check_model(model)
    for defence in defences:
        if not isinstance(defence, Defence):
            raise TypeError(f"defend needs DynamicAttention(...) or another defence, not {defence!r}")
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer or None, not {seed!r}")

    is_generator = generates(model)
    if not defences:
        defences = (FOR_GENERATORS,) if is_generator else (FOR_CLASSIFIERS,)

    with lock:
        if is_defended(model):
            raise ValueError("the model is already defended: remove that handle, or give both defences to one defend()")
        # Find the stacks of layers, decide what each defence does in each, and wrap them.
        backbones = find_backbones(model)
        target = Target(model, tokenizer, stacks=len(backbones), generates=is_generator, defences=defences)
        plans = plan_defences(target, backbones, seed)
        saver = partial(saving.saver, defences=defences, tokenizer=tokenizer)
        installation = Installation(target, backbones=backbones, plans=plans, saver=saver)
        installation.install()
    return Handle(installation)


class Handle:
    """A defence that is on. Call `remove`, or leave its ``with`` block, to switch it off.

    >>> handle = defend(model, tokenizer=tokenizer)
    >>> handle.remove()
    >>> is_defended(model)
    False
    """

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    def remove(self) -> None:
        """Restore the model exactly. A forward pass under way ends defended. A second call does nothing."""
        self._installation.remove()

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def is_defended(model: nn.Module) -> bool:
    """Whether a defence is on the model, or on a model within it.

    >>> with defend(model, tokenizer=tokenizer):
    ...     is_defended(model)
    True
    """
    return bool(active_defences(model))


def active_defences(model: nn.Module) -> tuple[Defence, ...]:
    """The defences that are on the model, or on a model within it. An undefended model has none.

    >>> with defend(model, DefensiveDropout(0.2)):
    ...     active_defences(model)
    (DefensiveDropout(rate=0.2, decoder=False),)
    """
    check_model(model)
    return tuple(defence for installation in installations_on(model) for defence in installation.defences)


def load(folder: str | Path, *kinds: type[Defence], seed: int | None = None, **options: Any) -> tuple[Any, Any]:
    """Load a saved model with its defence on. No pickle is read, and no code that comes with a model is run.

    Args:
        folder: Where a defended or hardened model's ``save_pretrained`` wrote, or its name on the hub.
        kinds: The classes of your own defences, if it was saved with any.
        seed: As in `defend`. A seed is never saved, as it would tell the draws to anyone who has the folder.
        options: For ``from_pretrained``, such as ``dtype`` or ``device_map``.

    Returns:
        The model in evaluation mode, and its tokenizer, or None if it was saved without one.

    Raises:
        ValueError: The folder was not saved defended or hardened, is damaged, or was overwritten by another save.

    >>> with defend(model, tokenizer=tokenizer):
    ...     model.save_pretrained("defended")
    >>> model, tokenizer = load("defended")
    >>> is_defended(model)
    True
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

    Yields:
        A `Recording`, which fills as the model runs.

    >>> with record_attention(model, tokenizer=tokenizer) as recording:
    ...     logits = model(**batch).logits
    >>> len(recording.maps) == model.config.num_hidden_layers
    True
    """
    recording = Recording()
    specials = SpecialTokens.of(tokenizer)
    plans = []
    for backbone in select_backbones(find_backbones(model), decoder):
        peft_model = peft_model_around(backbone, model)
        plans.append(Plan(backbone, peft_model, specials=specials, recording=recording, records_maps=maps))
    with observing(plans):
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
    backbone, *others = select_backbones(find_backbones(model), decoder=False)
    if others:
        raise ValueError(f"{type(model).__name__} holds several encoders: pass the one whose maps to replace")
    if not isinstance(maps, Mapping):
        if len(maps) != backbone.depth:
            raise ValueError(f"got {len(maps)} maps for {backbone.depth} layers; a dictionary can replace a few")
        maps = dict(enumerate(maps))
    if not maps or not all(isinstance(each, Tensor) and each.dim() == 4 for each in maps.values()):
        raise ValueError("each replacement must be a [texts, heads, queries, keys] tensor")

    plan = Plan(backbone, peft_model_around(backbone, model))
    for layer, replacement in maps.items():
        plan.replacements[backbone.layer_index(layer)] = replacement
    with observing([plan]):
        yield
