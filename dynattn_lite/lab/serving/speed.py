"""Ways to make a frozen model answer sooner. None changes an answer by more than rounding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ...engine.first_token import finish_first_token_alone
from ..support import hardware


def cast(model: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Move the model to a device and a precision, and give it the fastest products that they allow."""
    model.to(device, dtype)
    for module in model.modules():
        if isinstance(module, NewGELUActivation):  # GPT-2's, which spells one kernel out in eight
            vars(module)["forward"] = partial(torch.nn.functional.gelu, approximate="tanh")
    if device.type != "cpu":
        return
    if dtype == torch.float32 or (dtype == torch.bfloat16 and hardware.cpu_has_bfloat16()):
        pack_weights(model)
    else:
        emulate_products(model)


def skip_unread_tokens(model: Any) -> None:
    """Do not finish tokens that nothing reads. BERT's classifiers read the first, and GPT-2's and decoding the last."""
    if model.config.is_encoder_decoder and model.can_generate():
        model.get_output_embeddings().register_forward_pre_hook(lambda _module, inputs: (inputs[0][:, -1:],))
    if model.config.model_type == "gpt2" and not model.can_generate():
        _feed_forward_the_last_token(model)
    finish_first_token_alone(model)


def _feed_forward_the_last_token(model: Any) -> None:
    """The last block adds that token's result to every token, which is right for the one that the head reads."""
    places: Tensor | int = -1

    def find(_module: Any, inputs: tuple[Tensor | None, ...]) -> None:
        nonlocal places
        pad_id = model.config.pad_token_id
        places = -1  # what the head reads if it cannot tell tokens from padding
        if inputs and inputs[0] is not None and pad_id is not None:
            places = (inputs[0] != pad_id).cumsum(1).argmax(1)

    def keep_last(_module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        hidden = inputs[0]
        return hidden[torch.arange(len(hidden), device=hidden.device), places, None]

    model.transformer.register_forward_pre_hook(find)
    model.transformer.h[-1].mlp.register_forward_pre_hook(keep_last)


def pack_weights(model: Any) -> None:
    """Lay out weights once for oneDNN, where it helps.

    That is on a CPU with bfloat16, where float32's usual library may leave AVX-512 idle, and in a decoder's
    products of a few rows.
    """
    private = ("_reorder_linear_weight", "_linear_pointwise")  # any release of torch may drop them
    if not torch.backends.mkldnn.is_available() or not all(hasattr(torch.ops.mkldnn, name) for name in private):
        return
    if hardware.cpu_has_bfloat16():
        modules = list(model.modules())
    elif model.config.is_encoder_decoder:
        modules = [*model.get_decoder().modules(), model.get_output_embeddings()]
    else:
        return
    for module in modules:
        if isinstance(module, torch.nn.Linear | Conv1D) and module.weight.is_cpu:
            weight = module.weight
            if isinstance(module, Conv1D):  # GPT-2's linear layer, whose weight is transposed
                weight = weight.T.contiguous()
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 128)
            vars(module)["forward"] = partial(_packed_product, module.forward, packed, module.bias)


def _packed_product(stock: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor | None, rows: Tensor) -> Any:
    if rows.requires_grad:  # the packed kernel has no gradient
        return stock(rows)
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def emulate_products(model: Any) -> None:
    """Multiply half-precision numbers in float32 and round once, as hardware does.

    Torch's own fallback for a CPU without such hardware does the same, seven times more slowly.
    """
    half = model.dtype
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and not model.config.is_encoder_decoder:  # T5 reads weights' dtypes
            # The layer gets a weight of its own, because a language model's head shares it with the embeddings.
            module.weight = torch.nn.Parameter(module.weight.float(), module.weight.requires_grad)
            module.float()
            module.register_forward_pre_hook(lambda _module, inputs: (inputs[0].float(),))
            module.register_forward_hook(lambda _module, _inputs, output: output.to(half))
