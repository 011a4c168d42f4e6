"""Loading a model and asking it: batches, precision and speed."""

from typing import Any

from .client import Client
from .completing import Completing
from .generating import Generating
from .service import LabDefence, Service

__all__ = ["Client", "Generating", "LabDefence", "Service", "serve"]


def serve(model: Any, tokenizer: Any, task: str | None = None, **options: Any) -> Service:
    """A classifier or a generator that answers texts with `ask`. `task` is what a generator reads before each text.

    >>> (logits,) = serve(model, tokenizer).ask(["a warm and funny film"])
    >>> logits.shape
    torch.Size([2])
    """
    if not model.can_generate() or model.get_output_embeddings() is None:
        return Service(model, tokenizer, task, **options)
    if model.config.is_encoder_decoder:
        return Generating(model, tokenizer, task, **options)
    return Completing(model, tokenizer, task, **options)
