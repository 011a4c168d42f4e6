"""Loading a model and asking it: batches, precision and speed."""

from typing import Any

from .client import Client
from .generating import Generating
from .service import Service

__all__ = ["Client", "Generating", "Service", "serve"]


def serve(model: Any, tokenizer: Any, task: str | None = None, **options: Any) -> Service:
    """A classifier or a generator that answers texts with `ask`. `task` is what a generator reads before each text."""
    kind = Generating if model.config.is_encoder_decoder and model.can_generate() else Service
    return kind(model, tokenizer, task, **options)
