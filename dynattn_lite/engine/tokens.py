"""Which positions of a batch are text, and which are special, padding or virtual."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress, takewhile
from typing import Any

import torch
from torch import Tensor, nn

_COMPARED_FEATURES = 16  # enough of an embedding to recognise it


@dataclass(frozen=True)
class Positions:
    """Two ``[texts, length]`` masks over a backbone's input."""

    present: Tensor  # all but padding
    text: Tensor  # all but padding, special and virtual tokens


@dataclass(frozen=True)
class SpecialTokens:
    """A tokenizer's special ids, and how many of them it puts before and after a text."""

    ids: tuple[int, ...] = ()
    leading: int = 0
    trailing: int = 0

    @classmethod
    def of(cls, tokenizer: Any) -> SpecialTokens:
        if tokenizer is None:
            return cls()
        if not hasattr(tokenizer, "all_special_ids"):
            raise TypeError(f"tokenizer must be a Hugging Face tokenizer, not {type(tokenizer).__name__}")
        # The unknown token stands for text, unless it has a second job, as in GPT-2.
        ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        ids |= {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id} - {None}
        framed = probe(tokenizer, framed=True)
        leading = list(takewhile(ids.__contains__, framed))
        trailing = list(takewhile(ids.__contains__, reversed(framed)))
        return cls(tuple(sorted(ids)), len(leading), len(trailing))

    def in_ids(self, input_ids: Tensor, mask: Tensor | None) -> Positions:
        present = _present(input_ids, mask)
        ids = torch.tensor(self.ids, dtype=torch.long).to(input_ids.device, non_blocking=True)
        return Positions(present, present & (input_ids[..., None] != ids).all(-1))

    def in_embeddings(self, embeds: Tensor, mask: Tensor | None, table: nn.Module, virtual: int) -> Positions:
        """Special here means: equal to a special token's embedding, or where the tokenizer puts one."""
        present = _present(embeds, mask)
        text = present.clone()
        text[:, :virtual] = False
        place = text.cumsum(1)  # counted from 1, so the last entry is the text's length
        text &= (place > self.leading) & (place <= place[:, -1:] - self.trailing)
        known = [i for i in self.ids if i < getattr(table, "num_embeddings", i + 1)]
        with torch.no_grad():
            rows = table(torch.tensor(known, dtype=torch.long).to(embeds.device, non_blocking=True))
            rows = rows[:, :_COMPARED_FEATURES].to(embeds)
            is_special = (embeds[:, :, None, :_COMPARED_FEATURES] == rows).all(-1).any(-1)
        return Positions(present, text & ~is_special)


def probe(tokenizer: Any, framed: bool) -> list[int]:
    """The ids of "a". A fast tokenizer's own `encode` would reset the padding that another thread is using."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return list(tokenizer.encode("a", add_special_tokens=framed))
    encoding = backend.encode("a", add_special_tokens=framed)
    return list(compress(encoding.ids, encoding.attention_mask))


def virtual_tokens(model: nn.Module | None) -> tuple[int, int]:
    """How many virtual tokens peft's active adapter adds: as a prompt, and as a prefix of keys."""
    config = getattr(model, "active_peft_config", None)
    if config is None or not config.is_prompt_learning:
        return 0, 0
    if config.peft_type == "PREFIX_TUNING":
        return 0, config.num_virtual_tokens
    return config.num_virtual_tokens, 0


def _present(inputs: Tensor, mask: Tensor | None) -> Tensor:
    texts, length = inputs.shape[:2]
    if mask is None:
        return torch.ones(texts, length, dtype=torch.bool, device=inputs.device)
    if not isinstance(mask, Tensor) or mask.dim() != 2:
        raise ValueError(
            "padding is read from a [texts, length] attention_mask; "
            "masks of other shapes, which a static cache also makes, are not supported"
        )
    # A prefix or a cache makes the mask longer than the input.
    return mask[:, mask.shape[1] - length :].to(inputs.device) != 0
