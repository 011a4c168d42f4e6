"""Saying that a defence cannot apply."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

BACKENDS = "load it with attn_implementation='sdpa' or 'eager'"
NO_TRACING = (
    "a model cannot be exported, traced or run on tensors without values while it is defended, recorded or replaced: "
    "a graph would freeze one call's draws and choices. Use dynattn_lite.export for ONNX, or torch.compile"
)


class UnsupportedModelError(ValueError):
    """The model, its attention backend or this way of calling it cannot be defended.

    >>> defend(torch.nn.Linear(2, 2))
    Traceback (most recent call last):
    UnsupportedModelError: Linear holds no Hugging Face attention layers
    """


def refuse_strict_export() -> None:
    """A strict export reads this code and never runs it. Both flags are read, as the second is shared by threads."""
    if torch.compiler.is_dynamo_compiling() and getattr(torch.compiler, "is_exporting", bool)():
        raise UnsupportedModelError(NO_TRACING)


def refuse_tracing(x: Any) -> None:
    """Call it before any draw, so that no cache ever holds a tracer's tensor."""
    if (
        torch.jit.is_tracing()
        or get_proxy_mode()
        or isinstance(x, torch.fx.Proxy)
        or _has_no_values(x)
        or _has_no_values(torch.empty(0, device="cpu"))  # a new tensor shows a faking mode
        or (x.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        raise UnsupportedModelError(NO_TRACING)


def _has_no_values(x: Tensor) -> bool:
    return x.is_meta or (type(x) is not Tensor and x.untyped_storage().device.type == "meta")
