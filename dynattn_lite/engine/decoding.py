"""Generating from a cache, where a step has one query and so cannot rank tokens.

Each layer weighs the prompt's keys once, and its factors are multiplied into the cached values. Later
steps then run as stock, and the factors follow their text through beams, copies and threads.
"""

from torch import Tensor
from transformers import Cache, DynamicCache

from .refusals import UnsupportedModelError

_NOTE = "dynattn_prompt"  # on a cache: which defence weighed its prompt, and the prompt's length


def keep_factors(cache: Cache | None, factors: dict[int, Tensor], depth: int, mark: str) -> None:
    """Multiply each layer's factors into its cached values, and note on the cache that this defence did so.

    A cache that does not hold plain values gets no note, so the next step is refused.
    """
    if not isinstance(cache, DynamicCache) or len(cache.layers) != depth:
        return
    for layer in cache.layers:
        if getattr(layer, "values", None) is None or layer.values.shape != layer.keys.shape:
            return
    for index, key_factors in factors.items():
        values = cache.layers[index].values
        cached = values.shape[2]  # a sliding window holds only the last keys
        cache.layers[index].values = values * key_factors[:, None, -cached:, None].to(values)
    setattr(cache, _NOTE, (mark, cache.get_seq_length()))


def check_step(cache: Cache, new_tokens: int, mark: str) -> None:
    """Raise unless this step adds one token to a prompt that this defence has weighed."""
    owner, prompt_length = getattr(cache, _NOTE, (None, 0))
    if owner != mark or cache.get_seq_length() < prompt_length:
        raise UnsupportedModelError(
            "a step from a cache cannot rank tokens, and this cache holds no prompt that this defence has weighed, "
            "as a decoder-only language model's own dynamic cache does; start without a cache, or pass use_cache=False"
        )
    if new_tokens > 1:
        raise UnsupportedModelError(
            "text added to a cached prompt would go undefended; pass the whole text, without past_key_values"
        )
