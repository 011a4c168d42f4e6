"""From texts to the batches that a model reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .models import max_tokens

_TYPED_SINGLES = ("xlnet", "funnel")  # the token that they classify from has a type of its own


class _TypedRow(list[int]):
    """Tokens that carry their types through any detour."""

    types: Sequence[int] = ()


class Encoding:
    """`task` is what the model reads before each text."""

    def __init__(self, model: Any, tokenizer: Any, task: str | None = None) -> None:
        self.model, self.tokenizer, self.task = model, tokenizer, task
        self.max_tokens = max_tokens(model, tokenizer)
        self._rewrite: Callable[[str], str] = lambda text: text

    @contextmanager
    def rewriting(self, rewrite: Callable[[str], str]) -> Iterator[None]:
        """Send every text through a function on its way to the tokenizer."""
        earlier = self._rewrite
        self._rewrite = lambda text: rewrite(earlier(text))
        try:
            yield
        finally:
            self._rewrite = earlier

    def encode(self, texts: Sequence[str | tuple[str, str]]) -> list[list[int]]:
        distinct = dict.fromkeys(texts)  # on a GPU, a text takes longer to tokenize than to draw again
        tokenize, task = partial(self.tokenizer, truncation=True, max_length=self.max_tokens), self.task or ""
        ids: dict[str | tuple[str, str], list[int]] = {}
        typed = self.model.config.model_type in _TYPED_SINGLES
        if singles := [text for text in distinct if not (typed or isinstance(text, tuple))]:
            rows = tokenize([task + self._rewrite(text) for text in singles], return_token_type_ids=False)
            ids.update(zip(singles, rows["input_ids"], strict=True))
        for text in (text for text in distinct if text not in ids):
            first, *second = map(self._rewrite, text if isinstance(text, tuple) else [text])
            found = tokenize(task + first, *second)
            ids[text] = row = _TypedRow(found["input_ids"])
            row.types = found.get("token_type_ids", ())
        return [ids[text] or [self.tokenizer.pad_token_id] for text in texts]  # GPT-2 makes nothing of ""

    def pad(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        width, filler = max(map(len, rows)), self.tokenizer.pad_token_id
        if filler is None:
            raise ValueError("the tokenizer has no padding token: set tokenizer.pad_token and config.pad_token_id")
        ids = torch.from_numpy(np.array([row + [filler] * (width - len(row)) for row in rows], dtype=np.int64))
        mask = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
        batch = {"input_ids": ids, "attention_mask": mask.long()}
        if any(types := [getattr(row, "types", ()) for row in rows]):
            batch["token_type_ids"] = torch.tensor([[*each, *[0] * (width - len(each))] for each in types])
        if self.model.config.model_type == "xlnet":  # it reads the last place, so its padding comes first
            places = (torch.arange(width) + mask.sum(1, keepdim=True)) % width
            batch = {name: each.gather(1, places) for name, each in batch.items()}
        return {name: each.to(self.model.device) for name, each in batch.items()}


class _After:
    """A service that reads one text before each that it is given, so that an attack edits a pair's second alone."""

    def __init__(self, first: str, service: Any) -> None:
        self.first, self._service = first, service

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service, name)

    def encode(self, texts: Sequence[str]) -> Any:
        return self._service.encode([(self.first, text) for text in texts])

    def ask(self, texts: Sequence[str], seeds: Sequence[int] | None = None) -> Any:
        return self._service.ask([(self.first, text) for text in texts], seeds)


def after(first: str | None, service: Any) -> Any:
    return service if first is None else _After(first, service)
