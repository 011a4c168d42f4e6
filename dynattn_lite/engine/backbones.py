"""Finding a model's backbones. A *backbone* is one stack of layers with its embeddings, such as ``BertModel``."""

import inspect
import re
from collections.abc import Iterator
from types import MethodType
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from .refusals import BACKENDS, UnsupportedModelError

_CROSS_ATTENTION = re.compile(r"cross_?att|EncDecAttention|encoder_attn")


class Backbone:
    """One stack of layers. An encoder-decoder model has two, and the second `is_decoder`."""

    def __init__(self, module: PreTrainedModel, attentions: list[nn.Module], is_decoder: bool) -> None:
        self.module = module
        self.name = type(module).__name__
        self.attentions = attentions  # the innermost self-attention modules
        self.is_decoder = is_decoder
        self.causal = is_decoder or any(getattr(attention, "is_causal", False) for attention in attentions)
        self.arguments = list(inspect.signature(MethodType(type(module).forward, module)).parameters)

        config = module.config
        self.depth = len(attentions)
        if getattr(config, "inner_group_num", 0):  # ALBERT runs one module as every layer
            self.depth = config.num_hidden_layers * config.inner_group_num

        if "input_ids" not in self.arguments:
            raise UnsupportedModelError(f"{self.name} takes no input_ids: only text models are supported")
        if config._attn_implementation not in ("sdpa", "eager", None):
            raise UnsupportedModelError(f"the {config._attn_implementation} backend hides its maps: {BACKENDS}")

    def layer_index(self, layer: int) -> int:
        """A layer's number from 0. A negative `layer` counts from the end."""
        if not -self.depth <= layer < self.depth:
            raise ValueError(f"{self.name} has layers 0 to {self.depth - 1}, and no layer {layer}")
        return layer % self.depth


def find_backbones(model: nn.Module) -> list[Backbone]:
    """The model's backbones, in the order of its modules."""
    check_model(model)
    self_attentions: dict[PreTrainedModel, list[nn.Module]] = {}
    with_cross_attention = set()
    for owner, path, attention in _attention_modules(model, owner=None, path=""):
        if _CROSS_ATTENTION.search(path):
            with_cross_attention.add(owner)
        else:
            self_attentions.setdefault(owner, []).append(attention)
    if not self_attentions:
        raise UnsupportedModelError(f"{type(model).__name__} holds no Hugging Face attention layers")
    decoders = with_cross_attention if len(self_attentions) > 1 else set()
    return [Backbone(owner, attentions, owner in decoders) for owner, attentions in self_attentions.items()]


def select_backbones(backbones: list[Backbone], decoder: bool) -> list[Backbone]:
    """Leave out an encoder-decoder model's decoder, unless it is asked for."""
    others = [backbone for backbone in backbones if not backbone.is_decoder]
    if not decoder:
        return others
    if others == backbones:
        raise ValueError(f"decoder=True is for encoder-decoder models, and {backbones[0].name} is not one")
    return backbones


def check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        hint = " For a pipeline, pass pipeline.model." if hasattr(model, "model") else ""
        raise TypeError(f"model must be a Hugging Face PyTorch model, not {type(model).__name__}.{hint}")


def generates(model: nn.Module) -> bool:
    return any(isinstance(module, PreTrainedModel) and module.can_generate() for module in model.modules())


def is_peft_model(model: Any) -> bool:
    """Asks the class, because peft's and torch's wrappers pass unknown attributes on to the model within."""
    return hasattr(type(model), "get_base_model")


def peft_model_around(backbone: Backbone, model: nn.Module) -> nn.Module | None:
    """The peft model that runs the backbone, if `model` is one or holds one."""
    for module in model.modules():
        if is_peft_model(module) and backbone.module in module.modules():
            return module
    return None


def _attention_modules(
    module: nn.Module, owner: PreTrainedModel | None, path: str
) -> Iterator[tuple[PreTrainedModel, str, nn.Module]]:
    """Each innermost attention module, with the nearest Hugging Face model around it and its path."""
    if isinstance(module, PreTrainedModel):
        owner = module
    inner: list[tuple[PreTrainedModel, str, nn.Module]] = []
    for name, child in module.named_children():
        inner.extend(_attention_modules(child, owner, f"{path}.{name}"))
    if inner:
        yield from inner
    elif owner is not None and type(module).__name__.endswith("Attention"):
        yield owner, path, module
