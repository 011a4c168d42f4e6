"""One call of a backbone. A ``TorchFunctionMode`` catches each attention module's one softmax or fused attention."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers import Cache

from . import decoding, switching
from .batch import Batch
from .hooks import Defence
from .layer import Layer, Site
from .plan import Plan
from .refusals import BACKENDS, UnsupportedModelError
from .sdpa import Attention
from .tokens import Positions, SpecialTokens, virtual_tokens

_SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm, Tensor.bmm)


class Pass(TorchFunctionMode):
    def __init__(self, plans: list[Plan], inputs: dict[str, Any]) -> None:
        super().__init__()
        self.plans, lead = plans, plans[0]  # the defence, if there is one
        self.backbone = backbone = lead.backbone
        self.layers_run = self.maps_caught = 0
        self.layer: Layer | None = None
        self.awaits_values = False  # a model that builds its own map multiplies it by the values next
        self.masks: dict[Any, Any] = {}
        prompt, prefix = virtual_tokens(_tuned_model(lead, inputs))
        at = self._positions(inputs, prompt)
        if not at.present.numel():
            raise ValueError("the input holds no token at all; give an empty text at least one padding token")
        batch = Batch(inputs, lead.tokenizer, at.present, at.text, prefix, backbone.depth, backbone.causal, lead.source)
        self.batch, self.hooks = batch, lead.hooks
        if "weigh_keys" in self.hooks and (cache := batch.cache) is not None:
            decoding.check_step(cache, at.present.shape[1], lead.mark)
            self.hooks = {name: each for name, each in lead.hooks.items() if name != "weigh_keys"}
        self.cache: Cache | None = None  # the one that this pass fills, if its factors are to be kept
        self.kept: dict[int, Tensor] = {}
        if editor := self.hooks.get("edit_inputs"):
            batch.inputs = inputs | editor.edit_inputs(batch)
            at = self._positions(batch.inputs, prompt)
            batch.present, batch.text = at.present, at.text & batch.text
        defences = {id(each): each for each in self.hooks.values()}
        prepared = {name: each.prepare(batch) for name, each in defences.items()}
        self.prepared = prepared.get(id(self.hooks.get("weigh_keys")))
        dropper = self.hooks.get("at_dropout")
        self.site = None if dropper is None else Site(dropper, prepared[id(dropper)])

    def _positions(self, inputs: dict[str, Any], prompt: int) -> Positions:
        specials = next((plan.specials for plan in self.plans if plan.specials.ids), self.plans[0].specials)
        mask = inputs.get("attention_mask")
        if (input_ids := inputs.get("input_ids")) is not None:
            return specials.in_ids(input_ids, mask)
        if self.backbone.is_decoder:  # the tokenizer does not frame a decoder's input
            specials = SpecialTokens(specials.ids)
        return specials.in_embeddings(
            inputs["inputs_embeds"], mask, self.backbone.module.get_input_embeddings(), prompt
        )

    def run_layer(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        index, lead = self.layers_run, self.plans[0]
        self.layers_run += 1
        layer = Layer(self.batch, index)
        layer.weigher, layer.mixer = self._hook("weigh_keys", index), self._hook("mix_values", index)
        if layer.weigher is not None and lead.keeps_factors:
            self.cache = next((each for each in (*args, *kwargs.values()) if isinstance(each, Cache)), None)
            layer.kept = None if self.cache is None else []
        layer.prepared = self.prepared
        for plan in self.plans:
            layer.replacement = plan.replacements.get(index, layer.replacement)
            layer.recordings += [plan.recording] if plan.recording else []
        if not layer.needs_scores and layer.replacement is None and self.site is None and layer.mixer is None:
            return forward(*args, **kwargs)
        self.layer, self.maps_caught = layer, 0
        with self if self.site is None else nullcontext():  # with dropout, the mode is on throughout
            output = forward(*args, **kwargs)
        self.layer = None
        if self.maps_caught != 1:
            raise UnsupportedModelError(
                f"layer {index} of {self.backbone.name} made {self.maps_caught} attention maps, not one. "
                f"If it uses another attention backend, {BACKENDS}"
            )
        if self.awaits_values:
            raise UnsupportedModelError(f"layer {index} of {self.backbone.name} mixes its values in an unknown way")
        if layer.kept:
            self.kept[index] = torch.cat(layer.kept)
        return output

    def _hook(self, name: str, layer: int) -> Defence | None:
        return self.hooks.get(name) if layer in self.plans[0].layers.get(name, ()) else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            attention = Attention(*args, **{**kwargs, "masks": self.masks})
            shape = (*attention.shape[:3], -1)
            if self.batch.present.shape[1] == 1:
                attention = attention.with_one_query()
            site = None if self.site is None else self.site.next()
            return attention.run(self._catch(attention.shape), site).reshape(shape)
        # A two-dimensional site, such as DeBERTa's table of positions, belongs to no one text.
        if func is F.dropout and self.site is not None and args[0].dim() > 2:
            return self.site.next().drop(args[0])
        if self.awaits_values and self.layer is not None and func in _PRODUCTS:
            self.awaits_values = False
            return self.layer.mix(*args)
        result = func(*args, **kwargs)
        if self.layer is not None and func in _SOFTMAXES:
            layer = self._catch(result.shape)
            self.awaits_values = layer.mixer is not None
            return layer.edit(result, args[0] if args else kwargs["input"])
        return result

    def _catch(self, shape: tuple[int, ...]) -> Layer:
        layer = self.layer
        if layer is None:  # cross-attention, which only dropout touches
            return Layer(self.batch)
        self.maps_caught += 1
        texts, length = self.batch.present.shape
        rows_fit = len(shape) == 4 and (shape[0], shape[2]) == (texts, length)
        if rows_fit and shape[3] == length:
            self.batch.prefix = 0  # a tuned prefix may be switched off, or belong to the other stack
        if rows_fit and (shape[3] == length + self.batch.prefix or not layer.needs_scores):
            return layer
        if rows_fit and self.backbone.causal and shape[3] > length:
            raise UnsupportedModelError(
                "a decoder that generates from its cache has one query per step, so tokens cannot be ranked "
                "by the attention of the whole text; pass use_cache=False"
            )
        raise UnsupportedModelError(
            f"{self.backbone.name} made an attention map of shape {list(shape)}, "
            f"not [{texts}, heads, {length}, {length}]: only full attention is supported"
        )


def _tuned_model(plan: Plan, inputs: dict[str, Any]) -> nn.Module:
    """The peft model that is making this call, which may be newer than the defence."""
    # Virtual tokens arrive as embeddings, or in a cache.
    if inputs.get("input_ids") is None or any(isinstance(each, Cache | tuple) for each in inputs.values()):
        for caller in switching.callers():
            tuned = caller is not plan.model and hasattr(caller, "active_peft_config")
            if tuned and any(virtual_tokens(caller)) and plan.backbone.module in caller.modules():
                return caller
    return plan.model
