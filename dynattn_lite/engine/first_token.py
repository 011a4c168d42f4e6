"""A short cut for classifiers whose head reads the first token alone."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def finish_first_token_alone(model: Any) -> AbstractContextManager[Any]:
    """Run the last feed-forward block on that token alone, which spares an eighth of six layers.

    Only the stock BERT and DistilBERT classifiers are changed, because another head may read every token. The logits
    and their gradients stay the same, but the last hidden states lose the other tokens. The change lasts, unless the
    result is used in a `with` statement.
    """
    kind = type(model.get_base_model() if hasattr(model, "get_base_model") else model)  # under any adapter
    is_stock = kind.__module__.startswith("transformers.") and kind.__name__.endswith("ForSequenceClassification")
    chunk_size = getattr(model.config, "chunk_size_feed_forward", 0)
    if not is_stock or chunk_size > 1:  # a chunk would exceed the one token
        return nullcontext()
    if model.config.model_type == "bert":
        after_attention = model.bert.encoder.layer[-1].attention.output
    elif model.config.model_type == "distilbert":
        after_attention = model.distilbert.transformer.layer[-1].sa_layer_norm
    else:
        return nullcontext()
    hook: AbstractContextManager[Any] = after_attention.register_forward_pre_hook(_keep_first_token)
    return hook


def _keep_first_token(_module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each[:, :1] for each in inputs)
