"""How stock models compute attention, and how to step in without changing their code.

A *backbone* is one stack of layers with its embeddings: ``BertModel``, or either half of T5. Its
``forward`` is wrapped to read the tokens. Each innermost attention module's ``forward`` is wrapped
to switch on a ``TorchFunctionMode``, which catches the module's one softmax or fused attention.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers import Cache, PreTrainedModel

from .. import rectify
from ..defences import DefensiveDropout, DynamicAttention, ProTransformer, Ranker
from ..defences.words import WordList
from . import switching
from .draws import KeySource, mix, uniform
from .dropout import Dropper
from .layer import Layer, Recording
from .sdpa import Attention
from .switching import Wrapper
from .tokens import Positions, SpecialTokens, virtual_tokens

_CROSS_ATTENTION = re.compile(r"cross_?att|EncDecAttention|encoder_attn")
_SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm, Tensor.bmm)
_BACKENDS = "load it with attn_implementation='sdpa' or 'eager'"
_NO_TRACING = (
    "a model cannot be exported, traced or run on tensors without values while it is defended, recorded or replaced: "
    "a graph would freeze one call's draws and choices. Use torch.compile, or remove the defence first"
)


class UnsupportedModelError(ValueError):
    """The model, its attention backend or this way of calling it cannot be defended."""


@dataclass(eq=False)
class Edits:
    """What one ``defend``, ``record_attention`` or ``replace_attention`` asks of one backbone."""

    backbone: Backbone
    model: nn.Module
    specials: SpecialTokens
    attention: DynamicAttention | None = None
    layers: frozenset[int] = frozenset()
    dropout: DefensiveDropout | None = None
    robust: ProTransformer | None = None
    known: WordList | None = None
    tokenizer: Any = None
    source: KeySource = field(default_factory=lambda: KeySource(None))
    recording: tuple[Recording, bool] | None = None
    replacements: dict[int, Tensor] = field(default_factory=dict)

    @property
    def defends(self) -> bool:
        return bool(self.attention or self.dropout or self.robust or self.known)

    def drop_in_head(self, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
        """The classifier's own dropout runs after the backbone, on the draws of that pass."""
        owner, dropper = _last_dropper.get()
        if not dropper or owner != id(self) or self.backbone.edits_here()[:1] != [self]:
            return forward(x)
        _refuse_tracing(x)
        return dropper(x)


# A defence belongs to the model. Everything else belongs to the calling thread.
observers: ContextVar[tuple[Edits, ...]] = ContextVar("observers", default=())
_current: ContextVar[Pass | None] = ContextVar("current_pass", default=None)
_last_dropper: ContextVar[tuple[int, Dropper | None]] = ContextVar("last_dropper", default=(0, None))


class Backbone:
    """One stack of layers, wrapped for as long as any edits use it."""

    def __init__(self, module: PreTrainedModel, attentions: list[nn.Module], is_decoder: bool) -> None:
        self.module, self.attentions, self.is_decoder = module, attentions, is_decoder
        self.name = type(module).__name__
        config = module.config
        self.causal = is_decoder or any(getattr(attention, "is_causal", False) for attention in attentions)
        shared = getattr(config, "inner_group_num", 0)  # ALBERT runs one module as every layer
        self.depth = config.num_hidden_layers * shared if shared else len(attentions)
        self.arguments = list(inspect.signature(MethodType(type(module).forward, module)).parameters)
        if "input_ids" not in self.arguments:
            raise UnsupportedModelError(f"{self.name} takes no input_ids: only text models are supported")
        if config._attn_implementation not in ("sdpa", "eager", None):
            raise UnsupportedModelError(f"the {config._attn_implementation} backend hides its maps: {_BACKENDS}")
        self.defence: Edits | None = None
        self.users: list[Edits] = []
        self.wrappers: list[Wrapper] = []

    def acquire(self, edits: Edits) -> None:
        self.users.append(edits)
        if not self.wrappers:
            self.wrappers = [Wrapper(attention, self._run_attention) for attention in self.attentions]
            self.wrappers.append(Wrapper(self.module, self._run))
            for wrapper in self.wrappers:
                wrapper.install()

    def release(self, edits: Edits) -> None:
        if edits in self.users:
            self.users.remove(edits)
        if not self.users:
            for wrapper in self.wrappers:
                wrapper.remove()
            self.wrappers = []

    @torch.compiler.disable
    def edits_here(self) -> list[Edits]:
        """The defence that this thread's call began with, then this thread's own edits."""
        with switching.lock:
            defence = switching.noted(self, [self.defence])
        return [e for e in (*defence, *observers.get()) if e is not None and e.backbone is self]

    def _run(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A strict export reads this code and never runs it. The flag alone is shared by all threads.
        if torch.compiler.is_dynamo_compiling() and getattr(torch.compiler, "is_exporting", bool)():
            raise UnsupportedModelError(_NO_TRACING)
        inputs = dict(zip(self.arguments, args, strict=False)) | kwargs
        tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
        edits = [] if tokens is None else self.edits_here()  # the model says what is missing
        if edits:
            _refuse_tracing(tokens)
        this = Pass(self, edits, inputs)
        if this.changed_inputs:
            args, kwargs = (), inputs | this.changed_inputs
        token = _current.set(this)
        try:
            with this if this.dropper else nullcontext():
                output = forward(*args, **kwargs)
        finally:
            _current.reset(token)
        if edits and not this.layers_run:
            raise UnsupportedModelError(f"{self.name} ran without calling its attention modules")
        if this.dropper:
            _last_dropper.set((id(edits[0]), this.dropper))
        return output

    def _run_attention(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        this = _current.get()
        if this is not None and this.backbone is self:
            return this.run_layer(forward, args, kwargs) if this.edits else forward(*args, **kwargs)
        if self.edits_here():
            raise UnsupportedModelError(
                f"a layer of {self.name} ran outside its forward pass, as gradient checkpointing makes it do; "
                "call the whole model, with checkpointing off"
            )
        return forward(*args, **kwargs)  # the call began before another thread wrapped the model


class Pass(TorchFunctionMode):
    """One call of a backbone: its tokens, its draws, and the torch calls to catch."""

    def __init__(self, backbone: Backbone, edits: list[Edits], inputs: dict[str, Any]) -> None:
        super().__init__()
        self.backbone, self.edits = backbone, edits
        self.layers_run = self.maps_caught = 0
        self.layer: Layer | None = None
        self.awaits_values = False  # a model that builds its own map multiplies it by the values next
        self.dropper: Dropper | None = None
        self.ranker: Ranker | None = None
        self.changed_inputs: dict[str, Tensor] = {}
        if not edits:
            return
        lead = edits[0]  # the defence, if there is one
        prompt, self.prefix = virtual_tokens(lead.model)
        specials = next((e.specials for e in edits if e.specials.ids), lead.specials)
        mask = inputs.get("attention_mask")
        if (input_ids := inputs.get("input_ids")) is not None:
            self.positions = specials.in_ids(input_ids, mask)
        else:
            if backbone.is_decoder:  # the tokenizer does not frame a decoder's input
                specials = SpecialTokens(specials.ids)
            table = backbone.module.get_input_embeddings()
            self.positions = specials.in_embeddings(inputs["inputs_embeds"], mask, table, prompt)
        present = self.positions.present
        if not present.numel():
            raise ValueError("the input holds no token at all; give an empty text at least one padding token")
        if lead.known:
            self._hide_unknown_words(lead.known, inputs)
        if lead.attention or lead.dropout:
            keys = lead.source.keys(len(present), present.device)
            if lead.attention:
                first, low, high = rectify.rank_bounds(lead.attention, self.positions.text.sum(1))
                m = uniform(mix(keys, torch.arange(backbone.depth, device=keys.device)[:, None]), low, high)
                self.ranks = rectify.ranks_to_weaken(first, m, present.shape[1]).unbind()
                self.ranker = lead.attention.ranker(lead.tokenizer, input_ids, self.positions.text, keys)
            if lead.dropout:
                self.dropper = Dropper(lead.dropout.rate, keys, present)

    def _hide_unknown_words(self, known: WordList, inputs: dict[str, Any]) -> None:
        ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
        if ids is None:
            raise UnsupportedModelError("KnownWords reads input_ids, and this model is given embeddings")
        # The cache's argument has other names in other versions of transformers.
        if any(isinstance(each, Cache) and each.get_seq_length() > self.prefix for each in inputs.values()):
            raise UnsupportedModelError("KnownWords cannot read the words in a cache; pass use_cache=False")
        present, text = self.positions.present, self.positions.text
        unknown = known.missing(ids, text)
        # A decoder's first token would have nothing left to attend to.
        hidden = unknown & (present.cumsum(1) > 1) if self.backbone.causal else unknown
        self.positions = Positions(present & ~hidden, text & ~unknown)
        mask = F.pad(present.long(), (self.prefix, 0), value=1) if mask is None else mask.to(ids.device)
        self.changed_inputs = {
            "attention_mask": mask.masked_fill(F.pad(hidden, (mask.shape[1] - hidden.shape[1], 0)), 0),
            "input_ids": ids.masked_fill(unknown, known.blank),  # a head may read a hidden token's own vector
        }

    def run_layer(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        index, lead = self.layers_run, self.edits[0]
        self.layers_run += 1
        layer = Layer(self.positions, causal=self.backbone.causal, robust=lead.robust)
        if index in lead.layers:
            layer.defence, layer.ranks = lead.attention, self.ranks[index]
            if ranker := self.ranker:
                layer.rerank = lambda scores, rows: ranker(scores, rows, index)
        for edits in self.edits:
            layer.replacement = edits.replacements.get(index, layer.replacement)
            layer.recordings += [edits.recording] if edits.recording else []
        if not layer.needs_scores and layer.replacement is None and not self.dropper and not layer.robust:
            return forward(*args, **kwargs)
        self.layer, self.maps_caught = layer, 0
        with nullcontext() if self.dropper else self:
            output = forward(*args, **kwargs)
        self.layer = None
        if self.maps_caught != 1:
            raise UnsupportedModelError(
                f"layer {index} of {self.backbone.name} made {self.maps_caught} attention maps, not one. "
                f"If it uses another attention backend, {_BACKENDS}"
            )
        if self.awaits_values:
            raise UnsupportedModelError(f"layer {index} of {self.backbone.name} mixes its values in an unknown way")
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            attention = Attention(*args, **kwargs)
            shape = (*attention.shape[:3], -1)
            if self.positions.present.shape[1] == 1:
                attention = attention.with_one_query()
            return attention.run(self._catch(attention.shape, attention.query.device), self.dropper).reshape(shape)
        # A two-dimensional site, such as DeBERTa's table of positions, belongs to no one text.
        if func is F.dropout and self.dropper and args[0].dim() > 2:
            return self.dropper(args[0])
        if self.awaits_values and self.layer and func in _PRODUCTS:
            self.awaits_values = False
            return self.layer.mix(*args)
        result = func(*args, **kwargs)
        if self.layer is not None and func in _SOFTMAXES:
            layer = self._catch(result.shape, result.device)
            if layer.released_ranking and layer.causal:
                raise UnsupportedModelError("ranking='released' on a causal model needs attn_implementation='sdpa'")
            self.awaits_values = layer.robust is not None
            return layer.edit(result, args[0] if args else kwargs["input"])
        return result

    def _catch(self, shape: tuple[int, ...], device: torch.device) -> Layer:
        layer = self.layer
        if layer is None:  # cross-attention, which only dropout touches
            return Layer(self.positions)
        self.maps_caught += 1
        texts, length = self.positions.present.shape
        rows_fit = len(shape) == 4 and (shape[0], shape[2]) == (texts, length)
        if rows_fit and (shape[3] in (length, length + self.prefix) or not layer.needs_scores):
            return _moved(layer, device)
        if rows_fit and self.backbone.causal and shape[3] > length:
            raise UnsupportedModelError(
                "a decoder that generates from its cache has one query per step, so tokens cannot be ranked "
                "by the attention of the whole text; pass use_cache=False"
            )
        raise UnsupportedModelError(
            f"{self.backbone.name} made an attention map of shape {list(shape)}, "
            f"not [{texts}, heads, {length}, {length}]: only full attention is supported"
        )


@torch.compiler.disable
def _refuse_tracing(x: Any) -> None:
    """It comes before any draw, so no cache ever holds a tracer's tensor."""
    if (
        torch.jit.is_tracing()
        or get_proxy_mode()
        or isinstance(x, FakeTensor | torch.fx.Proxy)
        or isinstance(torch.empty(0), FakeTensor)
        or x.is_meta
        or (x.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        raise UnsupportedModelError(_NO_TRACING)


def _moved(layer: Layer, device: torch.device) -> Layer:
    """Follow a model whose layers are spread over several devices."""
    if layer.positions.present.device != device:
        layer.positions = Positions(layer.positions.present.to(device), layer.positions.text.to(device))
        layer.ranks = None if layer.ranks is None else layer.ranks.to(device)
    return layer


def find_backbones(model: nn.Module) -> list[Backbone]:
    """The model's backbones, reusing any that are wrapped already."""
    if not isinstance(model, nn.Module):
        hint = " For a pipeline, pass pipeline.model." if hasattr(model, "model") else ""
        raise TypeError(f"model must be a Hugging Face PyTorch model, not {type(model).__name__}.{hint}")
    found: dict[PreTrainedModel, list[nn.Module]] = {}
    with_cross_attention = set()
    for owner, path, attention in _attention_modules(model, None, ""):
        if _CROSS_ATTENTION.search(path):
            with_cross_attention.add(owner)
        else:
            found.setdefault(owner, []).append(attention)
    if not found:
        raise UnsupportedModelError(f"{type(model).__name__} holds no Hugging Face attention layers")
    return [
        _wrapped_backbone(owner) or Backbone(owner, attentions, owner in with_cross_attention and len(found) > 1)
        for owner, attentions in found.items()
    ]


def head_dropouts(model: nn.Module, backbones: list[Backbone]) -> list[nn.Module]:
    inside = {module for backbone in backbones for module in backbone.module.modules()}
    return [module for module in model.modules() if isinstance(module, nn.Dropout) and module not in inside]


def _attention_modules(
    module: nn.Module, owner: PreTrainedModel | None, path: str
) -> Iterator[tuple[PreTrainedModel, str, nn.Module]]:
    """Each innermost attention module, with its path and the nearest Hugging Face model around it."""
    owner = module if isinstance(module, PreTrainedModel) else owner
    inner = [a for name, child in module.named_children() for a in _attention_modules(child, owner, f"{path}.{name}")]
    yield from inner
    if not inner and owner is not None and type(module).__name__.endswith("Attention"):
        yield owner, path, module


def _wrapped_backbone(module: nn.Module) -> Backbone | None:
    forward = vars(module).get("forward")
    while forward is not None:
        owner = getattr(forward.around, "__self__", None) if isinstance(forward, Wrapper) else None
        if isinstance(owner, Backbone):
            return owner
        forward = getattr(forward, "__wrapped__", None)
    return None
