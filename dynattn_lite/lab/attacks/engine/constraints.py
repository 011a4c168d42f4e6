"""TextAttack's constraints, on embedded data and a small sentence encoder."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from textattack.constraints import Constraint, PreTransformationConstraint
from textattack.constraints.grammaticality import PartOfSpeech
from textattack.constraints.semantics.sentence_encoders import SBERT, SentenceEncoder, UniversalSentenceEncoder
from torch import Tensor

from ....defences.words import words_in
from ...serving import Service, speed
from ...serving.models import load_encoder
from ...support import hardware
from ..edits import most_changed_words
from . import seeding
from .tagging import part_of_speech

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_encoder_in_use = threading.Lock()


def steps(text: Any) -> list[str]:
    """The texts that a search went through, from the original to this one. Each step changes one word."""
    texts = []
    while text is not None:
        texts.append(text.text)
        text = text.attack_attrs.get("previous_attacked_text")
    return texts[::-1]


class WordBudget(PreTransformationConstraint):
    """At most so many words change. TextAttack's own rule rounds up, and counts a split word twice."""

    def __init__(self, words: int, share: float) -> None:
        self.budget = most_changed_words(words, share)

    def _get_modifiable_indices(self, current_text: Any) -> set[int]:
        if len(steps(current_text)) > self.budget:
            return set()
        return set(range(current_text.num_words))


class CommonWords(Constraint):
    """A swap brings in no word that is not on a list."""

    def __init__(self, words: Iterable[str]) -> None:
        super().__init__(compare_against_original=False)
        self.words = frozenset(words)

    def _check_constraint(self, transformed_text: Any, reference_text: Any) -> bool:
        new = set(transformed_text.words) - set(reference_text.words)
        return self.words.issuperset(words_in(" ".join(new)))


class SamePartOfSpeech(PartOfSpeech):
    """NLTK's tagger and universal tags, as in TextAttack, read from the embedded copy."""

    def _check_constraint(self, transformed_text: Any, reference_text: Any) -> bool:
        shorter = min(transformed_text.num_words, reference_text.num_words)
        if any(place >= shorter for place in transformed_text.attack_attrs["newly_modified_indices"]):
            return False  # a split word has moved past the end, where TextAttack would crash
        return bool(super()._check_constraint(transformed_text, reference_text))

    def _get_pos(self, before_ctx: list[str], word: str, after_ctx: list[str]) -> str:
        words = (*before_ctx, word, *after_ctx)
        return part_of_speech(words, words.index(word))


class SimilarSentence(SentenceEncoder):
    """MiniLM in place of the Universal Sentence Encoder, or of A2T's SBERT, with the recipe's window and threshold.

    It runs on the victim's device, and in its precision.
    """

    def __init__(self, service: Service, **options: Any) -> None:
        super().__init__(**options)
        self.service, self._embed = service, _Embed(service.model.device, service.model.dtype)
        self._known: dict[str, Tensor] = {}

    def encode(self, sentences: list[str]) -> Tensor:
        new = [sentence for sentence in dict.fromkeys(sentences) if sentence not in self._known]
        if new:
            with seeding.waiting():
                self._known.update(zip(new, self.service.ask_helper(self._embed, new), strict=True))
        return torch.stack([self._known[sentence] for sentence in sentences])

    def _check_constraint_many(self, transformed_texts: list[Any], reference_text: Any) -> Any:
        if self.skip_text_shorter_than_window and all(text.num_words < self.window_size for text in transformed_texts):
            for text in transformed_texts:  # TextAttack would encode these, and then ignore the result
                text.attack_attrs["similarity_score"] = 1.0
            return transformed_texts
        return super()._check_constraint_many(transformed_texts, reference_text)


class SharedUSE(UniversalSentenceEncoder):
    """TextAttack's own encoder. It would load a copy for each attack, and every text has an attack of its own."""

    def encode(self, sentences: list[str]) -> Any:
        with _encoder_in_use:
            return _stock_encoder(UniversalSentenceEncoder, large="large" in self._tfhub_url).encode(sentences)


class SharedSBERT(SentenceEncoder):
    """Likewise for A2T's encoder."""

    def __init__(self, model_name: str, **options: Any) -> None:
        super().__init__(**options)
        self.model_name = model_name

    def encode(self, sentences: list[str]) -> Any:
        with _encoder_in_use:
            return _stock_encoder(SBERT, model_name=self.model_name).encode(sentences)


@cache
def _stock_encoder(kind: Any, **options: Any) -> Any:
    return kind(**options)


@dataclass(frozen=True)
class _Embed:
    """Every search's copy is equal, so their sentences share a batch."""

    device: torch.device
    dtype: torch.dtype

    def __call__(self, sentences: Sequence[str], _seeds: object) -> list[Tensor]:
        with _encoder_in_use, torch.no_grad():
            vectors, _ = hardware.fit_in_memory(partial(self._in_batches, list(sentences)), len(sentences))
        return vectors

    def _in_batches(self, sentences: list[str], batch_size: int) -> list[Tensor]:
        model, tokenizer = _encoder(self.device, self.dtype)
        vectors: list[Tensor] = []
        for start in range(0, len(sentences), batch_size):
            chunk = sentences[start : start + batch_size]
            batch = tokenizer(chunk, padding=True, truncation=True, return_tensors="pt").to(self.device)
            tokens = model(**batch).last_hidden_state.float() * batch["attention_mask"][..., None]
            vectors.extend(tokens.sum(1).cpu())  # the mean, up to a length that neither metric sees
        return vectors


@cache
def _encoder(device: torch.device, dtype: torch.dtype) -> tuple[Any, Any]:
    model, tokenizer = load_encoder(ENCODER)
    speed.cast(model, device, dtype)
    return model, tokenizer
