"""A defended forward pass that an exporter can follow, with the defence's numbers as inputs.

`defend` makes its draws in Python, so a trace of it would freeze one draw. Here the graph makes every draw.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .. import rectify
from ..defences import DynamicAttention

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


def settings_as_inputs(attention: DynamicAttention | None, dropout_rate: float | None) -> dict[str, Tensor]:
    """The graph's inputs for a setting. Each bound of m is a numerator and a denominator, so it rounds exactly."""
    inputs = {}
    if attention:
        bounds = [Fraction(share).limit_denominator(10**6).as_integer_ratio() for share in attention.m]
        inputs["beta"] = torch.tensor(attention.beta)
        inputs["m"] = torch.tensor(bounds)
    if dropout_rate is not None:
        inputs["dropout_rate"] = torch.tensor(dropout_rate)
    return inputs


class DefendedClassifier(nn.Module):
    """Returns the logits and then, with dynamic attention, each defended layer's scores and chosen tokens.

    Args:
        model: An undefended encoder with a classification head.
        special_ids: The tokens that are never weakened.
        attention: Gives `keep`, `cap` and `layers`. Its β and m are not read, because they are inputs.
        depth: How many attention layers the model runs.
    """

    def __init__(self, model: nn.Module, special_ids: tuple[int, ...], attention: DynamicAttention | None, depth: int):
        super().__init__()
        self.model = model
        self.special_ids = special_ids
        self.attention = attention
        self.depth = depth

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        beta: Tensor | None = None,
        m: Tensor | None = None,
        dropout_rate: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        batch = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            batch["token_type_ids"] = token_type_ids

        weakener = None
        if self.attention and beta is not None and m is not None:
            present = attention_mask != 0
            is_special = (input_ids[..., None] == torch.tensor(self.special_ids, dtype=torch.long)).any(-1)
            weakener = _Weakener(
                self.attention, self.depth, present=present, text=present & ~is_special, beta=beta, m=m
            )

        with _InGraph(weakener, dropout_rate):
            logits = self.model(**batch).logits
        if weakener is None:
            return (logits,)
        return logits, torch.stack(weakener.scores), torch.stack(weakener.chosen)


class _Weakener:
    """Dynamic attention for one pass: called with each layer's maps in turn, it gives the factors on their keys."""

    def __init__(
        self, setting: DynamicAttention, depth: int, *, present: Tensor, text: Tensor, beta: Tensor, m: Tensor
    ) -> None:
        self.present, self.text, self.beta = present, text, beta
        self.first, self.low, self.high = rectify.rank_bounds(text.sum(1), setting.keep, (m[0], m[1]), setting.cap)
        self.defended_layers = {layer % depth for layer in setting.layers or range(depth)}
        self.layer = -1
        self.scores: list[Tensor] = []
        self.chosen: list[Tensor] = []

    def factors(self, maps: Tensor) -> Tensor | None:
        """None in a layer that is not defended."""
        self.layer += 1
        if self.layer not in self.defended_layers:
            return None
        scores = rectify.score(maps, self.present)
        choices = self.high - self.low + 1
        m = self.low + (torch.rand_like(scores[:, 0]) * choices).long()
        m = m.minimum(self.high)  # a runtime's uniform draw may round up to 1
        ranks = rectify.ranks_to_weaken(self.first, m, scores.shape[1])
        chosen = rectify.select(scores, self.text, ranks)
        self.scores.append(scores)
        self.chosen.append(chosen)
        return rectify.key_factors(chosen, self.beta, maps.dtype)


class _InGraph(TorchFunctionMode):
    """Steps into a stock model at its attention and its dropout."""

    def __init__(self, weakener: _Weakener | None, dropout_rate: Tensor | None) -> None:
        super().__init__()
        self.weakener, self.dropout_rate = weakener, dropout_rate

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.scaled_dot_product_attention:
            return self._attend(*args, **kwargs)
        if function is functional.dropout:
            return self._drop(args[0])
        result = function(*args, **kwargs)
        if function in _SOFTMAXES and result.dim() == 4 and self.weakener:  # eager attention's maps
            factors = self.weakener.factors(result)
            if factors is not None:
                return result * factors[:, None, None, :]
        return result

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *_: Any, **options: Any
    ) -> Tensor:
        scale = options.get("scale") or query.shape[-1] ** -0.5
        logits = (query * scale) @ key.mT
        if attn_mask is not None:
            if attn_mask.dtype == torch.bool:
                attn_mask = torch.where(attn_mask, 0.0, torch.finfo(logits.dtype).min)
            logits = logits + attn_mask
        maps = logits.softmax(-1)
        factors = self.weakener.factors(maps) if self.weakener else None
        if factors is not None:
            value = value * factors[:, None, :, None]  # the same as scaling the maps' columns, and cheaper
        return self._drop(maps) @ value

    def _drop(self, x: Tensor) -> Tensor:
        if self.dropout_rate is None:
            return x
        dropout_mask = torch.rand_like(x) >= self.dropout_rate
        return x * dropout_mask / (1 - self.dropout_rate)
