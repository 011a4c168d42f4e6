"""Loading a model and asking it: batches, precision and speed."""

from typing import Any

from .client import Client
from .completing import Completing
from .generating import Generating
from .service import Service

__all__ = ["Client", "Generating", "Service", "serve"]


def serve(model: Any, tokenizer: Any, task: str | None = None, **options: Any) -> Service:
    """A classifier or a generator that answers texts with `ask`. `task` is what a generator reads before each text.

    >>> (logits,) = serve(model, tokenizer).ask(["a warm and funny film"])
    >>> logits.shape
    torch.Size([2])
    """
    writer = Generating if model.config.is_encoder_decoder else Completing
    kind = writer if _writes(model) else Service
    return kind(model, tokenizer, task, **options)


def _writes(model: Any) -> bool:
    return bool(model.can_generate() and model.get_output_embeddings() is not None)
