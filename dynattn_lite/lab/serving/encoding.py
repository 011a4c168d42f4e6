"""From texts to the batches that a model reads."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from . import models

TextOrPair = str | tuple[str, str]
_TYPED_SINGLES = ("xlnet", "funnel")  # the token that they classify from has a type of its own


class _TypedRow(list[int]):
    """Token ids that carry their token types with them."""

    types: Sequence[int] = ()


class Encoding:
    """Tokenizes and pads texts for one model. `task` is what the model reads before each text."""

    def __init__(self, model: Any, tokenizer: Any, task: str | None = None) -> None:
        models.prepare(model, tokenizer)
        self.model = model
        self.tokenizer = tokenizer
        self.task = task
        self.max_tokens = models.max_tokens(model, tokenizer)
        self._pad_id = models.pad_id_of(model)
        self._singles_have_types = model.config.model_type in _TYPED_SINGLES
        self._backend_settings: tuple[Any, Any] | None = None

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        """Each text's token ids, truncated to the model's length. A repeated text is tokenized once."""
        rows: dict[TextOrPair, list[int]] = {}
        singles = []
        for text in dict.fromkeys(texts):
            if isinstance(text, tuple):
                rows[text] = self._encode_with_types(*text)
            elif self._singles_have_types:
                rows[text] = self._encode_with_types(text)
            else:
                singles.append(text)
        if singles:
            rows.update(zip(singles, self._encode_singles(singles), strict=True))
        return [rows[text] or [self._pad_id] for text in texts]  # GPT-2 makes no token of ""

    def pad(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        """The model's inputs, on its device."""
        lengths = list(map(len, rows))
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        if self._padding_side == "left":
            mask = mask[:, ::-1].copy()

        ids = np.full(mask.shape, self._pad_id, dtype=np.int64)
        ids[mask] = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
        batch = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        for index, row in enumerate(rows):
            if isinstance(row, _TypedRow) and row.types:
                types = batch.setdefault("token_type_ids", np.zeros(ids.shape, dtype=np.int64))
                types[index, mask[index]] = row.types

        device = self.model.device
        return {name: torch.from_numpy(values).to(device) for name, values in batch.items()}

    @property
    def _padding_side(self) -> str:
        return models.padding_side_of(self.model)

    def _encode_singles(self, texts: list[str]) -> list[list[int]]:
        if self.task:
            texts = [self.task + text for text in texts]
        if not isinstance(self.tokenizer, PreTrainedTokenizerFast):
            return list(self._tokenize(texts)["input_ids"])
        # The backend is much quicker alone. It keeps the settings of the tokenizer's last call, whoever made that.
        backend = self.tokenizer.backend_tokenizer
        if (backend.truncation, backend.padding) != self._backend_settings:
            self._tokenize("")
            self._backend_settings = backend.truncation, backend.padding
        return [encoded.ids for encoded in backend.encode_batch_fast(texts)]

    def _encode_with_types(self, first: str, *second: str) -> list[int]:
        encoded = self._tokenize((self.task or "") + first, *second)
        row = _TypedRow(encoded["input_ids"])
        row.types = encoded.get("token_type_ids", ())
        return row

    def _tokenize(self, *texts: str | list[str]) -> Any:
        return self.tokenizer(*texts, truncation=True, max_length=self.max_tokens)


class _PairService:
    """A service that reads one text before each that it is given, so that an attack edits a pair's second alone."""

    def __init__(self, first: str, service: Any) -> None:
        self.first = first
        self._service = service

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service, name)

    def encode(self, texts: Sequence[str]) -> Any:
        return self._service.encode([(self.first, text) for text in texts])

    def ask(self, texts: Sequence[str], seeds: Sequence[int] | None = None) -> Any:
        return self._service.ask([(self.first, text) for text in texts], seeds)


def after(first: str | None, service: Any) -> Any:
    """The service as it answers a pair's second text. Without a `first`, that is the service itself."""
    return service if first is None else _PairService(first, service)
