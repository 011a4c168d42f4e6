"""Finding a model's backbones, and stepping into them without changing their code.

A *backbone* is one stack of layers with its embeddings: ``BertModel``, or either half of T5. Its
``forward`` is wrapped to begin a `Pass`, and each innermost attention module's to run under that pass.
"""

import inspect
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from . import switching
from .decoding import keep_factors
from .forward_pass import Pass
from .layer import Site
from .plan import Plan, observers
from .refusals import BACKENDS, NO_TRACING, UnsupportedModelError, refuse_tracing
from .switching import Wrapper

_CROSS_ATTENTION = re.compile(r"cross_?att|EncDecAttention|encoder_attn")


class _Thread(threading.local):
    """Unlike a context variable, torch.compile can read it without breaking the graph."""

    def __init__(self) -> None:
        self.backbone: Backbone | None = None
        self.current: Pass | None = None
        self.last_dropped: tuple[weakref.ref[Plan], Site] | None = None


_thread = _Thread()


class Backbone:
    """One stack of layers, wrapped for as long as any plan uses it."""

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
            raise UnsupportedModelError(f"the {config._attn_implementation} backend hides its maps: {BACKENDS}")
        self.defence: Plan | None = None
        self.users: list[Plan] = []
        self.wrappers: list[Wrapper] = []

    def acquire(self, plan: Plan) -> None:
        self.users.append(plan)
        if not self.wrappers:
            self.wrappers = [Wrapper(attention, self._run_attention) for attention in self.attentions]
            self.wrappers.append(Wrapper(self.module, self._run))
            for wrapper in self.wrappers:
                wrapper.install()

    def release(self, plan: Plan) -> None:
        if plan in self.users:
            self.users.remove(plan)
        if not self.users:
            for wrapper in self.wrappers:
                wrapper.remove()
            self.wrappers = []

    @torch.compiler.disable
    def plans_here(self) -> list[Plan]:
        """The defence that this thread's call began with, then this thread's own plans."""
        with switching.lock:
            defence = switching.noted(self, [self.defence])
        return [plan for plan in (*defence, *observers.get()) if plan is not None and plan.backbone is self]

    def _run(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A strict export reads this code and never runs it. The flag alone is shared by all threads.
        if torch.compiler.is_dynamo_compiling() and getattr(torch.compiler, "is_exporting", bool)():
            raise UnsupportedModelError(NO_TRACING)
        this = self._begin(args, kwargs)
        if this is not None and "edit_inputs" in this.plans[0].hooks:
            args, kwargs = (), this.batch.inputs
        outer = _thread.backbone, _thread.current
        try:
            _thread.backbone, _thread.current = self, this
            with nullcontext() if this is None or this.site is None else this:
                output = forward(*args, **kwargs)
        finally:
            _thread.backbone, _thread.current = outer
        if this is not None:
            self._end(this)
        return output

    @torch.compiler.disable
    def _begin(self, args: Any, kwargs: Any) -> Pass | None:
        inputs = dict(zip(self.arguments, args, strict=False)) | kwargs
        tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
        if tokens is None or not (plans := self.plans_here()):  # the model says what is missing
            return None
        refuse_tracing(tokens)
        return Pass(plans, inputs)

    @torch.compiler.disable
    def _end(self, this: Pass) -> None:
        if not this.layers_run:
            raise UnsupportedModelError(f"{self.name} ran without calling its attention modules")
        keep_factors(this.cache, this.kept, self.depth, this.plans[0].mark)
        if this.site is not None:
            _thread.last_dropped = weakref.ref(this.plans[0]), this.site

    def _run_attention(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if _thread.backbone is self:
            this = _thread.current
            return forward(*args, **kwargs) if this is None else this.run_layer(forward, args, kwargs)
        if self.plans_here():
            raise UnsupportedModelError(
                f"a layer of {self.name} ran outside its forward pass, as gradient checkpointing makes it do; "
                "call the whole model, with checkpointing off"
            )
        return forward(*args, **kwargs)  # the call began before another thread wrapped the model


def check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        hint = " For a pipeline, pass pipeline.model." if hasattr(model, "model") else ""
        raise TypeError(f"model must be a Hugging Face PyTorch model, not {type(model).__name__}.{hint}")


def generates(model: nn.Module) -> bool:
    return any(isinstance(module, PreTrainedModel) and module.can_generate() for module in model.modules())


def find_backbones(model: nn.Module) -> list[Backbone]:
    """The model's backbones, reusing any that are wrapped already."""
    check_model(model)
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
        wrapped_backbone(owner) or Backbone(owner, attentions, owner in with_cross_attention and len(found) > 1)
        for owner, attentions in found.items()
    ]


def head_dropouts(plan: Plan, backbones: list[Backbone]) -> list[Wrapper]:
    """A classifier's own dropout runs after the backbone, on the draws of that pass."""
    inside = {module for backbone in backbones for module in backbone.module.modules()}
    heads = [module for module in plan.model.modules() if isinstance(module, nn.Dropout) and module not in inside]
    return [Wrapper(module, partial(_drop_in_head, plan.mark)) for module in heads]


@torch.compiler.disable
def _drop_in_head(mark: str, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
    last = _thread.last_dropped
    if not last or not (plan := last[0]()) or plan.mark != mark or plan.backbone.plans_here()[:1] != [plan]:
        return forward(x)
    refuse_tracing(x)
    return last[1].next().drop(x)


def _attention_modules(
    module: nn.Module, owner: PreTrainedModel | None, path: str
) -> Iterator[tuple[PreTrainedModel, str, nn.Module]]:
    """Each innermost attention module, with its path and the nearest Hugging Face model around it."""
    owner = module if isinstance(module, PreTrainedModel) else owner
    inner = [a for name, child in module.named_children() for a in _attention_modules(child, owner, f"{path}.{name}")]
    yield from inner
    if not inner and owner is not None and type(module).__name__.endswith("Attention"):
        yield owner, path, module


def wrapped_backbone(module: nn.Module) -> Backbone | None:
    forward = vars(module).get("forward")
    while forward is not None:
        owner = getattr(forward.around, "__self__", None) if isinstance(forward, Wrapper) else None
        if isinstance(owner, Backbone):
            return owner
        forward = getattr(forward, "__wrapped__", None)
    return None


def has_defence(module: nn.Module) -> bool:
    return bool((backbone := wrapped_backbone(module)) and backbone.defence)
