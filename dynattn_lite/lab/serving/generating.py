"""An encoder-decoder model as an attacker meets it: texts go in, and texts come out."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from ...defences import Defence
from .service import Answer, Service


class Generating(Service):
    generates = True

    def references(self, texts: Sequence[str]) -> list[str]:
        """The undefended generator's outputs. Every experiment on a text needs its one, so they are kept."""
        assert not self.defence
        new = [text for text in dict.fromkeys(texts) if text not in self._references]
        outputs = self.for_each(lambda text: self.ask([text])[0], new)
        self._references.update(zip(new, outputs, strict=True))
        return [self._references[text] for text in texts]

    def ask_under_each(self, defences: Sequence[tuple[Defence, ...]], text: str, seed: int) -> list[Answer]:
        """Each defence encodes the text, and all are decoded as one batch."""

        def run_encoder(rows: list[list[int]]) -> Any:
            return self.model.get_encoder()(**self.pad(rows)).last_hidden_state

        states = self._under_each(defences, text, seed=seed, run=run_encoder)
        return self._run(self.encode([text]) * len(states), encoder_outputs=BaseModelOutput(torch.stack(states)))

    @cached_property
    def _references(self) -> dict[str, str]:
        return {}

    @property
    def _decodes_from_cache(self) -> bool:
        return not any(each.decoder for each in self.defence)

    @property
    def _shares_batches(self) -> bool:
        return self.fills_batches or self._decodes_from_cache  # decoding from a cache mostly waits for memory

    def _run(self, rows: list[list[int]], **given: Any) -> list[Answer]:
        limits = [2 * len(row) + 8 for row in rows]  # each text's own, so that its neighbours do not matter
        outputs = self._generate(
            **self.pad(rows), **given, max_new_tokens=max(limits), use_cache=self._decodes_from_cache
        )
        texts = []
        for output, limit in zip(outputs.tolist(), limits, strict=True):
            texts.append(self.tokenizer.decode(output[: 1 + limit], skip_special_tokens=True))
        return texts

    def _generate(self, **inputs: Any) -> Any:
        """Greedy decoding. Logits that overflowed would give one token again and again, so each step is checked."""

        def check(_ids: Tensor, scores: Tensor) -> Tensor:
            self.check_finite(scores.amax(dim=-1))  # the others may be -inf, which forbids a token
            return scores

        checks = LogitsProcessorList([check])
        return self.model.generate(**inputs, num_beams=1, do_sample=False, logits_processor=checks)
