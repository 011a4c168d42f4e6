"""One call of a backbone. A ``TorchFunctionMode`` catches each attention module's one softmax or fused attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers import Cache

from . import decoding
from .attention import Attention
from .batch import Batch
from .edits import LayerEdits
from .hooks import Defence, Site
from .layer import Layer
from .plan import Plan
from .refusals import BACKENDS, UnsupportedModelError
from .sdpa import run_attention
from .tokens import Positions, SpecialTokens, virtual_tokens

_SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm, Tensor.bmm)


class Pass(TorchFunctionMode):
    """The state of one forward pass. While it is entered, torch hands it every call of a torch function."""

    def __init__(self, plans: list[Plan], inputs: dict[str, Any]) -> None:
        super().__init__()
        self.plans = plans
        self.lead = plans[0]  # the defence's plan, if there is one
        self.backbone = self.lead.backbone
        self.hooks = dict(self.lead.hooks)

        self.layers_run = 0
        self.edits: LayerEdits | None = None  # of the attention module that is running
        self.maps_caught = 0  # in that module
        self.awaits_values = False  # a model that builds its own map multiplies it by the values next
        self.bias_cache: dict[Any, Any] = {}
        self.cache: Cache | None = None  # the one that this pass fills, if its factors are to be kept
        self.kept_factors: dict[int, Tensor] = {}

        peft_model = next((plan.peft_model for plan in plans if plan.peft_model is not None), None)
        self.prompt_length, prefix_length = virtual_tokens(peft_model)
        positions = self._positions(inputs)
        if not positions.present.numel():
            raise ValueError("the input holds no token at all; give an empty text at least one padding token")
        self.batch = batch = Batch(
            inputs=inputs,
            tokenizer=self.lead.tokenizer,
            present=positions.present,
            text=positions.text,
            prefix=prefix_length,
            depth=self.backbone.depth,
            causal=self.backbone.causal,
            source=self.lead.source,
        )

        if "weigh_keys" in self.hooks and batch.cache is not None:
            decoding.check_step(batch.cache, batch.present.shape[1], self.lead.mark)
            del self.hooks["weigh_keys"]  # the prompt's factors are in the cached values already
        if "edit_inputs" in self.hooks:
            batch.inputs = inputs | self.hooks["edit_inputs"].edit_inputs(batch)
            positions = self._positions(batch.inputs)
            batch.present = positions.present
            batch.text = positions.text & batch.text

        defences = {id(defence): defence for defence in self.hooks.values()}  # one may override several hooks
        prepared = {key: defence.prepare(batch) for key, defence in defences.items()}
        self.prepared_weights = prepared.get(id(self.hooks.get("weigh_keys")))
        dropper = self.hooks.get("at_dropout")
        self.site = None if dropper is None else Site(dropper, prepared[id(dropper)])

    def _positions(self, inputs: dict[str, Any]) -> Positions:
        # Dropout needs no tokenizer, but a recording beside it may have one.
        specials = next((plan.specials for plan in self.plans if plan.specials.ids), self.lead.specials)
        mask = inputs.get("attention_mask")
        if inputs.get("input_ids") is not None:
            return specials.in_ids(inputs["input_ids"], mask)
        if self.backbone.is_decoder:  # the tokenizer does not frame a decoder's input
            specials = SpecialTokens(specials.ids)
        table = self.backbone.module.get_input_embeddings()
        return specials.in_embeddings(inputs["inputs_embeds"], mask, table=table, virtual=self.prompt_length)

    def run_layer(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run one self-attention module, and check that exactly one map was caught."""
        index = self.layers_run
        self.layers_run += 1
        edits = self._edits_of(index)
        if not edits.needs_scores and not edits.changes_map and self.site is None:
            return forward(*args, **kwargs)
        if edits.weigher is not None and self.lead.keeps_factors:
            self.cache = next((each for each in (*args, *kwargs.values()) if isinstance(each, Cache)), None)
            if self.cache is not None:
                edits.kept_factors = []

        self.edits = edits
        self.maps_caught = 0
        if self.site is None:
            with self:
                output = forward(*args, **kwargs)
        else:  # with dropout, the mode is on throughout the backbone
            output = forward(*args, **kwargs)
        self.edits = None

        if self.maps_caught != 1:
            raise UnsupportedModelError(
                f"layer {index} of {self.backbone.name} made {self.maps_caught} attention maps, not one. "
                f"If it uses another attention backend, {BACKENDS}"
            )
        if self.awaits_values:
            raise UnsupportedModelError(f"layer {index} of {self.backbone.name} mixes its values in an unknown way")
        if edits.kept_factors:
            self.kept_factors[index] = torch.cat(edits.kept_factors)
        return output

    def _edits_of(self, index: int) -> LayerEdits:
        layer = Layer(self.batch, index)
        layer.prepared = self.prepared_weights
        edits = LayerEdits(layer)
        edits.weigher = self._defence_at("weigh_keys", index)
        edits.mixer = self._defence_at("mix_values", index)
        for plan in self.plans:
            if index in plan.replacements:
                layer.replacement = plan.replacements[index]
            if plan.recording is not None:
                layer.is_recorded = True
                edits.recordings.append(plan.recording)
                if plan.records_maps:
                    edits.map_recordings.append(plan.recording)
        return edits

    def _defence_at(self, hook: str, index: int) -> Defence | None:
        return self.hooks.get(hook) if index in self.lead.layers.get(hook, ()) else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            return self._fused_attention(Attention(*args, **{**kwargs, "bias_cache": self.bias_cache}))
        # A two-dimensional site, such as DeBERTa's table of positions, belongs to no one text.
        if func is F.dropout and self.site is not None and args[0].dim() > 2:
            return self.site.next().drop(args[0])
        if self.awaits_values and self.edits is not None and func in _PRODUCTS:
            self.awaits_values = False
            return self.edits.mix(*args)
        result = func(*args, **kwargs)
        if self.edits is not None and func in _SOFTMAXES:
            edits = self._catch(result.shape)
            self.awaits_values = edits.mixer is not None
            logits = args[0] if args else kwargs["input"]
            return edits.edit_map(result, logits)
        return result

    def _fused_attention(self, attention: Attention) -> Tensor:
        output_shape = (*attention.shape[:3], -1)
        if self.batch.present.shape[1] == 1:
            attention = attention.with_one_query()
        if self.site is not None:
            self.site.next()
        edits = self._catch(attention.shape)
        return run_attention(attention, edits, self.site).reshape(output_shape)

    def _catch(self, shape: tuple[int, ...]) -> LayerEdits:
        """The edits for a map of this shape. Raises unless it is a full map over the batch's tokens."""
        edits = self.edits
        if edits is None:  # cross-attention, which only dropout touches
            return LayerEdits(Layer(self.batch))
        self.maps_caught += 1
        texts, length = self.batch.present.shape
        if len(shape) == 4 and (shape[0], shape[2]) == (texts, length):
            keys = shape[3]
            if keys == length:
                self.batch.prefix = 0  # a tuned prefix may be switched off, or belong to the other stack
            if keys == length + self.batch.prefix or not edits.needs_scores:
                return edits
            if keys > length and self.backbone.causal:
                raise UnsupportedModelError(
                    "a decoder that generates from its cache has one query per step, so tokens cannot be ranked "
                    "by the attention of the whole text; pass use_cache=False"
                )
        raise UnsupportedModelError(
            f"{self.backbone.name} made an attention map of shape {list(shape)}, "
            f"not [{texts}, heads, {length}, {length}]: only full attention is supported. "
            "If a tuned prefix adds keys, defend the peft model, and not the model within it"
        )
