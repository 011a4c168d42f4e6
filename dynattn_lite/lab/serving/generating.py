"""An encoder-decoder model as an attacker meets it: texts go in, and texts come out."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from ...defences import Defence
from .service import Answer, Service


class Generating(Service):
    generates = True

    def references(self, texts: Sequence[str]) -> list[str]:
        """The undefended generator's outputs. Every experiment on a text needs its one, so they are kept."""
        assert not self.defence
        new = [text for text in dict.fromkeys(texts) if text not in self._references]
        self._references.update(zip(new, self.for_each(lambda text: self.ask([text])[0], new), strict=True))
        return [self._references[text] for text in texts]

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        """Each defence encodes the text, and all are decoded as one batch."""
        encoder = self.model.get_encoder()
        states = self._under_each(defences, text, seed, lambda rows: encoder(**self.pad(rows)).last_hidden_state)
        return self._run(self.encode([text]) * len(states), encoder_outputs=BaseModelOutput(torch.stack(states)))

    @cached_property
    def _references(self) -> dict[str, str]:
        return {}

    @property
    def _decodes_from_cache(self) -> bool:
        return not any(each.decoder for each in self.defence)

    @property
    def _shares_batches(self) -> bool:
        return self.fills_batches or self._decodes_from_cache  # which mostly waits for memory

    def _run(self, rows: list[list[int]], **given: Any) -> list[Answer]:
        limits = [2 * len(row) + 8 for row in rows]  # each text's own, so that its neighbours do not matter
        greedy = {"num_beams": 1, "do_sample": False, "use_cache": self._decodes_from_cache}
        outputs = self.model.generate(**self.pad(rows), max_new_tokens=max(limits), **greedy, **given).tolist()
        cut = [output[: 1 + limit] for output, limit in zip(outputs, limits, strict=True)]
        return list(self.tokenizer.batch_decode(cut, skip_special_tokens=True))
